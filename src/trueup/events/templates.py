"""Renders Go-style templates on an event. A value is printed as text, and never rendered."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable
from typing import Any

from trueup import extras
from trueup.events.envelope import Event
from trueup.events.errors import StepFailed
from trueup.events.go_syntax import Rewriter

Inherit = Callable[[Event, str], Any]  # raises KeyError


class EventData(dict[str, Any]):
    """An event as a template sees it."""

    def __init__(self, event: Event, **more: Any) -> None:
        super().__init__(event.as_dict(), **more)
        self.event = event


class Value:
    """Opaque to MiniJinja, so that data comes back exactly as it went in.

    ``name`` is the field that it came from. ``heir`` is the event, if this is its payload.
    """

    __slots__ = ("data", "heir", "name")

    def __init__(self, data: Any, name: str = "", heir: Event | None = None) -> None:
        self.data, self.name, self.heir = data, name, heir


def as_text(data: Any) -> str:
    return data if isinstance(data, str) else _as_json(data)


def _as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def _equal(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


# Each with its least and most arguments. A piped value comes last.
FUNCTIONS: dict[str, tuple[int, int, Callable[..., Any]]] = {
    "eq": (2, 99, lambda left, *others: any(_equal(left, other) for other in others)),
    "ne": (2, 2, lambda left, right: not _equal(left, right)),
    "lt": (2, 2, operator.lt),
    "le": (2, 2, operator.le),
    "gt": (2, 2, operator.gt),
    "ge": (2, 2, operator.ge),
    "not": (1, 1, operator.not_),
    "len": (1, 1, len),
    "index": (2, 99, operator.getitem),
    "default": (2, 2, lambda other, value: other if value in (None, "", [], {}) else value),
    "json": (1, 1, _as_json),
    "toJson": (1, 1, _as_json),
    "join": (2, 2, lambda separator, items: str.join(separator, map(as_text, list.copy(items)))),
    "upper": (1, 1, str.upper),
    "lower": (1, 1, str.lower),
    "trim": (1, 1, str.strip),
    "trunc": (2, 2, lambda length, text: as_text(text)[:length]),
    "base": (1, 1, os.path.basename),
}


class Template:
    """Raises ``BadTemplate`` for syntax that is not supported."""

    def __init__(self, source: str) -> None:
        rewritten = Rewriter(source, {name: (f[0], f[1]) for name, f in FUNCTIONS.items()})
        self.source = source
        self.fields = rewritten.fields
        self._code, self._constants = rewritten.code, [*map(Value, rewritten.constants)]
        self._jinja = extras.require("events", "minijinja")
        try:
            self._environment()
        except self._jinja.TemplateError as error:
            raise ValueError(f"the template is too complex: {error.kind}") from None

    def _environment(self) -> Any:
        # One for each rendering: it is cheap, and threads then share no lock.
        environment = self._jinja.Environment(undefined_behavior="strict")
        environment.add_template("template", self._code)
        return environment

    def render(self, data: EventData, inherit: Inherit, shown: list[Value] | None = None) -> str:
        """``shown`` gets each field that was printed. Raises ``StepFailed``."""
        pieces: list[str] = []

        def show(value: Value) -> str:
            if value.name and shown is not None:
                shown.append(value)
            pieces.append(as_text(value.data))
            return ""

        def get(value: Value, key: Value, is_soft: bool = False) -> Value:
            return _lookup(value, key.data, inherit, is_soft)

        def call(name: str, *values: Value) -> Value:
            try:
                if name == "index":
                    value, *keys = values
                    for key in keys:
                        value = get(value, key)
                    return value
                result = FUNCTIONS[name][2](*(value.data for value in values))
            except TypeError:
                given = ", ".join(f"{v.name or 'a value'} ({_as_json(v.data):.60})" for v in values)
                raise StepFailed(f"{name} cannot take {given}.", kind="template") from None
            # These only choose or tidy a value, so a path is still a path.
            return Value(result, values[-1].name if name in ("default", "trim") else "")

        self._environment().render_template(
            "template",
            root=Value(data),
            constant=lambda number: self._constants[number],
            truth=lambda value: bool(value.data),
            items=_items,
            get=get,
            call=call,
            show=show,
        )
        return "".join(pieces)


def _lookup(value: Value, key: Any, inherit: Inherit, is_soft: bool) -> Value:
    data, name = value.data, f"{value.name}.{key}"
    if isinstance(data, dict) and key in data:
        is_payload = key == "payload" and isinstance(data, EventData)
        return Value(data[key], name, getattr(data, "event", None) if is_payload else None)
    if isinstance(data, list) and type(key) is int and 0 <= key < len(data):
        return Value(data[key], name)
    try:
        if value.heir is not None:
            return Value(inherit(value.heir, key), name)
    except KeyError:
        pass
    if is_soft:
        return Value(None)
    if isinstance(data, dict):
        found = f"has: {', '.join(data):.300}" if data else "is empty"
    else:
        found = f"is {_as_json(data):.60}"
    above = ", nor has any ancestor" if value.heir else ""
    message = f"The event has no {name}{above}. {value.name or 'It'} {found}."
    raise StepFailed(message, kind="template")


def _items(value: Value) -> list[list[Value]]:
    data = [] if value.data is None else value.data
    if not isinstance(data, list | dict):
        message = f"range needs a list or an object, and {value.name} is {_as_json(data):.60}."
        raise StepFailed(message, kind="template")
    pairs = sorted(data.items()) if isinstance(data, dict) else enumerate(data)
    return [[Value(key), Value(item, f"{value.name}.{key}")] for key, item in pairs]
