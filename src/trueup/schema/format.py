"""The format section: an output type as compact, TypeScript-like text."""

from __future__ import annotations

import json
import re
from typing import Any

from trueup.schema.normal import REF, Schema, normal_schema
from trueup.schema.target import Target

_WORDING = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "formatMinimum": ">= {}",
    "formatExclusiveMinimum": "> {}",
    "formatMaximum": "<= {}",
    "formatExclusiveMaximum": "< {}",
    # pydantic writes these four for a bound on a union or on a validator's output.
    "ge": ">= {}",
    "gt": "> {}",
    "le": "<= {}",
    "lt": "< {}",
    "timeZone": "time zone {}",
    "when": "in the {}",
    "maxDigits": "<= {} digits",
    "maxDecimalPlaces": "<= {} decimal places",
    "multipleOf": "multiple of {}",
    "minLength": ">= {} chars",
    "maxLength": "<= {} chars",
    "minItems": ">= {} items",
    "maxItems": "<= {} items",
    "minProperties": ">= {} keys",
    "maxProperties": "<= {} keys",
    "pattern": "matches /{}/",
}
_FORMATS = {
    "date": "YYYY-MM-DD",
    "time": "ISO 8601 time",
    "date-time": "ISO 8601 date-time",
    "duration": "ISO 8601 duration",
}
# Shown by the shape of the type itself, or of no use to a model. An object's examples are left
# out because weak models answer with them.
_NOT_NOTED = {"type", "enum", "$ref", "anyOf", "oneOf", "allOf", "items", "prefixItems"}
_NOT_NOTED |= {"properties", "required", "additionalProperties", "patternProperties", "$defs"}
_NOT_NOTED |= {"propertyNames", "title", "description", "default", "examples", "format", "$id"}
_NOT_NOTED |= {"uniqueItems", "readOnly", "writeOnly"}


def format_section(target: Target[Any], *, wrapped: bool = False) -> str:
    """Tells a model what to answer with. Every description and bound is kept."""
    return _Renderer(target.derive(normal_schema)).section(wrapped)


class _Renderer:
    def __init__(self, root: Schema) -> None:
        self.root = root
        self.definitions: Schema = root.get("$defs", {})
        self.names: dict[str, str] = {}
        self.taken: set[str] = set()
        self.pending: list[tuple[str, Any]] = []

    def section(self, wrapped: bool) -> str:
        root = self.root
        if "properties" in root or "description" in root:
            answer = self.declare(root)
        else:
            answer = self.noted(root)
        if wrapped:
            answer = f"{{value: {answer}}}"
        # The list grows as it is read.
        lines = [f"type {name} = {self.noted(node, named=True)}" for name, node in self.pending]
        return "\n".join([f"Answer with only JSON of type {answer}.", *lines])

    def declare(self, node: Any) -> str:
        title = node.get("title", "") if isinstance(node, dict) else ""
        name = base = re.sub(r"\W+", "_", str(title)).strip("_") or "Answer"
        while name in self.taken:
            name = f"{base}{len(self.taken)}" if name == base else f"{name}_"
        self.taken.add(name)
        self.pending.append((name, node))
        return name

    def noted(self, node: Any, *, named: bool = False) -> str:
        """A type, followed by a comment with all that its shape does not show."""
        if not isinstance(node, dict):
            return "never"
        node = _without_wrapping(node)
        shape = "|".join(self.alternatives(node))
        notes = "; ".join(_notes(node, named)).replace("*/", "*\\/")
        return f"{shape} /* {notes} */" if notes else shape

    def alternatives(self, node: Schema) -> list[str]:
        if "enum" in node:
            return [_literal(value) for value in node["enum"]]
        branches = [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]
        groups = [list(dict.fromkeys(map(self.noted, branch))) for branch in branches]
        groups += [[self.noted(part)] for part in node.get("allOf", ())]
        if "$ref" in node:
            groups.append([self.reference(node["$ref"])])
        if shapes := [self.shape(kind, node) for kind in _kinds(node)]:
            groups.insert(0, shapes)
        if len(groups) > 1:
            return [" & ".join(_grouped("|".join(group)) for group in groups)]
        return groups[0] if groups else ["any"]

    def reference(self, ref: str) -> str:
        node = self.definitions.get(ref.removeprefix(REF))
        if node is None:
            return ref
        if ref not in self.names:
            self.names[ref] = self.declare(node)
        return self.names[ref]

    def shape(self, kind: str, node: Schema) -> str:
        if kind == "object":
            return self.object(node)
        if kind != "array":
            return kind
        items = node.get("items", {})
        leading = items if isinstance(items, list) else node.get("prefixItems")
        if leading is None:
            return f"{_grouped(self.noted(items))}[]"
        members = [self.noted(item) for item in leading]
        if items and isinstance(items, dict):
            members.append(f"...{_grouped(self.noted(items))}[]")
        return f"[{', '.join(members)}]"

    def object(self, node: Schema) -> str:
        required = dict.fromkeys(node.get("required", ()), True)
        fields = node.get("properties", {})
        fields = {**fields, **{name: {} for name in required if name not in fields}}
        members = [
            f"{_key(name)}{'' if name in required else '?'}: {self.noted(field)}"
            for name, field in fields.items()
        ]
        names = node.get("propertyNames") or {}
        for pattern, value in node.get("patternProperties", {}).items():
            if "pattern" in names:
                key = self.noted({"type": "string", "pattern": pattern, "allOf": [names]})
            else:
                key = self.noted({"type": "string", **names, "pattern": pattern})
            members.append(f"[key: {key}]: {self.noted(value)}")
        rest = node.get("additionalProperties", {})
        unshown = names and "patternProperties" not in node
        if rest or (rest is not False and (unshown or not members)):
            key = self.noted(names if "$ref" in names else {"type": "string", **names})
            members.append(f"[key: {key}]: {self.noted(rest)}")
        return f"{{{', '.join(members)}}}"


