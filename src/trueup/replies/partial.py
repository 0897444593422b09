"""The data of a reply that is still arriving."""

from __future__ import annotations

from typing import Any

from trueup.schema import Target

UNCHANGED = object()


class PartialReader:
    def __init__(self, target: Target[Any]) -> None:
        self._text = ""

    def feed(self, piece: str) -> None:
        self._text += piece

    def snapshot(self) -> object:
        from pydantic_core import from_json

        try:
            return from_json(self._text, allow_partial="trailing-strings")
        except ValueError:
            return UNCHANGED
