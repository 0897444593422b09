"""Envelopes around the answer, and one item where a list belongs."""

from __future__ import annotations

import re
from typing import Any

from trueup.replies.data import Number, is_empty, keys_in
from trueup.replies.echoes import SCHEMA_KEYS
from trueup.replies.keys import ERRORS, REMARKS, is_error
from trueup.replies.placeholders import GAP_WORDS, NULL_WORDS
from trueup.replies.prose import REFUSAL
from trueup.replies.shape import Path, Shape, fold
from trueup.replies.spellings import words

# Keys that say nothing about what they hold.
NEUTRAL = frozenset(
    {"value", "values", "result", "results", "answer", "finalanswer", "response", "output", "data"}
    | {"json", "object", "item", "items", "list", "root", "payload", "content", "properties"}
    | {"fields", "finalresult", "structuredoutput", "toolcalls", "toolcall", "function"}
    | {"functioncall", "arguments", "parameters", "params", "args", "input", "actioninput"}
)
_ARGUMENTS = frozenset({"arguments", "parameters", "params", "args", "input", "actioninput"})
_TOOL_KEYS = frozenset({"name", "tool", "toolname", "function", "action"})
_LABELS = _TOOL_KEYS | {"type", "kind", "class", "typename"}
# Words that make a key mean something other than "here is the answer".
_TURNING = ERRORS | {
    *("not", "no", "non", "exclude", "excluded", "rejected", "invalid", "missing", "wrong"),
    *("example", "examples", "sample", "template", "draft", "schema", "old", "previous", "warning"),
    *("warnings", "message", "detail", "status", "code", "min", "max", "enum", "required"),
}


def wrapper_key(data: dict[str, Any], shape: Shape, path: Path) -> str | None:
    """The key under which ``data`` holds the answer, if the rest of it says nothing."""
    if shape.kind == "record" and data.keys() <= shape.slots.keys():
        return None
    if not 0 < len(data) <= 8 or is_error(data):
        return None
    if shape.kind == "array" and _is_item(data, shape.inner):
        return None
    for key, value in data.items():
        others = [(name, each) for name, each in data.items() if name != key]
        if _may_wrap(key, value, shape, path) and all(
            _is_packing(*other, key, value, shape) for other in others
        ):
            return key
    return None


def labels_in(members: dict[str, Any]) -> list[str]:
    """What the members beside an answer call it, as a tool's name or a ``type`` does."""
    return [
        value for key, value in members.items() if isinstance(value, str) and fold(key) in _LABELS
    ]


def _may_wrap(key: str, value: Any, shape: Shape, path: Path) -> bool:
    folded = fold(key)
    if shape.kind == "mapping":
        takes_objects = shape.inner.kinds & {"any", "record", "mapping"}
        return folded in NEUTRAL and isinstance(value, dict) and not takes_objects
    if shape.kind == "record":
        if folded in map(fold, shape.slots) or (is_empty(value) and key != "value"):
            return False
        if shape.extra == "allow" and not shape.required and keys_in(value).isdisjoint(shape.slots):
            return False
        if not isinstance(value, dict | list) and not (
            isinstance(value, str) and value.lstrip()[:1] == "{"
        ):
            return False
    if folded in NEUTRAL or (path and folded == fold(str(path[-1]))):
        return shape.kind != "array" or isinstance(value, list | dict) or folded == "value"
    if folded in REMARKS or not _TURNING.isdisjoint(words(key[:200])):
        return False
    if shape.kind == "record":
        if shape.name and re.fullmatch(r"(?:[A-Z][a-z]+)+", key) and not _names(key, shape):
            return False  # the name of another type, as in {"Sell": {...}} for a Buy
        # With nothing required, {"avoid": {...}} fits as well as {"want": {...}} does.
        return _names(key, shape) or bool(shape.required and not path)
    if shape.kind == "array":
        return not path and isinstance(value, list)
    return not path and shape.kind != "str"


def _names(text: str, record: Shape) -> bool:
    name = fold(record.name).rstrip("s")
    return bool(name) and name in fold(text)


def _is_packing(name: str, value: Any, key: str, held: Any, shape: Shape) -> bool:
    folded = fold(name)
    if key in ("properties", "items", "value") and name in SCHEMA_KEYS:
        own = shape.kind == "record" and name in shape.slots
        return not own or value in ("object", shape.name)
    if fold(key) in _ARGUMENTS and folded in _TOOL_KEYS and isinstance(value, str):
        # A call of some other tool is no answer, though its arguments may fit.
        loose = shape.kind == "record" and not shape.required
        generic = {"final", "answer", "respond", "response", "output", "result", "extract", "json"}
        return not loose or _names(value, shape) or not generic.isdisjoint(words(value[:200]))
    if folded in ("id", "type", "index") and (fold(key) in _ARGUMENTS or key == "function"):
        return True
    if folded in ("success", "ok", "status"):
        return value is True or value in ("ok", "success", "OK")
    if shape.kind == "record" and folded in map(fold, shape.slots):
        return False
    if folded in ("count", "total", "length") and isinstance(held, list):
        return bool(value == Number(str(len(held))))
    return (
        (folded in REMARKS and not (is_empty(held) and REFUSAL.search(str(value))))
        or (folded in ERRORS and not value)
        or (folded == "type" and value == shape.name)
    )


def _is_item(data: dict[str, Any], item: Shape) -> bool:
    records = (shape for shape in item.options if shape.kind == "record")
    return any(sum(key in shape.slots for key in data) * 2 > len(data) for shape in records)


def is_lone_item(data: Any, item: Shape, path: Path) -> bool:
    """Whether a value that is not an array is surely one item, and not several or none."""
    if path and isinstance(path[-1], int):
        return False  # [1, 2] for a table may be one row or two
    if isinstance(data, dict):
        return bool(data) and "record" in item.kinds
    if isinstance(data, Number):
        return bool(path) and not item.kinds.isdisjoint(("int", "float", "decimal"))
    if not isinstance(data, str) or not path or item.kinds.isdisjoint(("str", "choice", "date")):
        return False
    if data.lower() in (*NULL_WORDS, *GAP_WORDS, "-", "empty") or data.lower().startswith("no "):
        return False
    return bool(data.strip()) and not re.search(r"[,;|/\n\[\]、\uff0c&]| and | or ", data)
