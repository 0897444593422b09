"""Explains a miss: the difference between a call and the recording that is most like it."""

from __future__ import annotations

import difflib
import json
from collections.abc import Sequence
from typing import Any

from trueup import credentials
from trueup.evidence import FULL, EvidencePolicy
from trueup.store import shelf
from trueup.store.key import Key
from trueup.store.likeness import Request, candidates, words_of
from trueup.store.protocol import Store
from trueup.store.retention import retained_request

MAX_COMPARED_LINES = 400  # difflib is quadratic
MAX_SHOWN_LINES = 40
MAX_WIDTH = 140


def explain_miss(store: Store, key: Key, evidence: EvidencePolicy = FULL) -> str:
    """Holds one recording at a time."""
    asked = credentials.scrub_data(retained_request(key.request, evidence))
    words = words_of(asked)
    others = shelf.readable(store, (k for k in candidates(store, asked) if k != key.digest))
    nearest = min(others, key=lambda other: _distance(asked, words, other.request), default=None)
    if nearest is None:
        return f"There are no other recordings in {store}."
    changed, diff = difference(nearest.request, asked)
    lines = [
        f"The nearest recording is {shelf.locate(store, nearest.key)}.",
        f"What changed: {', '.join(changed) or 'a credential in the prompt'} "
        "(- recorded, + this call)",
    ]
    return "\n".join([*lines, *diff])


def difference(old: Request, new: Request) -> tuple[list[str], list[str]]:
    """The fields in which two requests differ, and the lines of a diff of those."""
    changed = _changed(new, old)
    return changed, [line for f in changed for line in _diff(_lines(f, old), _lines(f, new))]


def distance(one: Request, other: Request) -> float:
    return _distance(one, words_of(one), other)


def _changed(asked: Request, other: Request) -> list[str]:
    # As text, because the order of a schema's fields counts.
    fields = {**asked, **other}
    return [name for name in fields if json.dumps(asked.get(name)) != json.dumps(other.get(name))]


def _distance(asked: Request, words: set[str], other: Request) -> float:
    """The same prompt with other settings is nearer than another prompt with the same ones."""
    changed = _changed(asked, other)
    distance = 0.1 * len(changed)
    if "messages" in changed:
        theirs = words_of(other)
        distance += 1.25 - len(words & theirs) / (len(words | theirs) or 1)
    return distance


def _lines(field: str, request: Request) -> list[str]:
    value = request.get(field)
    if field == "messages":
        return [f"{turn['role']}: {line}" for turn in value or () for line in _turn_lines(turn)]
    if value is None:
        return [f"{field}: (not set)"]
    indent = 1 if field in ("schema", "tools") else None
    return f"{field}: {json.dumps(value, indent=indent, ensure_ascii=False)}".split("\n")


def _turn_lines(turn: dict[str, Any]) -> list[str]:
    """Quoted, so that a trailing space or a carriage return can be seen."""
    content = turn["content"]
    parts = [content] if isinstance(content, str) else content
    parts = [*parts, *turn.get("tool_calls", ())]
    pieces = (part.split("\n") if isinstance(part, str) else [part] for part in parts)
    return [repr(line) for piece in pieces for line in piece]


def _diff(old: list[str], new: list[str]) -> list[str]:
    same = max(_shared(old, new) - 2, 0)
    old, new = (lines[same : same + MAX_COMPARED_LINES] for lines in (old, new))
    shown: list[str] = []
    for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(2):
        for action, a, b, c, d in group:
            if action == "equal":
                shown += [f"  {_excerpt(line, '')}" for line in old[a:b]]
                continue
            before, after = old[a:b], new[c:d]
            shown += [f"- {_excerpt(x, _at(after, n))}" for n, x in enumerate(before)]
            shown += [f"+ {_excerpt(x, _at(before, n))}" for n, x in enumerate(after)]
    return shown if len(shown) <= MAX_SHOWN_LINES else [*shown[:MAX_SHOWN_LINES], "  …"]


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the common start."""
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _at(lines: list[str], index: int) -> str:
    return lines[index] if index < len(lines) else ""


def _excerpt(line: str, other: str) -> str:
    """A long line, cut to the place where it first differs from the other."""
    if len(line) <= MAX_WIDTH:
        return line
    start = max(_shared(line, other) - MAX_WIDTH // 3, 0)
    end = start + MAX_WIDTH
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
