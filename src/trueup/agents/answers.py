"""How an agent is told to answer, and its reserved way to say that it could not."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from trueup.replies import answer_text
from trueup.schema import Target
from trueup.schema.normal import normal_schema

RESERVED = "trueup_failure"
ESCAPE = (
    "If you could not do the task, or did not finish it, do not make up an answer. Give only "
    f'{{"{RESERVED}": {{"status": "failed" or "incomplete", "reason": "why"}}}}'
)
SALVAGE = "Time is up, and tools are off. Answer now, as well as you can from what you have."

_REPORT_SCHEMA = {
    "type": "object",
    "description": "Only if you could not do the task or did not finish it. Then give no other.",
    "properties": {"status": {"enum": ["failed", "incomplete"]}, "reason": {"type": "string"}},
    "required": ["status", "reason"],
}
# As a key, so not inside a JSON string (where its quotes are escaped) nor in passing in prose.
_REPORT = re.compile(rf"""[{{,]\s*["']?{RESERVED}["']?\s*:\s*(?!\s|null\b|false\b)""")
_PLAIN_OBJECT = {"type", "title", "description", "properties", "required", "additionalProperties"}
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf")
_SHOWN = {"type", "title", "description", "enum", "default", "examples", "required", "$ref"}
_SHOWN |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_SHOWN |= {"minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}


class Report(NamedTuple):
    is_incomplete: bool
    reason: str


def instructions_for(output: Target[Any] | None) -> str:
    if output is None:
        return ESCAPE
    from trueup.schema.format import format_section

    return f"{output.derive(format_section)}\n{ESCAPE}"


def report_in(text: str) -> Report | None:
    """The agent's report of failure. A garbled one still counts: it is never taken for a value."""
    if RESERVED not in text or not (match := _REPORT.search(text := answer_text(text))):
        return None
    rest = text[match.end() :]
    try:
        report = json.JSONDecoder(strict=False).raw_decode(rest)[0]
    except (ValueError, RecursionError):
        return Report("incomplete" in rest[:40], rest)
    if not isinstance(report, dict):
        return Report(report == "incomplete", str(report))
    return Report(report.get("status") == "incomplete", str(report.get("reason", "")))


class AnswerTool(NamedTuple):
    """The input of a tool that takes the answer. If ``wrapped``, that is under ``value``."""

    schema: dict[str, Any]
    wrapped: bool

    def answer(self, input: Any) -> str:
        # An empty report beside an answer is filler. Alone, it is all that the agent said.
        is_alone = input in ({RESERVED: {}}, {RESERVED: ""})
        if isinstance(input, dict) and not input.get(RESERVED) and not is_alone:
            input = {name: value for name, value in input.items() if name != RESERVED}
            if self.wrapped and input.keys() == {"value"}:
                input = input["value"]
        return json.dumps(input, ensure_ascii=False)


def answer_tool(output: Target[Any]) -> AnswerTool:
    """The schema guides the model and decides nothing: the answer is validated here.

    Its root must be a plain object, and requires no field, so that a report can stand alone.
    """
    root = dict(output.derive(normal_schema))
    definitions = {name: _portable(node) for name, node in root.pop("$defs", {}).items()}
    wrapped = not (root.get("properties") and root.keys() <= _PLAIN_OBJECT)
    if wrapped:
        root = {"properties": {"value": root}, "required": ["value"]}
    root = _portable(root)
    if required := ", ".join(root.pop("required", ())):
        rule = f"Required, unless {RESERVED} is given: {required}."
        root["description"] = f"{root.get('description', '')} {rule}".lstrip()
    root |= {"type": "object", "properties": {**root["properties"], RESERVED: _REPORT_SCHEMA}}
    return AnswerTool({**root, "$defs": definitions} if definitions else root, wrapped)


def _portable(node: Any) -> Any:
    """Keywords that a CLI's validator may refuse become part of the description."""
    if not isinstance(node, dict):
        return node
    kept: dict[str, Any] = {}
    noted: dict[str, Any] = {}
    for keyword, value in node.items():
        if keyword == "properties":
            kept[keyword] = {name: _portable(child) for name, child in value.items()}
        elif keyword in _SCHEMA_LISTS:
            kept[keyword] = [_portable(child) for child in value]
        elif keyword in ("items", "additionalProperties"):
            # Each applies only to what its sibling leaves over.
            has_sibling = isinstance(value, list) or node.keys() & {
                "prefixItems",
                "patternProperties",
            }
            (noted if has_sibling else kept)[keyword] = _portable(value)
        elif keyword in _SHOWN and (keyword != "$ref" or value.startswith("#/$defs/")):
            kept[keyword] = value
        else:
            noted[keyword] = value
    if noted:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(noted)}".lstrip()
    return kept
