"""The proof for a type with unions whose branches a literal tells apart.

One regex would repeat each branch under every branch above it. So the tag picks the branch, and
each stretch between two such unions is a regex of its own.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from trueup.replies.clean_patterns import (
    Writer,
    first_keys,
    guarded_key,
    has_plain_keys,
    has_rivals,
    literal,
)
from trueup.replies.shape import Shape, fold

# Takes the text, a position and a depth. Gives the end of what it has proved, or raises Unproved.
Step = Callable[[str, int, int], int]

_MAX_DEPTH = 60  # with the levels of one regex, under the reader's limit


class Unproved(Exception):
    pass


def tag_of(union: Shape) -> str | None:
    """A key for which each branch allows one word, which is no respelling of another branch's."""
    branches = union.branches
    if not branches or any(each.kind != "record" or each.routes for each in branches):
        return None
    slots = list(map(first_keys, branches))
    for key in slots[0]:
        tags = [each[key].shape for each in slots if key in each]
        single = (each.choices[0] for each in tags if len(each.choices) == 1 and not each.members)
        if len({fold(word) for word in single if isinstance(word, str)}) == len(branches):
            return key
    return None


def stepped(root: Shape) -> set[Shape]:
    """The unions that need their tag to be read, and all that holds one."""
    holders: dict[Shape, list[Shape]] = {}
    waiting = []
    for shape in root.parts():
        for child in shape.children():
            holders.setdefault(child, []).append(shape)
        if shape.kind == "union" and not shape.exclusive and has_rivals(shape) and tag_of(shape):
            waiting.append(shape)
    found = set()
    while waiting:
        if (shape := waiting.pop()) not in found:
            found.add(shape)
            waiting += holders.get(shape, ())
    return found


class Steps:
    """A step is built when a reply first comes to it, as a type may be recursive or very large."""

    def __init__(self, writer: Writer, stepped: set[Shape]) -> None:
        self._writer, self._stepped = writer, stepped
        self._space, self._gap = _matching(writer.space), _matching(writer.gap)
        self._step = cache(self._build)

    def prove(self, text: str, shape: Shape) -> bool:
        try:
            end = self._step(shape, None)(text, self._space(text, 0, 0), 0)
        except Unproved:
            return False
        return self._space(text, end, 0) == len(text)

    def _build(self, shape: Shape, tag: str | None) -> Step:
        if tag is not None:
            return self._record(shape, tag)
        if shape in self._stepped:
            match shape.kind:
                case "record" if has_plain_keys(shape):
                    return self._record(shape, None)
                case "array" if not shape.prefix:
                    return self._array(shape)
                # Beside null, more strings are in doubt, which only the one regex knows.
                case "nullable" | "custom" if shape.inner.kinds <= {"record", "array"}:
                    return self._wrapped(shape)
                case "union" if (key := tag_of(shape)) is not None:
                    return self._union(shape, key)
        return _matching(self._writer.value(shape))

    def _wrapped(self, shape: Shape) -> Step:
        def step(text: str, at: int, depth: int) -> int:
            if shape.kind == "nullable" and text.startswith("null", at):
                return at + 4
            return self._step(shape.inner, None)(text, at, depth)

        return step

    def _union(self, union: Shape, key: str) -> Step:
        search = re.compile(f'{literal(key)}:{self._writer.space}"([^"]*+)"').search
        branches = {each.slots[key].shape.choices[0]: each for each in union.branches}

        def step(text: str, at: int, depth: int) -> int:
            # This may be the tag of another object, but the branch's own step requires its own.
            found = search(text, at)
            if found is None or found[1] not in branches:
                raise Unproved
            return self._step(branches[found[1]], key)(text, at, depth)

        return step

    def _array(self, array: Shape) -> Step:
        def step(text: str, at: int, depth: int) -> int:
            if depth > _MAX_DEPTH or not text.startswith("[", at):
                raise Unproved
            at = self._space(text, at + 1, depth)
            while not text.startswith("]", at):
                at = self._gap(text, self._step(array.inner, None)(text, at, depth + 1), depth)
            return at + 1

        return step

    def _record(self, record: Shape, tag: str | None) -> Step:
        writer, guard = self._writer, guarded_key(record)
        parts: list[Step] = []
        stretch = rf"\{{{writer.space}"
        for key, slot in first_keys(record).items():
            if slot.shape in self._stepped:
                parts += _matching(stretch), self._member(key, slot.shape, slot.required)
                stretch = ""
            else:
                needed = slot._replace(required=True) if key == tag else slot
                stretch += writer.member(key, needed, key == guard)
        parts.append(_matching(rf"{stretch}\}}"))

        def step(text: str, at: int, depth: int) -> int:
            if depth > _MAX_DEPTH:
                raise Unproved
            for part in parts:
                at = part(text, at, depth + 1)
            return at

        return step

    def _member(self, key: str, shape: Shape, required: bool) -> Step:
        match = re.compile(f"{literal(key)}:{self._writer.space}").match

        def step(text: str, at: int, depth: int) -> int:
            if found := match(text, at):
                return self._gap(text, self._step(shape, None)(text, found.end(), depth), depth)
            if required:
                raise Unproved
            return at

        return step


def _matching(pattern: str) -> Step:
    match = re.compile(pattern).match

    def step(text: str, at: int, depth: int) -> int:
        if found := match(text, at):
            return found.end()
        raise Unproved

    return step
