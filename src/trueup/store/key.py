"""The key of a call: the SHA-256 of what was asked, as JSON.

Recordings made by every earlier release are found by these bytes, so they never change.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from trueup.errors import ConfigError
from trueup.messages import Attachment, Message


class Head:
    """All of a call but its messages, hashed once for the many calls that share it."""

    __slots__ = ("hashed", "start")

    def __init__(self, start: bytes) -> None:
        self.start = start
        self.hashed = sha256(start)


class Key:
    __slots__ = ("_end", "_head", "digest", "messages")

    def __init__(self, head: Head, messages: Sequence[Message]) -> None:
        try:
            self._end = to_json(list(map(_turn, messages))) + b"}"
        except PydanticSerializationError as error:
            raise ConfigError(f"The prompt is not valid Unicode text: {error}") from None
        self._head = head
        self.messages = messages
        hashed = head.hashed.copy()
        hashed.update(self._end)
        self.digest = hashed.hexdigest()

    @property
    def request(self) -> dict[str, Any]:
        """What was hashed, as a recording shows it."""
        request: dict[str, Any] = from_json(self._head.start + self._end)
        return request

    @property
    def attachments(self) -> list[Attachment]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, Attachment)]


def key_head(fields: Mapping[str, Any]) -> Head:
    """Fields that are ``None`` are left out, so that a new optional field keeps old keys."""
    given = {name: value for name, value in fields.items() if value is not None}
    return Head(json.dumps(given, separators=(",", ":")).encode()[:-1] + b',"messages":')


def _turn(message: Message) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if not isinstance(message.content, str):
        turn["content"] = [
            part if isinstance(part, str) else {"attachment": part.digest, "type": part.media_type}
            for part in message.content
        ]
    if message.tool_calls:
        turn["tool_calls"] = [call._asdict() for call in message.tool_calls]
    if message.tool_call:
        turn["tool_call"] = message.tool_call.id
    return turn
