"""Which events are meant: patterns on the type, and jq programs on the whole event."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from trueup import extras

_SHADOWS = 'def env: {}; def modulemeta: error("modulemeta is disabled"); {} as $ENV | '


class Patterns:
    """Type names, in which ``*`` stands for any text. It never stands for a leading underscore."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        pieces = [pattern.split("*") for pattern in self.patterns]
        choices = (("" if p[0] else "(?!_)") + ".*".join(map(re.escape, p)) for p in pieces)
        regex = re.compile("|".join(choices) or "(?!)")
        self.match = lru_cache(maxsize=1024)(lambda name: regex.fullmatch(name) is not None)
        # A matching line holds one of these, unless another program has escaped its letters.
        self.needles = (*(max(p, key=len).encode() for p in pieces), b"\\u00")


class Program:
    """A jq program that sees neither the environment nor modules. Raises ``ValueError``."""

    def __init__(self, source: str) -> None:
        jq = extras.require("events", "jq")
        if re.match(r"(?:\s|#.*\n)*(?:import|include|module)\b", source):
            raise ValueError("a filter cannot import modules")
        try:
            jq.compile(source)  # alone first, so that it cannot close the wrapper's bracket
            self._program = jq.compile(f"{_SHADOWS}({source}\n)")
        except ValueError as error:
            cause = str(error).splitlines()[0].removeprefix("jq: error: ")
            raise ValueError(re.sub(r" at <top-level>.*", "", cause)) from None

    def first(self, data: Any) -> Any:
        return next(iter(self._program.input_value(data)), None)

    def accepts(self, data: Any) -> bool:
        """As in jq's ``select``, only false and null are false."""
        results = self._program.input_value(data)
        return any(result is not None and result is not False for result in results)