def _without_wrapping(node: Schema) -> Schema:
    """Gather the notes of an optional value in one comment."""
    branches = node.get("anyOf", ())
    if not all(isinstance(branch, dict) for branch in branches) or "type" in node:
        return node
    if len(branches) == 2 and branches[1] == {"type": "null"}:
        inner = branches[0]
        if isinstance(inner.get("type"), str) and not inner.keys() & node.keys():
            outer = {keyword: value for keyword, value in node.items() if keyword != "anyOf"}
            return {**inner, **outer, "type": [inner["type"], "null"]}
    return node


def _kinds(node: Schema) -> list[str]:
    kind = node.get("type")
    if kind is not None:
        return kind if isinstance(kind, list) else [kind]
    if node.keys() & {"properties", "required", "additionalProperties", "patternProperties"}:
        return ["object"]
    return ["array"] if node.keys() & {"items", "prefixItems"} else []


def _notes(node: Schema, named: bool) -> list[str]:
    notes = [str(node["title"])] if "title" in node and not named else []
    if "description" in node:
        notes.append(" ".join(str(node["description"]).split()))
    if "format" in node:
        notes.append(_FORMATS.get(node["format"], str(node["format"])))
    size = len(node.get("prefixItems", ())) or None  # a tuple's shape shows its size
    for keyword, wording in _WORDING.items():
        if keyword in node and not (keyword.endswith("Items") and node[keyword] == size):
            notes.append(wording.format(node[keyword]))
    if node.get("uniqueItems"):
        notes.append("no repeats")
    notes += [
        f"{keyword}: {_literal(value)}"
        for keyword, value in node.items()
        if keyword not in _NOT_NOTED and keyword not in _WORDING
    ]
    if node.get("default") not in (None, [], {}, ""):
        notes.append(f"default {_literal(node['default'])}")
    if isinstance(node.get("examples"), list) and "properties" not in node:
        notes.append(f"such as {', '.join(map(_literal, node['examples']))}")
    return notes


def _grouped(text: str) -> str:
    closed = re.fullmatch(r"(\w+|\[[^][]*\])(\[\])*", text) or re.fullmatch(r"\{[^{}]*\}", text)
    return text if closed else f"({text})"


def _key(name: str) -> str:
    return name if name.isidentifier() else _literal(name)


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
