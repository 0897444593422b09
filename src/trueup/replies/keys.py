"""Keys that a record does not have: misspelt, misplaced, a cry for help, or harmless."""

from __future__ import annotations

import re
from typing import Any

from trueup.attempts import quote
from trueup.replies.data import Bare, Number, Plain, is_empty, keys_in, shown
from trueup.replies.notes import Notes
from trueup.replies.patterns import lazy
from trueup.replies.shape import Path, Shape, fold
from trueup.replies.spellings import MONTHS, read_choice
from trueup.replies.typos import typos_of

ERRORS = frozenset({"error", "errors", "errormessage", "errorcode", "exception", "refusal"})
# What models say about their answer, beside it.
REMARKS = frozenset(
    {"confidence", "confidencescore", "reasoning", "reason", "rationale", "explanation", "thought"}
    | {"thoughts", "thinking", "justification", "comment", "comments", "note", "notes", "schema"}
)
_PROSE_FIELDS = REMARKS | {"description", "summary", "details", "remarks", "why", "score"}
# What any value of a field with such a name holds.
_TELLTALES = {"phone": r"\d{3}", "email": "@", "url": r"[./]"}
_WHEN = lazy(rf"\d|day|morrow|week|month|year|night|noon|{'|'.join(MONTHS)}", re.IGNORECASE)
_FAILURE = lazy(r"[45]\d\d|\w*error|fail(?:ed|ure)?|not[_ ]found|refus(?:ed|al)", re.IGNORECASE)
_MAX_COMPARED = 200


def respelt(key: str, record: Shape) -> str | None:
    """The record's key that differs from this one only in case and separators."""
    if record.strict or not fold(key) or re.search(r"[+#%<>!=]|^[-_$@]", key):
        return None
    matches = record.spellings.get(fold(key), ())
    return matches[0] if len(matches) == 1 else None


def has_key_of(data: Any, shape: Shape) -> bool:
    """Whether a key at any depth is one of the type's, however it is spelt."""
    names = shape.names
    first = data[0] if isinstance(data, list) and data else data
    if isinstance(first, dict) and not names.isdisjoint(map(fold, first)):
        return True  # as it nearly always is, with no walk through all the data
    return bool(names) and not names.isdisjoint(map(fold, keys_in(data)))


def is_error(data: Any) -> bool:
    return isinstance(data, dict) and any(_reports_error(*member) for member in data.items())


def is_only_error(data: dict[str, Any]) -> bool:
    """Whether a free-form object is an error report, and not a tally such as ``{"error": 3}``."""
    if len(data) > 3 or data.keys().isdisjoint(ERRORS):
        return False
    if all(isinstance(each, Number) for each in data.values()):
        coded = "errorcode" in data or any(_FAILURE.fullmatch(each.text) for each in data.values())
        return coded and data.keys() <= ERRORS | {"code", "status"}
    return is_error(data)


def _reports_error(key: str, value: Any) -> bool:
    folded = fold(key)
    if folded in ("success", "ok"):
        return value is False
    if folded in ("status", "code", "statuscode", "httpstatus", "type", "object"):
        word = value.text if isinstance(value, Number) else value
        return isinstance(word, str | int) and _FAILURE.fullmatch(str(word)) is not None
    return folded in ERRORS and not is_empty(value) and value is not False


def judge_unknown(
    unknown: dict[str, Any],
    known: dict[str, Any],
    record: Shape,
    names: frozenset[str],
    path: Path,
    notes: Notes,
) -> None:
    """Note what would be lost by ignoring ``unknown``. ``names`` are all the keys of the type."""
    slots = record.slots
    given = {slots[key].field for key in known}
    filled = {slots[key].field for key, value in known.items() if not is_empty(value)}
    absent = [key for key, slot in slots.items() if slot.field not in given]
    vacant = [key for key, slot in slots.items() if slot.field not in filled]
    offer = f"The keys here are {', '.join(map(quote, slots))}."
    keeps = record.extra == "allow"
    notes.dropped += 0 if keeps else len(unknown)
    if len(unknown) > _MAX_COMPARED:
        if not keeps:
            notes.reject("unknown_key", f"Most of these keys are unknown. {offer}", path)
        return
    # An object that is mostly about something else may share a key with ours by chance.
    foreign = sum(fold(key) not in REMARKS for key in unknown) >= 3 * len(filled)
    for key, value in unknown.items():
        where, got = (*path, key), shown(value)
        near = typos_of(record).misspelt(key, absent) if absent else None
        if near is None and absent and not keeps:
            near = typos_of(record).reworded(key, absent)
        if near is not None:
            notes.reject("misspelt_key", f"Unknown key. Did you mean {quote(near)}?", where, got)
        elif _reports_error(key, value):
            report = notes.doubt if filled else notes.reject
            report("error_object", f"This reports an error and is no answer. {offer}", where, got)
        elif keeps:
            if slots and not known:
                notes.doubt(
                    "unknown_key", f"No key that was asked for is here. {offer}", where, got
                )
        elif not known and slots:
            notes.reject("unknown_key", f"Unknown key. {offer}", where, got)
        elif not keys_in(value).isdisjoint(absent):
            notes.reject("misplaced_key", f"Move these keys up one level. {offer}", where, got)
        elif not is_empty(value) and (foreign or _may_matter(key, value, vacant, record, names)):
            notes.doubt("unknown_key", f"Unknown key, which will be ignored. {offer}", where, got)


def _may_matter(
    key: str, value: Any, vacant: list[str], record: Shape, names: frozenset[str]
) -> bool:
    folded = fold(key)
    if folded in names or not folded or folded in ("truncated", "more", "hasmore", "continued"):
        return True
    if folded in REMARKS or (folded == "type" and value in ("object", record.name)):
        return folded in REMARKS - {"schema"} and any(
            fold(name) in _PROSE_FIELDS for name in vacant
        )
    typos = typos_of(record)
    if typos.misspelt(key, record.slots) is not None or typos.reworded(key, record.slots):
        return True
    if vacant and not record.required:
        return True
    return any(
        _could_hold(name, shape, value)
        for name in vacant
        for shape in record.slots[name].shape.options
    )


def _could_hold(name: str, shape: Shape, value: Any) -> bool:
    """Whether ``value`` may have been meant for this field, under another name."""
    if shape.kind == "null":
        return False
    if isinstance(value, dict) or shape.kind == "any":
        return True
    if isinstance(value, list):
        return shape.kind == "array" or any(_could_hold(name, shape, each) for each in value[:3])
    if isinstance(value, bool):
        return shape.kind in ("bool", "choice")
    text = value.text if isinstance(value, Number | Bare | Plain) else str(value)
    match shape.kind:
        case "str":
            signs = [sign for word, sign in _TELLTALES.items() if word in name.lower()]
            return all(re.search(sign, text) for sign in signs)
        case "int" | "float" | "decimal":
            return re.match(r"\D{0,12}\d", text) is not None and not re.match(r"\d{4}-\d\d-", text)
        case "date" | "time":
            return _WHEN.search(text) is not None and not isinstance(value, Number)
        case "choice":
            return bool(read_choice(text, shape))
        case "bool":
            return len(text) < 20 and not isinstance(value, Number)
    return False
