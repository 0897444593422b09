"""The format sent back in place of an answer: the schema, its example or a blank form."""

from __future__ import annotations

from typing import Any

from trueup.replies.data import from_python, is_empty, shown
from trueup.replies.notes import Notes
from trueup.replies.placeholders import NULL_WORDS
from trueup.replies.plan import Plan
from trueup.replies.shape import Path, Shape

SCHEMA_KEYS = frozenset(
    {"type", "title", "description", "required", "additionalProperties", "$schema", "$defs"}
)
_JSON_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")


class Echoes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._examples = [_essence(from_python(example)) for example in plan.examples]

    def is_our_schema(self, data: Any) -> bool:
        shape = self._plan.shape
        if not is_schema(data):
            return False
        if shape.kinds & {"any", "mapping"} or shape.names & {"type", "properties"}:
            return bool(data == from_python(self._plan.schema))  # another schema may be the answer
        return True

    def check_example(self, fitted: Any, path: Path, notes: Notes) -> None:
        if fitted and any(_copies(_essence(fitted), each) for each in self._examples):
            message = "This is the example from the format. Answer from the input instead."
            notes.doubt("example_echo", message, path, shown(fitted))


def is_schema(data: Any) -> bool:
    """Whether an object is a JSON Schema, and not values laid out like one."""
    if not isinstance(data, dict):
        return False
    fields = data.get("properties")
    if isinstance(fields, dict) and fields:
        return all(map(_describes, fields.values()))
    if "items" in data:
        return data.get("type") == "array" and _describes(data["items"])
    return data.get("type") in _JSON_TYPES and data.keys() <= SCHEMA_KEYS | {"enum", "properties"}


def _describes(data: Any) -> bool:
    if not isinstance(data, dict) or "value" in data:
        return False
    kind = data.get("type")
    return (
        kind in _JSON_TYPES
        or isinstance(kind, list)
        or not data.keys().isdisjoint(("$ref", "anyOf", "oneOf", "enum"))
    )


def check_blanks(fitted: dict[str, Any], record: Shape, path: Path, notes: Notes) -> None:
    """Doubt ``{"name": "name", "email": "email"}`` and ``{"name": "unknown", "email": ""}``."""
    texts = [
        key for key, slot in record.slots.items() if slot.required and slot.shape.kind == "str"
    ]
    values = [fitted.get(key) for key in texts]
    if len(texts) > 1 and all(
        isinstance(value, str) and value.lower() in (key.lower(), "", *NULL_WORDS)
        for key, value in zip(texts, values, strict=True)
    ):
        notes.doubt(
            "placeholder", "These values are blanks. Write the real ones.", path, shown(fitted)
        )


def _copies(data: Any, example: Any) -> bool:
    if isinstance(data, dict) and isinstance(example, dict):
        texts = [key for key, value in example.items() if isinstance(value, str | dict | list)]
        if len(texts) > 1:  # a changed number does not make it an answer
            return all(data.get(key) == example[key] for key in texts)
    return bool(data == example)


def _essence(data: Any) -> Any:
    """Data without the empty members that a copy of it may add."""
    if isinstance(data, dict):
        return {key: _essence(value) for key, value in data.items() if not is_empty(value)}
    return [_essence(each) for each in data] if isinstance(data, list) else data
