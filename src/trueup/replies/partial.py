"""The data of a reply that is still arriving, in time linear in the reply."""

from __future__ import annotations

import json
import re
from enum import Enum
from json.decoder import scanstring  # type: ignore[attr-defined]
from typing import Any, Final

from trueup.replies.limits import MAX_CHARS, MAX_DEPTH, no_constant
from trueup.replies.patterns import lazy
from trueup.replies.plan import plan_for
from trueup.replies.preamble import Preamble
from trueup.schema import Target


class _Unchanged(Enum):
    UNCHANGED = "unchanged"


UNCHANGED: Final = _Unchanged.UNCHANGED

# A snapshot copies the open containers and the open string. It is made only once the text read
# since the last one pays for that, at these rates for each character.
_ITEMS_PER_CHAR = 64
_COPIED_PER_CHAR = 1024
_MAX_TOKEN = 5000  # a key, number or literal that is waiting for its end
_LONGEST_ESCAPE = 12
_WORTH_SCANNING = 24
_LITERALS = {"true": True, "false": False, "null": None}


_scan = json.JSONDecoder(parse_constant=no_constant, strict=False).scan_once  # type: ignore[attr-defined]


_HEX = "[0-9a-fA-F]"
_PAIR = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F]){_HEX}{{4}}|{_PAIR})'
# Typed loosely because, but for the member, they always match.
_GAP: Any = lazy(r"[\s,]*+")
_MEMBER = lazy(r'"([^"\\]*+(?:\\.[^"\\]*+)*)"\s*+:[\s,]*+', re.DOTALL)
_WORD: Any = lazy(r"[\w.+-]*+")
_DECODABLE: Any = lazy(rf'[^"\\]*+(?:{_ESCAPE}[^"\\]*+)*')


class PartialReader:
    """Feed it a reply piece by piece; ``snapshot`` gives the JSON data so far.

    It follows JSON and stops at anything else. Its data is for show: only ``read_reply``, on the
    whole text, gives the value.
    """

    def __init__(self, target: Target[Any]) -> None:
        self._preamble = Preamble(target.derive(plan_for).shape.kinds)
        self._fed = 0
        self._restart()

    def _restart(self) -> None:
        self._top: list[Any] = []
        self._open: list[Any] = [self._top]
        self._keys: list[str | None] = [None]  # under which each open container hangs
        self._key: str | None = None
        self._string: list[str] | None = None
        self._string_size = 0
        self._rest = ""
        self._reading = self._changed = False
        self._unshown = 0

    def feed(self, piece: str) -> None:
        self._fed += len(piece)
        self._unshown += len(piece)
        if self._fed > MAX_CHARS:
            return
        while piece:
            if not self._reading:
                piece = self._preamble.skip(piece)
                if not piece:
                    return
                self._restart()
                self._reading = True
                self._unshown = len(piece)
            piece = self._read(self._rest + piece)

    def snapshot(self) -> object:
        """The data so far, or ``UNCHANGED``. What is returned is never changed afterwards."""
        if not self._changed:
            return UNCHANGED
        opened = self._open
        if self._reading:
            cost = sum(map(len, opened)) // _ITEMS_PER_CHAR + self._string_size // _COPIED_PER_CHAR
            if cost > self._unshown:
                return UNCHANGED
        self._changed, self._unshown = False, 0
        child: Any = UNCHANGED
        key = self._key
        if self._string is not None:
            child = "".join(self._string)
            self._string = [child]
        for level in range(len(opened) - 1, -1, -1):
            copy = opened[level].copy()
            if child is not UNCHANGED:
                if key is None:
                    copy.append(child)
                else:
                    copy[key] = child
            child, key = copy, self._keys[level]
        return child[0]

    def _read(self, text: str) -> str:
        """Take in what is complete. Returns the text after the value, once that has ended."""
        try:
            at = self._advance(text)
        except _Lost as lost:
            at = lost.args[0]
        else:
            if not self._top:
                self._rest = text[at:]
                if len(self._rest) <= _MAX_TOKEN:
                    return ""
        self._reading, self._rest = False, ""
        return text[at:]

    def _advance(self, text: str) -> int:
        opened, size, at = self._open, len(text), 0
        escapes = "\\" in text
        # Failures allowed, since each costs as much as the text is long. The scanner would let
        # half of a surrogate pair through.
        scans = 0 if escapes and ("\\ud" in text or "\\uD" in text) else 4
        if self._string is not None:
            at = self._more_string(text, 0)
        while self._string is None and not self._top and at < size:
            char = text[at]
            if char == ",":
                at += 1
            elif char.isspace():
                at = _GAP.match(text, at).end()
            elif char in "}]":
                if self._key is not None or (char == "}") != (type(opened[-1]) is dict):
                    raise _Lost(at)
                self._key = self._keys.pop()
                self._add(opened.pop())
                at += 1
            elif self._key is None and type(opened[-1]) is dict:
                found = _MEMBER.match(text, at)
                if found is None:
                    if char != '"':
                        raise _Lost(at)
                    break
                self._key = _decoded(found[1], at)
                at = found.end()
            elif char == '"':
                self._changed = True
                if not escapes and (end := text.find('"', at + 1)) > 0:
                    self._add(text[at + 1 : end])
                    at = end + 1
                else:
                    self._string = []
                    at = self._more_string(text, at + 1)
            elif char in "{[":
                if scans and size - at > _WORTH_SCANNING and _may_close(text, at):
                    try:
                        value, at = _scan(text, at)
                    except (ValueError, StopIteration, RecursionError):
                        scans -= 1
                    else:
                        self._add(value)
                        self._changed = True
                        continue
                if len(opened) > MAX_DEPTH:
                    raise _Lost(at)
                opened.append({} if char == "{" else [])
                self._keys.append(self._key)
                self._key, self._changed = None, True
                at += 1
            else:
                end = _WORD.match(text, at).end()
                if end == size:
                    break
                self._add(_scalar(text[at:end], at))
                self._changed = True
                at = end
        return at

    def _more_string(self, text: str, at: int) -> int:
        assert self._string is not None
        end: int = _DECODABLE.match(text, at).end()
        if end > at:
            self._string.append(_decoded(text[at:end], at))
            self._string_size += end - at
            self._changed = True
        if not text.startswith('"', end):
            if len(text) - end >= _LONGEST_ESCAPE:
                raise _Lost(end)
            return end
        whole = "".join(self._string)
        self._string, self._string_size = None, 0
        self._add(whole)
        return end + 1

    def _add(self, value: Any) -> None:
        if self._key is None:
            self._open[-1].append(value)
        else:
            self._open[-1][self._key] = value
            self._key = None


class _Lost(Exception):
    """The text is not JSON from this index on."""


def _may_close(text: str, at: int) -> bool:
    """A guess that spares the scanner most failures, which are slow."""
    opener = text[at]
    closer = "}" if opener == "{" else "]"
    last = text.rfind(closer, at)
    if last < 0:
        return False
    return last - at > 400 or text.count(opener, at, last) <= text.count(closer, at, last + 1)


def _decoded(raw: str, at: int) -> str:
    if "\\" not in raw:
        return raw
    try:
        text: str = scanstring(raw + '"', 0, False)[0]
    except ValueError:
        raise _Lost(at) from None
    return text


def _scalar(word: str, at: int) -> Any:
    if word in _LITERALS:
        return _LITERALS[word]
    try:
        number, end = _scan(word, 0)
    except (ValueError, StopIteration):
        raise _Lost(at) from None
    if end < len(word):
        raise _Lost(at)
    return number
