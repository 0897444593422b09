"""What the reader works out once for each output type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trueup.replies.shape import Shape
from trueup.schema.target import PydanticTarget, Target


class Plan(NamedTuple):
    """``examples`` are the objects and arrays that the schema shows, which a model may copy."""

    shape: Shape
    examples: tuple[Any, ...]
    schema: dict[str, Any]


def plan_for(target: Target[Any]) -> Plan:
    if isinstance(target, PydanticTarget):
        from trueup.replies.shape_pydantic import CoreShapes

        shape = CoreShapes().build(target.adapter.core_schema, {})
    else:
        from trueup.replies.shape_json import SchemaShapes

        shape = SchemaShapes(target.schema).whole()
    return Plan(shape, tuple(_examples(target.schema)), target.schema)


def _examples(schema: dict[str, Any]) -> Iterator[Any]:
    # A field's own examples are left out: "USD" is shown because it is a likely answer.
    for node in (schema, *schema.get("$defs", {}).values()):
        if isinstance(node, dict):
            shown = node.get("examples")
            for example in (*(shown if isinstance(shown, list) else ()), node.get("example")):
                if example and isinstance(example, dict | list):
                    yield example
