"""Fits a JSON Schema to the subset that a provider can enforce, or says that it cannot.

What the provider cannot enforce moves into a description. Where the subset would forbid a
valid answer, or force the model to invent one, there is no native schema at all.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.messages import Native

if TYPE_CHECKING:
    from trueup.schema import Target

Schema = dict[str, Any]

# Anchored runs of plain characters and classes. llama.cpp fails on \d, and on no anchors.
_PLAIN_PATTERN = r"\^(?:(?:[\w -]|\[(?:\w(?:-\w)?| )+-?\])(?:[?*+]|\{\d\d?(?:,\d\d?)?\})?)+\$"
_REGULAR_PATTERN = r"(?:[^\\(]|\\[^\dbBpPAzZk]|\((?!\?[^:]))*"  # no lookaround or back-reference
_RANGE = frozenset({"minimum", "maximum"})
_OPEN_RANGE = frozenset({"exclusiveMinimum", "exclusiveMaximum"})
_COUNTS = frozenset({"minItems", "maxItems"})
_MAX_COUNT = 100  # a grammar grows with each counted item
_MAX_NODES = 20_000
# Enforcing "date-time" or "time" would make the model invent a time zone. String lengths are
# never enforced either: a grammar meets them by cutting the text off.
_FORMATS = ("date", "uuid")


class Subset(NamedTuple):
    bounds: frozenset[str] = frozenset()
    pattern: str | None = None  # matches the patterns that it can compile
    formats: tuple[str, ...] = _FORMATS
    object_root: bool = True
    all_required: bool = False
    recursion: bool = False
    maps: bool = False
    tuples: bool = False
    any_enum: bool = True  # else only strings and numbers
    limits: tuple[tuple[str, int], ...] = ()


_STRICT_LIMITS = ("properties", 5000), ("depth", 10), ("enum", 1000), ("characters", 15_000)
SUBSETS = {
    "openai": Subset(
        _RANGE | _OPEN_RANGE | _COUNTS | {"multipleOf"},
        _REGULAR_PATTERN,
        all_required=True,
        recursion=True,
        limits=_STRICT_LIMITS,
    ),
    # For Azure, and for a gateway with any of the others behind it.
    "portable": Subset(formats=(), all_required=True, limits=_STRICT_LIMITS),
    "anthropic": Subset(pattern=_PLAIN_PATTERN, limits=(("optional", 24), ("unions", 16))),
    "gemini": Subset(_RANGE | _COUNTS, object_root=False, maps=True, tuples=True, any_enum=False),
    "grammar": Subset(
        _RANGE | _OPEN_RANGE | _COUNTS, _PLAIN_PATTERN, object_root=False, maps=True, recursion=True
    ),
}

_SILENT = {"$schema", "$comment", "$defs", "definitions", "discriminator", "title", "description"}
_UNFIT = {
    *("not", "if", "then", "else", "dependentSchemas", "dependentRequired", "dependencies"),
    *("patternProperties", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
    *("contains", "contentSchema", "additionalItems", "$dynamicRef", "$recursiveRef"),
}
_ANNOTATIONS = {*_SILENT, "default", "examples", "deprecated", "readOnly", "writeOnly", "$id"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Serialised(dict[str, Any]):
    """A schema that keeps its own JSON, so that requests need not write it again."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.json = json.dumps(schema, separators=(",", ":"), allow_nan=False).encode()


class _Unfit(Exception):
    """The subset cannot say what the schema means."""


def adapt(output: Target[Any], subset_name: str, shown: bool) -> Native | None:
    """``shown`` says whether the provider shows the schema to the model."""
    subset = SUBSETS[subset_name]
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", output.name).strip("_")[:64] or "output"
    adapter = _Adapter(output.schema, subset)
    try:
        schema = adapter.node(output.schema, name, depth=0, inline=True)
        wrapped = subset.object_root and schema.get("type") != "object"
        if wrapped:
            if not shown:  # the model would be told one shape and held to another
                return None
            adapter = _Adapter(output.schema, subset)
            wrapper = {"type": "object", "properties": {"value": output.schema}}
            schema = adapter.node({**wrapper, "required": ["value"]}, name, depth=0)
        if adapter.definitions:
            schema = {**schema, "$defs": adapter.definitions}
        return Native(Serialised(schema), name, shown, wrapped)
    except (_Unfit, RecursionError, ValueError):  # ValueError: an infinite bound is not JSON
        return None


