"""Shapes from a JSON Schema. What a shape cannot say is left to the validator."""

from __future__ import annotations

from typing import Any

from trueup.errors import UnsupportedType
from trueup.replies.shape import ANY, Kind, Shape, Slot
from trueup.schema.references import resolve

_SCALARS: dict[str, Kind] = {
    "null": "null",
    "boolean": "bool",
    "integer": "int",
    "number": "float",
    "string": "str",
}


class SchemaShapes:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._built: dict[str, Shape] = {}
        self._unfilled: list[tuple[dict[str, Any], dict[str, Slot]]] = []

    def whole(self) -> Shape:
        """Records are filled in turn, as a path through many definitions is too long to recurse."""
        try:
            shape = self.build(self._root)
            for node, slots in self._unfilled:  # grows as it is read
                required = set(node.get("required", ()))
                for key, field in node["properties"].items():
                    slots[key] = Slot(key, self.build(field), key in required)
        except RecursionError:
            raise UnsupportedType("The JSON Schema nests too deeply. Flatten it.") from None
        return shape

    def build(self, node: Any) -> Shape:
        if not isinstance(node, dict):
            return ANY
        if "$ref" in node and "properties" not in node:
            return self._reference(node["$ref"])
        if len(node.get("allOf", ())) == 1 and "properties" not in node:
            return self.build(node["allOf"][0])
        node = self._merged(node, set())
        if "const" in node or "enum" in node:
            return Shape("choice", choices=tuple(node.get("enum") or [node.get("const")]))
        branches = node.get("anyOf") or node.get("oneOf")
        if branches and "properties" not in node:
            return _either([self.build(branch) for branch in branches])
        kinds = node.get("type") or (
            "object" if "properties" in node else "array" if "items" in node else "any"
        )
        listed = kinds if isinstance(kinds, list) else [kinds]
        return _either([self._typed(node, kind) for kind in listed])

    def _typed(self, node: dict[str, Any], kind: str) -> Shape:
        if kind == "string" and node.get("format") == "date":
            return Shape("date")
        if kind == "array":
            prefix, items = node.get("prefixItems", ()), node.get("items")
            if isinstance(items, list):
                prefix, items = items, node.get("additionalItems")
            return Shape("array", prefix=tuple(map(self.build, prefix)), inner=self.build(items))
        if kind != "object":
            return Shape(_SCALARS.get(kind, "any"))
        others = True if "patternProperties" in node else node.get("additionalProperties")
        if not node.get("properties"):
            return Shape("mapping", inner=self.build(others), prefix=(ANY,))
        slots: dict[str, Slot] = {}
        self._unfilled.append((node, slots))
        extra = "forbid" if others is False else "allow"
        return Shape("record", slots=slots, extra=extra, name=str(node.get("title", "")))

    def _merged(self, node: Any, seen: set[int]) -> dict[str, Any]:
        """A schema with its ``allOf`` parts and its ``$ref`` folded in."""
        if not isinstance(node, dict) or id(node) in seen:
            return {}
        seen.add(id(node))
        merged = dict(node)
        for each in (*node.get("allOf", ()), resolve(self._root, node.get("$ref"))):
            part = self._merged(each, seen)
            both = {**part, **merged}
            if "properties" in part:
                both["properties"] = {**part["properties"], **merged.get("properties", {})}
            if "required" in part:
                both["required"] = [*part["required"], *merged.get("required", ())]
            merged = both
        return merged

    def _reference(self, pointer: str) -> Shape:
        if pointer not in self._built:
            shape = self._built[pointer] = Shape()
            vars(shape).update(vars(self.build(resolve(self._root, pointer))))
        return self._built[pointer]


def _either(shapes: list[Shape]) -> Shape:
    values = [shape for shape in shapes if shape.kind != "null"] or shapes
    shape = values[0] if len(values) == 1 else Shape("union", branches=tuple(values))
    return Shape("nullable", inner=shape) if len(values) < len(shapes) else shape
