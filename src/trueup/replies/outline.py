"""The part of YAML and Markdown that models use in place of JSON: ``key: value`` and bullets."""

from __future__ import annotations

import re
from typing import Any

from trueup.replies.data import to_object
from trueup.replies.limits import MAX_DEPTH
from trueup.replies.patterns import lazy
from trueup.replies.prose import plain
from trueup.replies.syntax import ELISION, BadSyntax, parse_all

_BULLET = lazy(r"(?:[-*•]|\d{1,4}[.)]) +")
PAIR = lazy(r"(\*\*|[\"`]|)([^\W\d][\w -]{0,60}?)(?:\1:|:\1)(?: +|\Z)")


class _Unreadable(Exception):
    pass


def read_outline(text: str) -> Any:
    """The object or array that all of ``text`` lays out, or ``None``."""
    reader = _Outline(text)
    try:
        data = reader.block(0)
        return data if reader.next_indent() is None else None
    except (_Unreadable, BadSyntax):
        return None


class _Outline:
    def __init__(self, text: str) -> None:
        self.lines = text.removeprefix("---\n").replace("\r\n", "\n").split("\n")
        self.at = 0

    def next_indent(self) -> int | None:
        while self.at < len(self.lines) and not self.lines[self.at].strip():
            self.at += 1
        if self.at == len(self.lines):
            return None
        return len(self.lines[self.at]) - len(self.lines[self.at].lstrip(" "))

    def block(self, depth: int) -> Any:
        indent = self.next_indent()
        if indent is None or depth >= MAX_DEPTH // 2:
            raise _Unreadable
        if _BULLET.match(self.lines[self.at], indent):
            return self._items(indent, depth)
        return self._pairs(indent, depth)

    def _items(self, indent: int, depth: int) -> list[Any]:
        items = []
        while self.next_indent() == indent and (
            bullet := _BULLET.match(self.lines[self.at], indent)
        ):
            rest = self.lines[self.at][bullet.end() :]
            if PAIR.match(rest) or rest.startswith("- "):
                self.lines[self.at] = " " * bullet.end() + rest
                items.append(self.block(depth + 1))
            else:
                self.at += 1
                items.append(_scalar(rest.strip()))
        return items

    def _pairs(self, indent: int, depth: int) -> dict[str, Any]:
        pairs = []
        while self.next_indent() == indent:
            pair = PAIR.match(self.lines[self.at], indent)
            if pair is None:
                raise _Unreadable
            rest = self.lines[self.at][pair.end() :].strip()
            self.at += 1
            if rest in ("|", "|-"):
                value = self._literal(indent) + ("\n" if rest == "|" else "")
            elif rest:
                value = _scalar(rest.removesuffix(",") if pair[1] == '"' else rest)
            else:
                below = self.next_indent()
                if below is None or below < indent:
                    raise _Unreadable
                if below == indent and not _BULLET.match(self.lines[self.at], indent):
                    raise _Unreadable
                value = self.block(depth + 1)
            pairs.append((pair[2], value))
        return to_object(pairs)

    def _literal(self, indent: int) -> str:
        start, margin = self.at, self.next_indent() or 0
        if margin <= indent:
            raise _Unreadable
        while (self.next_indent() or 0) >= margin:
            self.at += 1
        return "\n".join(line[margin:] for line in self.lines[start : self.at]).rstrip("\n")


def _scalar(text: str) -> Any:
    if text.startswith(("'", '"', "[", "{")):
        if text[0] == "'" and re.fullmatch(r"'(?>(?:[^']|'')*)'", text):
            return text[1:-1].replace("''", "'")
        return parse_all(text)[0]
    # A comment, markup or an aside may or may not be part of the value.
    if (
        not text
        or text[0] in "&*!|>`_("
        or " #" in text
        or "**" in text
        or text.endswith((")", ","))
    ):
        raise _Unreadable
    if ELISION.match(text):
        raise _Unreadable
    return plain(text)
