"""Values that can be read more than one way: unions, and what a user's validator rewrites."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import ValidationError

from trueup.attempts import quote
from trueup.replies.complaints import tidy_under
from trueup.replies.data import Number, Plain, dump, from_python, shown
from trueup.replies.notes import Notes
from trueup.replies.scalars import fit_scalar
from trueup.replies.shape import Path, Shape, fold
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
    chosen = branches[best]
    tied = [
        each
        for each, (_, found) in zip(branches, tried, strict=True)
        if found.cost == notes.cost and not union.exclusive
    ]
    if label := _foreign_label(union, chosen, [text for at, text in notes.labels if at == path]):
        message = f"This is called {quote(label)}, but its keys and values read as {chosen.name}."
        notes.reject("ambiguous", message, path, shown(data))
    elif tag := _missing_tag(fitted, chosen, tied):
        message = "Field required: it tells the allowed forms apart."
        notes.reject("ambiguous", message, (*path, tag))
    elif twin := _twin(union, chosen, fitted):
        message = (
            f"This fits {chosen.name} and {twin.name} alike. A tag field must tell them apart."
        )
        notes.reject("ambiguous", message, path, shown(data))
    elif notes.fixes and any(each.cost == notes.cost and other != fitted for other, each in tried):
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
            union.check(union.branches.index(chosen), dump(fitted))
        except ValidationError as error:
            found = tidy_under(problems_of(error), chosen)
            notes.problems += [each._replace(path=(*path, *each.path)) for each in found]
        else:
            if chosen.kind != "record" and _loses_keys(union, fitted):
                # It prefers a model to a dict, so what the model would lose is what counts.
                losing = (each for _, each in tried if not each.misfits and each.dropped)
                for each in losing:
                    notes.problems += each.problems
                    notes.doubts += each.doubts
    return fitted, notes


def _foreign_label(union: Shape, chosen: Shape, labels: list[str]) -> str | None:
    """A name that the model gave the object and that belongs to another branch."""
    if not labels or chosen.kind != "record":
        return None
    others = {fold(each.name) for each in union.options if each.kind == "record"}
    others -= {"", fold(chosen.name)}
    return next((each for each in labels if fold(each) in others), None)


def _missing_tag(fitted: Any, chosen: Shape, tied: list[Shape]) -> str | None:
    """A key that was left to its default, though it alone would choose among ``tied``."""
    if len(tied) < 2 or not isinstance(fitted, dict):
        return None
    tags = [_tags(each) for each in tied]
    for key, value in _tags(chosen).items():
        if key not in fitted and any(each.get(key, value) != value for each in tags):
            return key
    return None


def _tags(branch: Shape) -> dict[str, Any]:
    """The keys that allow one value only."""
    return {
        key: slot.shape.choices[0]
        for record in branch.options
        if record.kind == "record"
        for key, slot in record.slots.items()
        if len(slot.shape.choices) == 1
    }


def _twin(union: Shape, chosen: Shape, fitted: Any) -> Shape | None:
    """Another class with the same fields, which the model may as well have meant."""
    if union.check is None or union.ordered:
        return None
    for index in union.twins(chosen):
        text = dump(fitted)
        with suppress(ValidationError):
            if union.check(index, text) != union.check(union.branches.index(chosen), text):
                return union.branches[index]
    return None


def _loses_keys(union: Shape, fitted: Any) -> bool:
    if union.check is None or not isinstance(fitted, dict):
        return False
    value = union.check(None, dump(fitted))
    return not isinstance(value, dict) or len(value) < len(fitted)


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
