"""Which of a record's keys an unknown key may have been meant for."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import lru_cache

from trueup.replies.shape import Shape, fold
from trueup.replies.spellings import words

_MIN_LIKENESS = 0.75
_MAX_LENGTH_GAP = 4


class Typos:
    """Each key's letters are bits, so that one ``&`` rules out most pairs."""

    def __init__(self, record: Shape) -> None:
        self._bits: dict[tuple[str, int], int] = {}
        self._spelt: dict[str, tuple[str, str, int]] = {}
        self._stems = {name: _stems(name) for name in record.slots}
        for name, slot in record.slots.items():
            folded = fold(name)
            bits = (self._bits.setdefault(each, 1 << len(self._bits)) for each in _letters(folded))
            self._spelt[name] = folded, fold(slot.field), sum(bits)

    def misspelt(self, key: str, names: Iterable[str]) -> str | None:
        """The first of ``names`` that has nearly the letters of ``key``, in nearly their order."""
        theirs = fold(key)
        size = len(theirs)
        # No name is long enough to match what is cut off.
        letters = _letters(theirs[: len(self._bits) + _MAX_LENGTH_GAP])
        mask = sum(self._bits.get(each, 0) for each in letters)
        for name in names:
            ours, field, bits = self._spelt[name]
            if theirs == field:
                return name
            shared, total = (bits & mask).bit_count(), len(ours) + size
            if 2 * shared < _MIN_LIKENESS * total or abs(len(ours) - size) > _MAX_LENGTH_GAP:
                continue
            if 2 * shared == total or SequenceMatcher(None, ours, theirs).ratio() >= _MIN_LIKENESS:
                return name
        return None

    def reworded(self, key: str, names: Iterable[str]) -> str | None:
        """The first of ``names`` that has all the words of ``key``, or only words of it."""
        theirs = _stems(key[:200])
        for name in names if theirs else ():
            ours = self._stems[name]
            if ours and (ours <= theirs or theirs <= ours):
                return name
        return None


typos_of = lru_cache(maxsize=1024)(Typos)


def _letters(text: str) -> list[tuple[str, int]]:
    """Each letter, and how often it has come up to there."""
    counts: dict[str, int] = {}
    found = []
    for letter in text:
        counts[letter] = counts.get(letter, 0) + 1
        found.append((letter, counts[letter]))
    return found


def _stems(name: str) -> set[str]:
    return {word[:5].rstrip("s") for word in words(name)}
