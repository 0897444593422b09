"""Checks a consumer's settings against the published schema, and makes a ``Spec`` of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from trueup.errors import ConfigError, MissingExtra
from trueup.events.errors import BadConsumer, Finding
from trueup.events.filters import Program
from trueup.events.spec import Join, Limits, Spec, Subscription, failed_name, seconds

Key: TypeAlias = tuple[str | int, ...]

SCHEMA = Path(__file__).with_name("consumer.schema.json")
_KINDS = {
    "array": "a list, such as [a, b]",
    "object": "a mapping of keys to values",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}


class Faults:
    """Collects what is wrong with one file. ``lines`` says where each key was written."""

    def __init__(self, file: str, lines: Mapping[Key, int]) -> None:
        self.file, self.lines = file, lines
        self.found: list[Finding] = []

    def line(self, key: Key) -> int:
        starts = (key[:length] for length in range(len(key), -1, -1))
        return next((self.lines[start] for start in starts if start in self.lines), 1)

    def add(self, key: Key, message: str, further: int = 0) -> None:
        self.found.append(Finding(self.file, self.line(key) + further, "error", "config", message))

    @contextmanager
    def at(self, *key: str | int) -> Iterator[None]:
        """What the block raises about this key becomes a finding."""
        try:
            yield
        except MissingExtra:
            raise
        except (ValueError, ConfigError) as error:
            self.add(key, f"{dotted(key)}: {error}", getattr(error, "further", 0))

    def stop_if_any(self) -> None:
        if self.found:
            raise BadConsumer(sorted(self.found))


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


@cache
def _validator() -> tuple[Any, dict[str, Any]]:
    import jsonschema_rs

    schema = json.loads(SCHEMA.read_bytes())
    return jsonschema_rs.validator_for(schema, offline=True), schema


def check_shape(data: object, faults: Faults) -> None:
    validator, schema = _validator()
    for error in validator.iter_errors(data):
        key, rule = tuple(error.instance_path), schema
        for part in error.schema_path[:-1]:
            rule = rule[part]
        what, keyword = dotted(key) or "The file", error.schema_path[-1]
        if keyword == "additionalProperties":
            for name in error.kind.unexpected:
                faults.add((*key, name), _unknown(key, name, rule["properties"], schema))
        elif keyword == "type" or "title" in rule:
            kind = rule["type"] if isinstance(rule["type"], str) else rule["type"][0]
            wanted = rule.get("title", _KINDS[kind]) if key else _KINDS[kind]
            got = "empty" if error.instance is None else f"{json.dumps(error.instance):.80}"
            faults.add(key, f"{what} must be {wanted}, but it is {got}.")
        else:
            faults.add(key, f"{what}: {error.message:.200}.")
    faults.stop_if_any()


def _unknown(key: Key, name: str, known: Mapping[str, Any], schema: Mapping[str, Any]) -> str:
    homes = [
        top for top, rule in schema["properties"].items() if name in rule.get("properties", ())
    ]
    if key and name in schema["properties"]:
        hint = "It belongs at the top level."
    elif homes:
        hint = f"It belongs under {' or '.join(homes)}."
    elif close := get_close_matches(name.lower(), known, 1):
        hint = f"Did you mean {close[0]!r}?"
    else:
        hint = f"The keys are: {', '.join(known)}."
    return f"Unknown key {name!r}{f' under {dotted(key)}' if key else ''}. {hint}"


def make_spec(data: Mapping[str, Any], faults: Faults, is_harmless: bool) -> Spec:
    """``data`` has the schema's shape, and a name. A harmless step is repeatable by default."""
    source, lifecycle = data.get("source", {}), data.get("lifecycle", {})
    types, join, window = tuple(source.get("types", ())), None, None
    if (given := data.get("join")) is not None:
        with faults.at("join", "timeout"):
            timeout = seconds(given["timeout"]) if "timeout" in given else None
            join = Join(tuple(given.get("types", types)), given.get("count"), timeout)
    if not types and not (given and given.get("types")):
        faults.add(("source",), "Name the events to answer, as source: {types: [doc.received]}.")
    if "window" in data:
        with faults.at("window"):
            window = seconds(data["window"])
            if given is not None:
                raise ValueError("a consumer has a join or a window, not both")
            if window < 1 or window % 1:
                raise ValueError("it must be a whole number of seconds, at least 1")
    programs = {("source", "filter"): source.get("filter"), ("partition",): data.get("partition")}
    for key, program in programs.items():
        with faults.at(*key):
            if program is not None:
                Program(program)
    done = lifecycle.get("done")
    failed = lifecycle.get("failed") or (done and failed_name(done))
    if done and done == failed:
        faults.add(("lifecycle", "failed"), "lifecycle.done and lifecycle.failed must differ.")
    own = source.get("own_replies", False)
    return Spec(
        Subscription(data["name"], types, source.get("filter"), own, join, window),
        done,
        failed,
        data.get("on_interrupt", "retry" if is_harmless else "fail") == "retry",
        int(data.get("retries", 2)),
        int(data.get("concurrency", 1)),
        data.get("partition"),
        Limits(**data.get("limits", {})),
        bool(data.get("session", {}).get("resume_types")),
    )


def python_spec(given: Mapping[str, Any], function: Callable[..., Any]) -> Spec:
    """Raises ``BadConsumer``, which names the function's file and line."""
    code = getattr(function, "__code__", None)
    faults = Faults(
        code.co_filename if code else "<python>", {(): code.co_firstlineno if code else 1}
    )
    check_shape(data := _as_data(given), faults)
    spec = make_spec(data, faults, is_harmless=False)
    faults.stop_if_any()
    return spec


def _as_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _as_data(each) for name, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_as_data(each) for each in value]
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value if isinstance(value, str | int | float) else repr(value)
