"""Finds the fields of templates and filters that no event before a consumer can supply."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from trueup.events.config import Key
from trueup.events.consumer_file import ConsumerFile
from trueup.events.contracts import alternatives, declared
from trueup.events.errors import Finding, Level
from trueup.events.go_syntax import ROOTS
from trueup.events.workflow import Link, Workflow


def _closed(**properties: Any) -> dict[str, Any]:
    return {"properties": properties, "additionalProperties": False}


_TEXT = {"type": "string"}
_FAILURE = _closed(error=_closed(kind=_TEXT, message=_TEXT))
_ENVELOPE: dict[str, Any] = dict.fromkeys(ROOTS[:-2], _TEXT) | {"payload": {}, "meta": {}}
_ROOT = _closed(
    **_ENVELOPE, events={"items": _closed(**_ENVELOPE)}, window=_closed(start=_TEXT, end=_TEXT)
)


class _Verdict(NamedTuple):
    """A key that a schema does not name, and those that it does."""

    key: str
    known: list[str]
    is_impossible: bool


def field_faults(file: ConsumerFile, workflow: Workflow) -> Iterator[Finding]:
    own = [_payload(link, workflow) for link in workflow.into(file)]
    if file.spec.subscription.join:
        own.append(_FAILURE)
    above = [_payload(link, workflow) for link in _upstream(file, workflow)]
    places: list[tuple[Key, int, tuple[str, ...], list[Any]]] = [
        (key, field.further, field.path, own + above)
        for key, template in file.templates.items()
        for field in template.fields
    ]
    for key, source in _programs(file):  # these see no ancestors
        for name in re.findall(r"(?<![\w)\]])\.payload\.(\w+)", source):
            places.append((key, 0, ("payload", name), own))
    for key, further, path, schemas in places:
        inner = path[2:] if path[:2] == ("events", "*") else path
        verdicts = [_follow(_ROOT, path)]
        if inner[:1] == ("payload",):
            verdicts = [_follow(schema, inner[1:]) for schema in schemas]
        misses = [verdict for verdict in verdicts if verdict is not None]
        if not misses or len(misses) < len(verdicts):
            continue
        deepest = max(misses, key=lambda miss: path.index(miss.key)).key
        known = sorted({name for miss in misses if miss.key == deepest for name in miss.known})
        close = get_close_matches(deepest, known, 1)
        hint = (
            f"Did you mean {close[0]}?"
            if close
            else f"Known there: {', '.join(known) or 'nothing'}."
        )
        field = f".{'.'.join(path)}".replace(".*", "[]")
        who = "no event that this filter sees" if schemas is own else "no event before this step"
        level: Level
        # A schema that leaves other keys open still does not ask a model for them.
        if all(miss.is_impossible for miss in misses):
            level, message = "error", f"{field} cannot exist: {who} has {deepest}. {hint}"
        else:
            level, message = "warning", f"{field} may not exist: {who} declares {deepest}. {hint}"
        line = file.faults.line(key) + further
        yield Finding(file.faults.file, line, level, "unknown-field", message)


def _programs(file: ConsumerFile) -> Iterator[tuple[Key, str]]:
    yield ("source", "filter"), file.spec.subscription.filter or ""
    yield ("partition",), file.spec.partition or ""


def _upstream(file: ConsumerFile, workflow: Workflow) -> list[Link]:
    """The links that lead to the consumers before this one. A window begins a new thread."""
    seen: list[ConsumerFile] = [file]
    links: list[Link] = []
    for each in seen:
        for link in workflow.into(each):
            links.append(link)
            source = link.source
            if source and source not in seen and not source.spec.subscription.window:
                seen.append(source)
    return links


def _payload(link: Link, workflow: Workflow) -> Any:
    """The schema of a link's payload. ``None`` stands for one that can hold anything."""
    source = link.source
    if source is not None and link.type == source.spec.done:
        return source.value("output", "schema", _closed(text=_TEXT))
    if source is not None and link.type == source.spec.failed:
        return _FAILURE
    if link.type in workflow.external:
        return _closed(**{key: {} for key in workflow.external[link.type]})
    # Nobody has said what it holds, so what its first consumers read is taken to be there.
    readers = [other.target for other in workflow.links if other.type == link.type]
    texts = [text for file in readers for _, text in _programs(file)]
    keys = {name for text in texts for name in re.findall(r"\.payload\.(\w+)", text)}
    for template in (template for file in readers for template in file.templates.values()):
        for path in (field.path for field in template.fields if "payload" in field.path[:-1]):
            keys.add(path[path.index("payload") + 1])
    return {"properties": {key: {} for key in keys}} if keys else None


def _follow(root: Mapping[str, Any] | None, path: tuple[str, ...]) -> _Verdict | None:
    """``None`` if the path can exist, as far as the schema tells."""
    schema: Any = root
    for key in path if root is not None else ():
        rules = list(alternatives(schema, root or {}))
        keys = declared(schema, root or {})
        if key == "*":
            schema = {"anyOf": [rule.get("items") for rule in rules]}
        elif key in keys:
            schema = keys[key]
        else:
            kinds = [rule["type"] for rule in rules if "type" in rule]
            is_scalar = bool(kinds) and not any("object" in kind for kind in kinds)
            is_closed = any(rule.get("additionalProperties") is False for rule in rules)
            is_map = any(r.get("additionalProperties") or "patternProperties" in r for r in rules)
            if is_map or not (keys or is_scalar or is_closed):
                return None
            return _Verdict(key, list(keys), is_scalar or is_closed)
    return None
