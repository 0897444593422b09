"""A JSON Schema reduced to what it means, the same from every version of pydantic.

The key and the format section are both made from this form, so what a model is told about a
type cannot change without changing the key.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from trueup.schema.references import resolve
from trueup.schema.target import Target

Schema = dict[str, Any]

REF = "#/$defs/"
_ONE = {"items", "additionalItems", "additionalProperties", "contains", "propertyNames", "not"}
_ONE |= {"if", "then", "else", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
_LIST = {"anyOf", "oneOf", "allOf", "prefixItems"}
_MAP = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_NO_MEANING = {"$schema", "$comment", "$defs", "definitions", "discriminator"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"  # how pydantic, from 2.12, spells a decimal in a string


def normal_schema(target: Target[Any]) -> Schema:
    """Keywords sorted, fields in their order, and definitions numbered in order of first use."""
    return _Normaliser(target.schema).run()


class _Normaliser:
    def __init__(self, root: Schema) -> None:
        self.root = root
        self.numbers: dict[str, int] = {}
        self.pending: list[tuple[str, Any]] = []
        self.has_opaque_refs = False

    def run(self) -> Schema:
        result: Schema = self.node(self.root)
        definitions: Schema = {}
        for name, node in self.pending:  # grows as it is read
            titled = {"title": name, **node} if isinstance(node, dict) and name else node
            definitions[str(len(definitions))] = self.node(titled)
        if self.has_opaque_refs:  # anchors and ids lead somewhere in here
            result["definitions"] = {
                **self.root.get("definitions", {}),
                **self.root.get("$defs", {}),
            }
        return {**result, "$defs": definitions} if definitions else result

    def node(self, node: Any, field: str | None = None) -> Any:
        if isinstance(node, list):
            return [self.node(item) for item in node]
        if not isinstance(node, dict):
            return {} if node is True else node
        node = _plain(node, field)
        result: Schema = {}
        for keyword in sorted(node):
            value = node[keyword]
            if keyword in _ONE or keyword in _LIST:
                value = self.node(value)
            elif keyword in _MAP:
                value = {name: self.node(child, name) for name, child in value.items()}
            elif keyword == "$ref":
                value = self.reference(value)
            if value != {} or keyword not in ("items", "additionalProperties", "properties"):
                result[keyword] = value
        return result

    def reference(self, ref: str) -> str:
        if ref not in self.numbers:
            if (node := resolve(self.root, ref)) is None:
                self.has_opaque_refs = True
                return ref
            self.numbers[ref] = len(self.numbers)
            steps = unquote(ref).split("/")[1:]
            self.pending.append((steps[-1] if steps else "", node))
        return f"{REF}{self.numbers[ref]}"


def _plain(node: Schema, field: str | None) -> Schema:
    """One spelling for each thing that pydantic has spelt in several ways."""
    node = {keyword: value for keyword, value in node.items() if keyword not in _NO_MEANING}
    if len(node.get("allOf", ())) == 1 and "$ref" not in node:
        only = node["allOf"][0]
        if isinstance(only, dict) and only.keys() == {"$ref"}:
            node["$ref"] = node.pop("allOf")[0]["$ref"]
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "enum" in node:
        node.pop("type", None)
    if field is not None and _letters(node.get("title", "")) == _letters(field):
        node.pop("title", None)
    if str(node.get("pattern")).startswith(_DECIMAL_PATTERN):
        del node["pattern"]
    if isinstance(required := node.pop("required", None), list) and required:
        node["required"] = sorted(required)
    for bound in _BOUNDS & node.keys():
        if isinstance(node[bound], float) and node[bound].is_integer():
            node[bound] = int(node[bound])
    return node


def _letters(text: object) -> str:
    return "".join(filter(str.isalnum, str(text))).casefold()
