"""Rows of a table that are not what their place says: a first example, units, or totals."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

Row = Sequence[str]

_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?\d[\d.,' \u00a0]*(?:[eE][-+]?\d+)? ?[%$€£¥)]?")
_NO_WORD = re.compile(r"[-\u2013\u2014]*|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum|average|mean)\s*(?:\(.*\))?:?", re.IGNORECASE)
_MISSING = re.compile(r"n/?a|nan|null|none|unknown|\??", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


def value_in(header: Row, body: Sequence[Row]) -> str | None:
    """A name that is like the values under it, unless another column shows a header."""
    found = None
    for index, name in enumerate(header):
        if not name or not (cells := _column(body, index)):
            continue
        if _DIGITS.search(name) and {_form(cell) for cell in cells} == {_form(name)}:
            found = found or name  # a date, or a code such as T-1
        elif _is_word_over_text(name, cells) or all(map(_NUMBER.fullmatch, cells)):
            return None
        elif (name in cells and len(header) > 1) or _is_sentence_among(name, cells):
            found = found or name
    return found


def has_units(body: Sequence[Row]) -> bool:
    """Whether the first row has words where the others have numbers, and no text of its own."""
    first, numeric = [cell.strip() for cell in body[0]], _numeric(body[0], body[1:])
    return any(not _MISSING.fullmatch(first[index]) for index in numeric) and all(
        not _NUMBER.fullmatch(cell)
        if index in numeric
        else _NO_WORD.fullmatch(cell) or _is_word_over_text(cell, _column(body[1:], index))
        for index, cell in enumerate(first)
    )


def has_totals(body: Sequence[Row]) -> bool:
    """Whether the last row is labelled as totals, or else holds the sums of the others."""
    last, above = [cell.strip() for cell in body[-1]], body[:-1]
    figures = {index for index in _numeric(last, above) if _NUMBER.fullmatch(last[index])}
    words = [cell for index, cell in enumerate(last) if cell and index not in figures]
    if not figures or len(words) > 1:
        return False
    if words and _TOTAL.fullmatch(words[0]):
        return True
    # One sum can be chance. It needs a second, or a gap in a column that has no other.
    gaps = (len(_column(above, index)) == len(above) for index, cell in enumerate(last) if not cell)
    sums = all(_is_sum(last[index], _column(above, index)) for index in figures)
    return sums and len(above) > 2 and (len(figures) > 1 or any(gaps))


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return [cell for row in rows if index < len(row) and (cell := row[index].strip())]


def _numeric(row: Row, others: Sequence[Row]) -> set[int]:
    columns = (_column(others, index) for index in range(len(row)))
    return {n for n, cells in enumerate(columns) if cells and all(map(_NUMBER.fullmatch, cells))}


def _is_word_over_text(name: str, cells: Sequence[str]) -> bool:
    return " " not in name and bool(cells) and all(" " in cell for cell in cells)


def _form(cell: str) -> str:
    return _DIGITS.sub("0", cell)


def _is_sentence_among(name: str, cells: Sequence[str]) -> bool:
    ends = ("?",) if name.endswith("?") else (".", "!")
    alike = sum(cell.endswith(ends) for cell in cells)
    return name.endswith(ends) and name.count(" ") > 1 and alike > len(cells) / 2


def _is_sum(total: str, cells: Sequence[str]) -> bool:
    try:
        whole, *parts = (float(cell.replace(",", ".")) for cell in (total, *cells))
    except ValueError:
        return False
    return sum(map(bool, parts)) > 1 and math.isclose(whole, sum(parts))
