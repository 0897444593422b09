"""Values that can be read more than one way: unions, and what a user's validator rewrites."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic_core import ValidationError

from trueup.replies.complaints import tidy_under
from trueup.replies.data import Number, Plain, dump, from_python, shown
from trueup.replies.notes import Notes
from trueup.replies.scalars import fit_scalar
from trueup.replies.shape import Path, Shape
from trueup.schema.target import problems_of

# Fits data to one shape, with notes of its own.
Attempt = Callable[[Any, Shape, Path, bool], tuple[Any, Notes]]

_DEFECTS = ("duplicate_key", "elided")  # lost before a validator sees the data


def read_union(
    attempt: Attempt, data: Any, union: Shape, path: Path, nullable: bool
) -> tuple[Any, Notes]:
    if isinstance(data, Plain):
        data = data.typed
    branches = [each for each in union.branches if not _wrong_tag(data, each)] or union.branches
    tried = [attempt(data, branch, path, nullable) for branch in branches]
    best = min(range(len(tried)), key=lambda index: tried[index][1].cost)
    fitted, notes = tried[best]
    if notes.fails:
        return fitted, notes
    if notes.fixes and any(found.cost == notes.cost and other != fitted for other, found in tried):
        notes.reject(
            "ambiguous",
            "This fits more than one of the allowed forms. Write one of them exactly.",
            path,
            shown(data),
        )
    elif isinstance(data, Number) and isinstance(fitted, str) and {"decimal", "str"} <= union.kinds:
        # Quoted to keep its digits, it would be read as the string.
        if Number(repr(float(data.text))) != data:
            notes.reject(
                "decimal_parsing", "Input should have at most 15 digits", path, shown(data)
            )
        return data, notes
    elif union.check and any(
        not found.misfits and found.dropped > notes.dropped for _, found in tried
    ):
        # If this branch broke a bound, pydantic would fall back on one that drops keys.
        try:
            union.check(union.branches.index(branches[best]), dump(fitted))
        except ValidationError as error:
            found = tidy_under(problems_of(error), branches[best])
            notes.problems += [each._replace(path=(*path, *each.path)) for each in found]
    return fitted, notes


def read_custom(
    attempt: Attempt, data: Any, shape: Shape, path: Path, nullable: bool
) -> tuple[Any, Notes]:
    """A user's validator that rewrites the input comes first; its output is what is checked."""
    fitted, notes = attempt(data, shape.inner, path, nullable)
    if not any(notes.cost) or any(each.code in _DEFECTS for each in notes.problems):
        return fitted, notes
    try:
        output = shape.probe(dump(data))
    except Exception:  # it wants other input or more context; the real validation will say
        return fitted, notes
    try:
        seen = from_python(output)
    except (TypeError, ValueError):  # it built the final object itself
        return data, Notes(doubts=[each for each in notes.doubts if each.code != "unknown_key"])
    if seen == data:
        return fitted, notes
    _, after = attempt(seen, shape.inner, path, nullable)
    if isinstance(seen, dict) and not after.misfits and notes.dropped:
        # A validator may copy a key to its field and leave the old one in place.
        after.doubts = [each for each in after.doubts if not _was_copied(each.path, seen)]
    return (fitted, notes) if set(after.fixes) - {"exact_number"} else (data, after)


def _was_copied(path: Path, seen: dict[str, Any]) -> bool:
    return bool(path) and path[-1] in seen and list(seen.values()).count(seen[str(path[-1])]) > 1


def _wrong_tag(data: Any, branch: Shape) -> bool:
    if branch.kind != "record" or not isinstance(data, dict):
        return False
    for key, slot in branch.slots.items():
        if slot.shape.kind == "choice" and len(slot.shape.choices) == 1 and key in data:
            notes = Notes()
            fit_scalar(data[key], slot.shape, (), notes, False)
            if notes.misfits:
                return True
    return False
