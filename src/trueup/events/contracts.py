"""What an output schema says about a payload's keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


def alternatives(
    schema: Any, root: Mapping[str, Any], depth: int = 0
) -> Iterator[Mapping[str, Any]]:
    """A schema, and those that it refers to or combines."""
    if not isinstance(schema, Mapping) or depth > 8:
        return
    yield schema
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, ())]
    parts += [schema.get("then"), schema.get("else")]
    if (reference := schema.get("$ref", "")).startswith("#"):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        parts.append(target)
    for part in parts:
        yield from alternatives(part, root, depth + 1)


def declared(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that an object's schema names, each with the schemas of its value."""
    keys: dict[str, Any] = {}
    for each in alternatives(schema, root):
        for name in each.get("required", ()):
            keys.setdefault(name, {"anyOf": []})
        for name, value in each.get("properties", {}).items():
            keys.setdefault(name, {"anyOf": []})["anyOf"].append(value)
    return keys
