"""Shapes from pydantic's core schema, which alone knows aliases, validators and strictness."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from trueup.replies.shape import ANY, Kind, Path, Shape, Slot

Node = Mapping[str, Any]

_SCALARS: dict[str, Kind] = {
    "none": "null",
    "bool": "bool",
    "int": "int",
    "float": "float",
    "decimal": "decimal",
    "date": "date",
    **dict.fromkeys(("datetime", "time", "timedelta"), "time"),
    **dict.fromkeys(("str", "bytes", "uuid", "url", "multi-host-url"), "str"),
}
_INNER = {
    "default": "schema",
    "function-after": "schema",
    "custom-error": "schema",
    "json-or-python": "json_schema",
    "call": "arguments_schema",
}
_TEXT_CHANGES = ("to_lower", "to_upper", "strip_whitespace")


class _Seen(BaseException):
    """Carries a validator's output past pydantic and past the validator's own handlers."""


def _spy(value: Any) -> Any:
    raise _Seen(value)


class CoreShapes:
    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._built: dict[tuple[str, bool], Shape] = {}

    def build(self, node: Node | None, config: Node) -> Shape:
        if node is None:
            return ANY
        kind = node["type"]
        strict = bool(node.get("strict", config.get("strict")))
        if kind in _SCALARS:
            return Shape(_SCALARS[kind], name=kind if kind == "timedelta" else "", strict=strict)
        if kind in _INNER:
            return self.build(node[_INNER[kind]], config)
        match kind:
            case "definitions":
                self._definitions.update({each["ref"]: each for each in node["definitions"]})
                return self.build(node["schema"], config)
            case "definition-ref":
                return self._reference(node["schema_ref"], config)
            case "model" | "dataclass":
                return self.build(node["schema"], node.get("config", {}))
            case "model-fields" | "typed-dict" | "dataclass-args":
                return self._record(node, node.get("config", config))
            case "lax-or-strict":
                return self.build(node["strict_schema" if strict else "lax_schema"], config)
            case "chain":
                return self.build(node["steps"][0], config)
            case "nullable":
                return Shape("nullable", inner=self.build(node["schema"], config), strict=strict)
            case "function-before" | "function-wrap":
                inner = self.build(node["schema"], config)
                return Shape("custom", inner=inner, probe=_prober(node))
            case "json":
                inner = self.build(node.get("schema"), config)
                return Shape("custom", inner=inner, probe=_decode_twice)
            case "literal":
                values = tuple(getattr(value, "value", value) for value in node["expected"])
                return Shape("choice", choices=values, strict=strict)
            case "enum":
                return Shape(
                    "choice",
                    choices=tuple(member.value for member in node["members"]),
                    members=tuple(member.name for member in node["members"]),
                    name=node["cls"].__name__,
                    # An enum with its own ``_missing_`` decides what other spellings mean.
                    strict=strict or "missing" in node,
                )
            case "list" | "set" | "frozenset" | "generator" | "deque":
                inner = self.build(node.get("items_schema"), config)
                return Shape("array", inner=inner, strict=strict)
            case "tuple":
                items = [self.build(item, config) for item in node["items_schema"]]
                fixed = node.get("variadic_item_index", len(items))
                rest = items[fixed] if fixed == len(items) - 1 else ANY
                return Shape("array", prefix=tuple(items[:fixed]), inner=rest, strict=strict)
            case "arguments" | "named-tuple":
                return self._named_tuple(node, config)
            case "dict" | "ordered-dict" | "counter" | "frozendict":
                inner = self.build(node.get("values_schema"), config)
                keys = self.build(node.get("keys_schema"), config)
                convert = _key_converter(node.get("keys_schema"), config)
                return Shape(
                    "mapping", inner=inner, prefix=(keys,), strict=strict, convert_key=convert
                )
            case "union" | "tagged-union":
                return self._union(node, config)
        return ANY

    def _reference(self, name: str, config: Node) -> Shape:
        key = name, bool(config.get("strict"))
        if key not in self._built:
            shape = self._built[key] = Shape()
            vars(shape).update(vars(self.build(self._definitions[name], config)))
        return self._built[key]

    def _named_tuple(self, node: Node, config: Node) -> Shape:
        fields = node.get("arguments_schema") or node.get("fields", ())
        slots = {
            field["name"]: Slot(
                field["name"],
                self.build(field["schema"], config),
                required=field["schema"]["type"] != "default",
            )
            for field in fields
        }
        array = Shape("array", prefix=tuple(slot.shape for slot in slots.values()), inner=ANY)
        record = Shape("record", slots=slots, extra="forbid")
        return Shape("union", branches=(array, record), name="unlabelled")

    def _union(self, node: Node, config: Node) -> Shape:
        choices = node["choices"]
        if node["type"] == "tagged-union":
            return Shape(
                "union",
                branches=tuple(self.build(choice, config) for choice in choices.values()),
                tags=tuple(getattr(tag, "value", tag) for tag in choices),
                exclusive=not callable(node["discriminator"]),
            )
        nodes = [choice[0] if isinstance(choice, tuple) else choice for choice in choices]
        if len(nodes) == 1:
            return self.build(nodes[0], config)

        @cache
        def validator(index: int | None) -> SchemaValidator:
            shared = list(self._definitions.values())
            whole = core_schema.union_schema(nodes, mode=node.get("mode"))
            part = whole if index is None else nodes[index]
            return SchemaValidator(core_schema.definitions_schema(part, shared))

        return Shape(
            "union",
            branches=tuple(self.build(each, config) for each in nodes),
            check=lambda index, text: validator(index).validate_json(text),
            ordered=node.get("mode") == "left_to_right",
        )

    def _record(self, node: Node, config: Node) -> Shape:
        fields = node["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields if field.get("init", True)}
        slots: dict[str, Slot] = {}
        routes: dict[str, list[Path]] = {}
        for name, field in fields.items():
            schema = field["schema"]
            shape = self.build(schema, config)
            required = schema["type"] != "default" and field.get("required", True)
            default = schema.get("default")
            empty = schema.get("default_factory") in (list, dict, set, tuple, frozenset) or (
                isinstance(default, list | dict | set | tuple | frozenset) and not default
            )
            paths = _paths(name, field.get("validation_alias"), config)
            if any(len(path) > 1 for path in paths):
                routes[name] = list(map(tuple, paths))
            for head, *rest in paths:
                if rest:
                    held = slots[head].shape if head in slots else None
                    slots[head] = Slot(name, _graft(held, rest, shape))
                else:
                    slots[head] = Slot(name, shape, required and name not in routes, empty)
        return Shape(
            "record",
            slots=slots,
            routes=routes,
            extra=node.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore",
            name=node.get("model_name") or node.get("dataclass_name") or _class_name(node),
            strict=bool(config.get("strict")),
        )


def _class_name(node: Node) -> str:
    return getattr(node.get("cls"), "__name__", "")


def _paths(name: str, alias: Any, config: Node) -> list[list[Any]]:
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    if isinstance(alias, str):
        alias = [alias]
    paths: list[list[Any]] = alias if isinstance(alias[0], list) else [alias]
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*paths, [name]] if by_name else paths


def _graft(held: Shape | None, path: list[Any], leaf: Shape) -> Shape:
    """``held`` with ``leaf`` added at the end of an ``AliasPath``."""
    if not path:
        return leaf
    step, *rest = path
    if isinstance(step, str):
        slots = dict(held.slots) if held and held.kind == "record" else {}
        below = slots[step].shape if step in slots else None
        slots[step] = Slot(step, _graft(below, rest, leaf))
        return Shape("record", slots=slots)
    if step < 0:
        return ANY
    prefix = list(held.prefix) if held and held.kind == "array" else []
    prefix += [ANY] * (step + 1 - len(prefix))
    prefix[step] = _graft(prefix[step], rest, leaf)
    return Shape("array", prefix=tuple(prefix), inner=ANY)


def _key_converter(node: Node | None, config: Node) -> Callable[[str], Any] | None:
    """``None`` where different keys stay different, or where a user's validator decides."""
    if node is None or node["type"] not in _SCALARS:
        return None
    changes = {name: True for name in _TEXT_CHANGES if node.get(name, config.get(f"str_{name}"))}
    if node["type"] == "str" and not changes:
        return None
    keys: Any = {"type": "str", **changes} if node["type"] == "str" else {"type": node["type"]}
    validator = SchemaValidator(core_schema.dict_schema(keys))

    def convert(key: str) -> Any:
        try:
            return next(iter(validator.validate_json(json.dumps({key: None}))))
        except ValueError:  # the real validation will say why
            return key

    return convert


def _decode_twice(text: str) -> Any:
    """What a ``Json[...]`` field makes of its string."""
    inner = json.loads(text)
    return json.loads(inner) if isinstance(inner, str) else inner


def _prober(node: Node) -> Callable[[str], Any]:
    @cache
    def validator() -> SchemaValidator:
        spy = core_schema.no_info_plain_validator_function(_spy)
        alone: Any = {"type": node["type"], "function": node["function"], "schema": spy}
        return SchemaValidator(alone)

    def probe(text: str) -> Any:
        try:
            return validator().validate_json(text)
        except _Seen as seen:
            return seen.args[0]

    return probe
