"""Finds where the value starts in a reply that is still arriving."""

from __future__ import annotations

import re

from trueup.replies import reasoning
from trueup.replies.shape import Kind

# A bracket in mid-sentence is prose or a draft. A value follows a line break, colon, tag or fence.
_LEAD = r"(?:\A|[\n:>\]▷]|```\w{0,9}|assistantfinal)[ \t\ufeff\u200b]{0,40}"
_OBJECT = r'\{\s{0,80}["}]'
_ARRAY = r'\[\s{0,80}(?:[\[\]{"\d-]|true|false|null)'
_LOOK_BACK = reasoning.MAX_TAG


class Preamble:
    """Skips prose, fences and reasoning blocks.

    After one value it waits for a closing tag, which shows that the value was only a draft.
    """

    def __init__(self, kinds: frozenset[Kind]) -> None:
        self._arrays = not kinds.isdisjoint(("array", "any"))
        self._strings = not kinds.isdisjoint(("str", "any"))
        self._held = ""  # the last characters, in which a tag or a value may have begun
        self._closing: re.Pattern[str] | None = None
        self._blank = True
        self._answered = False

    def skip(self, piece: str) -> str:
        """The text from the start of the value on, or "" while there is none."""
        text, at = self._held + piece, 0
        self._held = ""
        if self._blank and self._closing is None and text[:2] == '{"':
            return self._begin(text)
        while True:
            if self._closing is not None:
                end = self._closing.search(text, at)
                if end is None:
                    break
                at, self._closing = end.end(), None
                continue
            tag = reasoning.tags().search(text, at)
            stop = tag.start() if tag else len(text)
            start = None if self._answered else self._start(text[at:stop])
            if start is not None:
                return self._begin(text[at + start :])
            if tag is None:
                break
            self._blank = self._blank and not text[at:stop].strip()
            at = tag.end()
            if reasoning.opens(tag):
                self._closing = reasoning.closing(tag)
            else:
                self._answered, self._blank = False, True
        self._hold(text[at:])
        return ""

    def _start(self, text: str) -> int | None:
        if self._strings and self._blank:
            quoted = re.match(r'\s*+(?:```\w*+\s*+)?(?=")', text)
            if quoted:
                return quoted.end()
        value = f"{_OBJECT}|{_ARRAY}" if self._arrays else _OBJECT
        found = re.search(rf"{_LEAD}(?:(?={value})|(?=(\[\s{{0,80}}\{{)))", text)
        return found.end() if found else None

    def _begin(self, text: str) -> str:
        self._answered, self._blank = True, False
        return text

    def _hold(self, text: str) -> None:
        if len(text) > _LOOK_BACK:
            dropped, text = text[:-_LOOK_BACK], text[-_LOOK_BACK:]
            if self._closing is None and dropped.strip():
                self._blank = False
                text = f"-{text}"  # so that the cut does not pass for the start of the reply
        self._held = text
