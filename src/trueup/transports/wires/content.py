"""A message's parts, made ready for any wire format."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from trueup.errors import ConfigError
from trueup.messages import Attachment, Message, ToolCall
from trueup.transports.wires.base import Json, Wire

FILE_NAME = "document.pdf"  # some formats need a name, and the real one is no part of the call
EMPTY = "(empty)"  # stands for a blank turn where the format rejects one


def parts(message: Message, wire: Wire) -> list[str | Attachment]:
    """Text attachments become text, and each run of text becomes one string."""
    if isinstance(message.content, str):
        return [message.content]
    merged: list[str | Attachment] = []
    for part in message.content:
        if isinstance(part, Attachment) and part.is_text:
            part = part.data.decode()
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] = f"{merged[-1]}\n\n{part}"
        elif isinstance(part, Attachment) and not part.media_type.startswith(wire.dialect.media):
            raise ConfigError(
                f"{wire.route} cannot take an attachment of type {part.media_type}. "
                f"It takes text and {', '.join(wire.dialect.media)}."
            )
        elif part:
            merged.append(part)
    return merged or [""]


def only_text(items: list[str | Attachment]) -> str | None:
    return items[0] if len(items) == 1 and isinstance(items[0], str) else None


def text(message: Message, wire: Wire) -> str:
    """For a turn in which the format allows nothing but text."""
    found = only_text(parts(message, wire))
    if found is None:
        raise ConfigError(
            f"{wire.route} takes no image or file in a {message.role} turn. Put it in a user turn."
        )
    return found


def system_text(messages: Iterable[Message], wire: Wire) -> str:
    return "\n\n".join(text(message, wire) for message in messages if message.role == "system")


def base64(attachment: Attachment) -> str:
    return b2a_base64(attachment.data, newline=False).decode()


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64(attachment)}"


def echoed(message: Message, wire: Wire) -> Any:
    """The turn as this provider sent it. Another provider would reject its signatures."""
    echo = message.echo
    return echo.data if echo and echo.wire == wire.route.provider else None


def answered_call(message: Message) -> ToolCall:
    if message.tool_call is None:
        raise ConfigError("A tool turn must name the call that it answers, in tool_call.")
    return message.tool_call


def arguments(call: ToolCall) -> Json:
    """For formats that take an object. Another model may have written something else."""
    try:
        value = from_json(call.arguments or "{}", allow_inf_nan=False)
    except ValueError:
        value = call.arguments
    return value if isinstance(value, dict) else {"arguments": value}
