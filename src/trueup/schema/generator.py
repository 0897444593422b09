"""pydantic's JSON Schema, with the bounds that it enforces and does not write down."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_jsonable_python

# The first four are the keywords that Ajv uses for the same thing.
_TIME_BOUNDS = {
    "ge": "formatMinimum",
    "gt": "formatExclusiveMinimum",
    "le": "formatMaximum",
    "lt": "formatExclusiveMaximum",
}
_UNWRITTEN = {
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), _TIME_BOUNDS),
    "decimal": {"max_digits": "maxDigits", "decimal_places": "maxDecimalPlaces"},
}
_KEY_FORMATS = {"int": "integer", "float": "number"}


class Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        for bound, keyword in _UNWRITTEN.get(schema["type"], {}).items():
            if schema.get(bound) is not None:
                result[keyword] = to_jsonable_python(schema[bound])
        if key_format := _KEY_FORMATS.get(schema.get("keys_schema", {}).get("type")):
            result.setdefault("propertyNames", {"format": key_format})
        return result