class _Adapter:
    def __init__(self, root: Schema, subset: Subset) -> None:
        self.definitions: dict[str, Schema] = {}
        self._root = root
        self._subset = subset
        self._open: list[str] = []
        self._counts: Counter[str] = Counter()
        self._limits = {"nodes": _MAX_NODES, **dict(subset.limits)}

    def node(self, schema: Any, name: str, depth: int, inline: bool = False) -> Schema:
        self._count("nodes")
        _need(isinstance(schema, dict) and not _UNFIT & schema.keys())
        rest = dict(schema)  # each step takes out the keywords that it has dealt with
        _need(rest.pop("$id", None) is None or schema is self._root)  # it would move references
        if "allOf" in rest:
            first, *others = rest.pop("allOf")
            _need(not others and isinstance(first, dict))
            return self.node(_merged(first, rest), name, depth, inline)
        if "$ref" in rest:
            return self._reference(rest, name, depth, inline)
        if "enum" in rest or "const" in rest:
            fitted = self._enum(rest)
        elif "anyOf" in rest or "oneOf" in rest:
            options = rest.pop("anyOf", None) or rest.pop("oneOf")
            _need(not rest.keys() & {"type", "oneOf", "properties", "required", "items"})
            self._count("unions")
            fitted = {"anyOf": [self.node(option, name, depth) for option in options]}
        else:
            fitted = self._typed(rest, depth)
        return _described(fitted, rest, name)

    def _reference(self, rest: Schema, name: str, depth: int, inline: bool) -> Schema:
        match = re.fullmatch(r"#/(\$defs|definitions)/([\w.-]+)", rest.pop("$ref"), re.ASCII)
        if match is None or {"$defs", "definitions"} <= self._root.keys():
            raise _Unfit
        section, key = match.groups()
        target = self._root.get(section, {}).get(key)
        _need(isinstance(target, dict))
        reference = {"$ref": f"#/$defs/{key}"}
        if key in self._open:
            _need(self._subset.recursion and rest.keys() <= _ANNOTATIONS)
            return _described({"anyOf": [reference]}, rest, name) if rest else reference
        if inline or rest:  # a reference may have no keywords beside it
            return self.node(_merged(target, rest), key, depth, inline)
        # Walked again at each use, because the providers' limits count every use.
        self._open.append(key)
        self.definitions[key] = self.node(target, key, depth)
        self._open.pop()
        return reference

    def _enum(self, rest: Schema) -> Schema:
        values = [rest.pop("const")] if "const" in rest else rest.pop("enum")
        _need(values and all(type(value) in _TYPES for value in values))
        rest.pop("type", None)
        self._count("enum", len(values))
        self._count("characters", sum(len(str(value)) for value in values))
        options: list[Schema] = []
        for kind in dict.fromkeys(map(type, values)):
            options.append({"type": _TYPES[kind]})
            if kind is not type(None):
                _need(self._subset.any_enum or kind is not bool)
                options[-1]["enum"] = [value for value in values if type(value) is kind]
        self._count("unions", len(options) > 1)
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _typed(self, rest: Schema, depth: int) -> Schema:
        kind = rest.pop("type", None)
        _need(kind)  # any value at all
        kinds = kind if isinstance(kind, list) else [kind]
        self._count("unions", len(kinds) > 1)
        fitted: Schema = {"type": kind}
        if "object" in kinds:
            fitted |= self._object(rest, depth + 1)
        if "array" in kinds:
            fitted |= self._array(rest, depth + 1)
        _need(depth + bool({"object", "array"} & {*kinds}) <= self._limits.get("depth", 64))
        for keyword in [keyword for keyword in rest if self._enforces(keyword, rest[keyword])]:
            fitted[keyword] = rest.pop(keyword)
        return fitted

    def _object(self, rest: Schema, depth: int) -> Schema:
        properties = rest.pop("properties", None)
        required = rest.pop("required", [])
        others = rest.pop("additionalProperties", properties is None)
        properties = properties or {}
        _need(others is False or self._subset.maps)
        _need(set(required) <= properties.keys())
        self._count("properties", len(properties))
        self._count("optional", len(properties) - len(required))
        if self._subset.all_required:
            _need(all(_has_default(properties[key]) for key in properties.keys() - set(required)))
            required = list(properties)
        return {
            "properties": {key: self.node(value, key, depth) for key, value in properties.items()},
            "required": required,
            "additionalProperties": others is not False and self.node(others, "", depth),
        }

    def _array(self, rest: Schema, depth: int) -> Schema:
        if "prefixItems" not in rest:
            return {"items": self.node(rest.pop("items", None), "", depth)}
        items = rest.pop("prefixItems")
        _need(self._subset.tuples and "items" not in rest and rest.get("maxItems") == len(items))
        return {"prefixItems": [self.node(item, "", depth) for item in items]}

    def _enforces(self, keyword: str, value: Any) -> bool:
        subset = self._subset
        if keyword == "pattern":
            return bool(subset.pattern and re.fullmatch(subset.pattern, value, re.ASCII))
        if keyword == "format":
            return value in subset.formats
        return keyword in subset.bounds and (keyword not in _COUNTS or value <= _MAX_COUNT)

    def _count(self, what: str, number: int = 1) -> None:
        self._counts[what] += number
        _need(self._counts[what] <= self._limits.get(what, self._counts[what]))


def _need(condition: object) -> None:
    if not condition:
        raise _Unfit


def _has_default(schema: Any) -> bool:
    """Whether a model that must give this field has a way to say "nothing"."""
    if not isinstance(schema, dict) or "default" not in schema:
        return False
    options = schema.get("anyOf", [schema])
    nullable = any(isinstance(o, dict) and "null" in o.get("type", ()) for o in options)
    return schema["default"] is not None or nullable


def _merged(target: Schema, beside: Schema) -> Schema:
    _need(target.keys() & beside.keys() <= _ANNOTATIONS)
    merged = {**target, **beside}
    if "description" in target and "description" in beside:
        both = dict.fromkeys((beside["description"], target["description"]))
        merged["description"] = "\n".join(both)
    return merged


def _described(fitted: Schema, rest: Schema, name: str) -> Schema:
    """Put what is left of a schema in words. A title that only repeats the name says nothing."""
    title = rest.get("title", name)
    lines = [title] if _letters(title) != _letters(name) else []
    lines.append(rest.get("description", ""))
    notes = [
        f"{keyword}: {json.dumps(value, ensure_ascii=False)}"
        for keyword, value in rest.items()
        if keyword not in _SILENT and (keyword, value) != ("default", None)
    ]
    lines.append(f"({', '.join(notes)})" if notes else "")
    description = "\n".join(filter(None, lines))
    return {**fitted, "description": description} if description else fitted


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).lower()
