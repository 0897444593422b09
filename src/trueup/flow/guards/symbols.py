"""What is known of a value without running the code."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import NamedTuple

from trueup.flow.guards.source import Def, Source
from trueup.flow.sources import is_project

UNSET = object()
SCRATCH = "scratch"  # the mark of a file that the node made itself


@dataclass(eq=False)
class Scope:
    """A ``live`` scope is being walked in order. Any other is read from its bindings on demand."""

    source: Source
    node: ast.AST
    parent: Scope | None
    live: bool = False
    values: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Function:
    node: Def
    scope: Scope
    receiver: Value | None = None


@dataclass(eq=False)
class Instance:
    """Of one of the project's classes. The class itself has no ``fields``."""

    members: Scope
    fields: dict[str, Value] | None = None


class Module(NamedTuple):
    """One of the project's, by its path without ``.py`` or ``/__init__.py``."""

    stem: str

    @property
    def file(self) -> str | None:
        files = os.path.join(self.stem, "__init__.py"), f"{self.stem}.py"
        return next(filter(os.path.isfile, files), None)

    def child(self, name: str) -> Value:
        child = Module(os.path.join(self.stem, name))
        return Value(code=child) if child.file or os.path.isdir(child.stem) else UNKNOWN


@dataclass(frozen=True)
class Value:
    """``name`` says how it came from outside the project, as in ``openai.OpenAI().chat``.

    ``volatile`` names the clock or random source that it shows. ``marks`` pass to all that is
    computed from it. ``leaf`` tells the file of a path from others, whatever folder it is put in.
    """

    name: str = ""
    const: object = UNSET
    code: Function | Instance | Module | None = None
    volatile: str = ""
    marks: frozenset[object] = frozenset()
    leaf: str = ""

    @property
    def truth(self) -> bool | None:
        if self.const is not UNSET:
            return bool(self.const)
        return True if self.name == "ctx" else None

    def marked(self, *marks: object) -> Value:
        return replace(self, marks=self.marks.union(marks))


UNKNOWN = Value()


class Call(NamedTuple):
    """``receiver`` is the ``x`` of ``x.method()``. ``starred`` arguments hide the positions."""

    node: ast.expr
    name: str
    receiver: Value
    args: Sequence[Value]
    keywords: Mapping[str, Value]
    starred: bool = False

    @property
    def given(self) -> list[Value]:
        return [*self.args, *self.keywords.values()]

    def argument(self, position: int, *names: str) -> Value | None:
        """``None`` if it is certainly not given."""
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        if position < len(self.args):
            return self.args[position]
        return UNKNOWN if self.starred else None


def derived(values: Iterable[Value], name: str = "", shows: bool = True) -> Value:
    """Something computed from ``values``. If it ``shows`` them, it is as volatile as they are."""
    values = list(values)
    volatile = next((value.volatile for value in values if shows and value.volatile), "")
    return Value(name, volatile=volatile, marks=frozenset().union(*(v.marks for v in values)))


def either(values: Sequence[Value]) -> Value:
    """What holds whichever it is. Nothing can be done to ``None``, so that does not count."""
    if all(value == values[0] for value in values):
        return values[0] if values else UNKNOWN
    kinds = {(value.name, value.code) for value in values if value.const is not None}
    name, code = kinds.pop() if len(kinds) == 1 else ("", None)
    return replace(derived(values, name), code=code)


def top_module(name: str) -> Value:
    """Found without importing it."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return UNKNOWN
    if spec is not None:
        folders = list(spec.submodule_search_locations or ())
        place = folders[0] if folders else spec.origin if spec.has_location else None
        if place and is_project(place):
            return Value(code=Module(place.removesuffix(".py")))
    return Value(name)
