"""Server-sent events whose data is JSON, decoded a whole network read at a time."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import from_json

_NOT_DATA = re.compile(rb"\n(?!data: *\S)[^\n]+")  # comments, event names, ids and empty data
_DONE = re.compile(rb"\ndata: ?\[DONE\]")


class EventReader:
    """``done`` says that the ``[DONE]`` mark has come."""

    def __init__(self) -> None:
        self.done = False
        self._pending = bytearray(b"\n\n")  # always starts with the blank line before an event

    def feed(self, data: bytes) -> list[Any]:
        """The events that these bytes complete. Raises ``ValueError`` if one is not JSON."""
        pending = self._pending
        searched = max(len(pending) - 1, 1)
        pending += data.replace(b"\r", b"")
        end = pending.rfind(b"\n\n", searched)
        if end < 0:
            return []
        block = bytes(pending[:end])
        del pending[:end]
        if mark := _DONE.search(block):
            self.done = True
            block = block[: mark.start()]
        # Rewriting the events as one JSON array takes a few C calls, however many there are.
        block = _NOT_DATA.sub(b"", block).replace(b"\n\ndata:", b",").replace(b"\ndata:", b"\n")
        events: list[Any] = from_json(b"[%b]" % block.lstrip()[1:], cache_strings="keys")
        return events

    def flush(self) -> list[Any]:
        """At the end of the body: a last event that lacks only its blank line."""
        try:
            return self.feed(b"\n\n")
        except ValueError:  # it was cut short, which the missing terminal event will show
            return []
