"""The lines that a fake answers with."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic_core import to_json

PIECE = 4  # characters in a token, roughly


class Script:
    """``reply`` is the class of a whole reply, which is made from its text."""

    def __init__(self, lines: Iterable[Any] | Callable[[Any], Any], reply: type) -> None:
        if isinstance(lines, (str, Mapping, reply)) or hasattr(lines, "model_dump"):
            raise TypeError("A script is a list of replies, or a function of the request.")
        self._lines = lines if callable(lines) else deque(lines)
        self._reply = reply

    def answer(self, request: object, number: int, asked: str) -> Any:
        if callable(self._lines):
            line = self._lines(request)
        else:
            try:
                line = self._lines.popleft()
            except IndexError:
                raise AssertionError(
                    f"The script has no reply left for request {number}, which ends: {asked[-500:]}"
                ) from None
        if isinstance(line, BaseException):
            raise line
        if isinstance(line, self._reply):
            return line
        return self._reply(line if isinstance(line, str) else to_json(line).decode())
