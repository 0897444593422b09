"""pydantic's JSON Schema, with the bounds that it enforces and does not write down."""

from __future__ import annotations

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaSerializer, to_jsonable_python
from pydantic_core.core_schema import any_schema

# These are the keywords that Ajv uses for the same thing.
_TIME_BOUNDS = {
    "ge": "formatMinimum",
    "gt": "formatExclusiveMinimum",
    "le": "formatMaximum",
    "lt": "formatExclusiveMaximum",
}
_TIME_BOUNDS |= {"tz_constraint": "timeZone", "now_op": "when"}
_UNWRITTEN = {
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), _TIME_BOUNDS),
    "decimal": {"max_digits": "maxDigits", "decimal_places": "maxDecimalPlaces"},
}
_KEY_FORMATS = {"int": "integer", "float": "number"}


class Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        if not isinstance(encoded, list | dict):
            return encoded
        return sets_sorted(encoded, SchemaSerializer(any_schema()).to_python(dft))

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().enum_schema(schema)
        members = schema["members"]
        if not all(isinstance(member.value, str) for member in members):  # 1, 2 and 3 say nothing
            names = ", ".join(f"{member.value} = {member.name}" for member in members)
            result["description"] = f"{result.get('description', '')} {names}".strip()
        return result

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        for bound, keyword in _UNWRITTEN.get(schema["type"], {}).items():
            if schema.get(bound) is not None:
                result[keyword] = to_jsonable_python(schema[bound])
        if key_format := _KEY_FORMATS.get(schema.get("keys_schema", {}).get("type")):
            result.setdefault("propertyNames", {"format": key_format})
        return result


def sets_sorted(encoded: Any, plain: Any) -> Any:
    """``encoded``, the JSON data of ``plain``, with each set in an order that no run changes.

    A prompt's sets are sorted by their UTF-8, and these by escaped JSON. Both orders are in keys.
    """
    if isinstance(encoded, list) and isinstance(plain, set | frozenset):
        return sorted(encoded, key=json.dumps)
    if isinstance(encoded, list) and isinstance(plain, list | tuple) and len(plain) == len(encoded):
        return list(map(sets_sorted, encoded, plain))
    if isinstance(encoded, dict) and isinstance(plain, dict) and len(plain) == len(encoded):
        return dict(zip(encoded, map(sets_sorted, encoded.values(), plain.values()), strict=True))
    return encoded
