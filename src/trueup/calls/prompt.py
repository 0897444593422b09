"""Turns what a user passes as a prompt into messages. The user's objects are never changed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

from trueup.bounded import read_bounded
from trueup.calls.visit import current_visit
from trueup.errors import ConfigError
from trueup.messages import Attachment, Message, Role

Part: TypeAlias = str | os.PathLike[str] | Attachment
Prompt: TypeAlias = Part | Sequence[Part] | Sequence[Mapping[str, Any] | Message]

MAX_ATTACHMENT = 100 << 20
_ROLES: dict[Any, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


def to_messages(prompt: Prompt, system: str | None = None) -> tuple[Message, ...]:
    messages: tuple[Message, ...]
    if isinstance(prompt, str):
        messages = (Message("user", prompt),)
    elif isinstance(prompt, Sequence) and any(isinstance(x, Mapping | Message) for x in prompt):
        messages = tuple(_message(item, index) for index, item in enumerate(prompt))
    else:
        messages = (Message("user", _content(prompt)),)
    last = messages[-1]
    if last.role not in ("user", "tool"):
        raise ConfigError(f"A prompt must end with a user turn, but the last role is {last.role}.")
    if last.role == "user" and isinstance(last.content, str) and not last.content.strip():
        raise ConfigError("The prompt is empty.")
    return (Message("system", system), *messages) if system else messages


def with_instructions(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """Add trueup's own wording to the end of the last user turn."""
    if not text:
        return messages
    index = len(messages) - 1
    while index and messages[index].role != "user":
        index -= 1
    turn = messages[index]
    content = (
        f"{turn.content}\n\n{text}" if isinstance(turn.content, str) else (*turn.content, text)
    )
    return (*messages[:index], Message(turn.role, content), *messages[index + 1 :])


def _message(item: Any, index: int) -> Message:
    if isinstance(item, Message):
        return item
    if not isinstance(item, Mapping) or item.keys() != {"role", "content"}:
        found = f"the keys {list(item)}" if isinstance(item, Mapping) else type(item).__name__
        raise ConfigError(f'Message {index} must have just "role" and "content"; found {found}.')
    if not isinstance(item["role"], str) or item["role"] not in _ROLES:
        raise ConfigError(
            f"Message {index} has the role {item['role']!r}. Use system, user or assistant."
        )
    return Message(_ROLES[item["role"]], _content(item["content"]))


def _content(content: Any) -> str | tuple[str | Attachment, ...]:
    """Neighbouring texts are joined, so that one prompt has one key however it was split."""
    if isinstance(content, str):
        return content
    several = isinstance(content, Sequence) and not isinstance(content, bytes)
    parts: list[str | Attachment] = []
    for is_text, group in groupby(map(_part, content if several else [content]), _is_text):
        run: list[Any] = list(group)
        parts += ["\n\n".join(run)] if is_text else run
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return tuple(parts) or ""


def _is_text(part: object) -> bool:
    return isinstance(part, str)


def _part(part: Any) -> str | Attachment:
    if isinstance(part, str | Attachment):
        return part
    if isinstance(part, os.PathLike):
        return _attach(Path(part))
    if isinstance(part, Mapping) and part.keys() == {"type", "text"}:
        return _part(part["text"])
    raise ConfigError(
        f"A prompt is text, a Path, an Attachment, or a list of those or of messages; "
        f"found {type(part).__name__}."
    )


def _attach(path: Path) -> Attachment:
    if visit := current_visit.get():
        visit.need_folder(f"to attach {path}", as_cwd=not path.is_absolute())
    try:
        return Attachment(read_bounded(path, MAX_ATTACHMENT))
    except OSError as error:
        raise ConfigError(f"Cannot attach {path}: {error.strerror}.") from error
    except ConfigError as error:
        raise ConfigError(f"Cannot attach {path}: {error}") from None
