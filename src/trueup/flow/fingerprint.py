"""Digests of live objects: a function with the code, globals and closures that it can reach.

Source files are not enough, since a file can be edited after its import, a notebook has none,
and a constant can come from the environment.
"""

from __future__ import annotations

import functools
import logging
import re
import sys
import types
import typing
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from hashlib import sha256
from typing import Any

from pydantic import BaseModel

from trueup.flow import bytecode
from trueup.flow.sources import is_module, is_project, project_file

MAX_OBJECTS = 2_000_000

_HEAP_TYPE = 1 << 9  # the flag of a class that was made while the program ran
_SCALARS = (types.NoneType, bool, int, float, complex, str, bytes, range, types.EllipsisType)
_SHOWN_WHOLE = ("datetime", "decimal", "fractions", "pathlib", "uuid", "zoneinfo")  # by repr
_BY_NAME = ("typing", "typing_extensions", "pydantic_core._pydantic_core", "dataclasses")
_BY_STATE = ("pydantic", "annotated_types", "string", "types", "argparse")
_WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}
_DESCRIPTORS = ("member_descriptor", "getset_descriptor", "method_descriptor", "_tuplegetter")
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "getmembers"}


class Opaque(Exception):
    """Something whose content cannot be told."""


def fingerprint(thing: object) -> str:
    """Changes when the thing, or any code or data that it reaches, does. Raises ``Opaque``."""
    return _Walk(with_data=True).digest(thing)


def code_fingerprint(function: object) -> str:
    """The same, but of the code alone, which does not change as a program runs."""
    return _Walk(with_data=False).digest(function)


def reached(functions: Iterable[object]) -> list[Any]:
    """The functions and classes that some functions refer to, directly or not."""
    walk = _Walk(with_data=False)
    for function in functions:
        walk.digest(function)
    return [thing for _, thing in walk.seen.values()]


class _Walk:
    def __init__(self, with_data: bool) -> None:
        self.with_data = with_data
        self.hash = sha256()
        self.seen: dict[int, tuple[int, object]] = {}  # holding each keeps its id its own
        self.open: set[int] = set()
        self.left = MAX_OBJECTS
        self.name = ""
        self.modules: dict[types.ModuleType, set[str]] = {}  # and the attributes followed so far
        self.names: set[str] = set()

    def digest(self, thing: object) -> str:
        try:
            self.add(thing)
            while self.with_data and self.attributes():
                pass
        except RecursionError:
            if self.with_data:
                raise Opaque(f"{self.name} is nested too deeply") from None
            return ""
        except (AttributeError, TypeError) as error:  # a proxy, which is not what it passes for
            raise Opaque(f"{self.name} holds an object that raised {error!r}") from error
        return self.hash.hexdigest()

    def attributes(self) -> bool:
        """A module can be handed on, so what any function names in it counts. True if any did."""
        everything = bool(_ANY_ATTRIBUTE & self.names)
        wanted = [
            (name, value, followed)
            for module, followed in self.modules.items()
            for name, value in sorted(vars(module).items())
            if name not in followed and (name in self.names or (everything and name[:2] != "__"))
        ]
        for name, value, followed in wanted:
            followed.add(name)
            self.note(name)
            self.variable(name, value, [])
        return bool(wanted)

    def note(self, *facts: object) -> None:
        self.hash.update(ascii(facts).encode())

    def add(self, thing: Any) -> None:
        self.left -= 1
        if self.left < 0:
            raise Opaque(f"{self.name} is too large")
        kind = type(thing)
        if kind in _SCALARS:
            if self.with_data:
                self.note(hex(thing) if kind is int else thing, kind is int)
        elif kind is types.FunctionType or issubclass(kind, type):
            if id(thing) in self.seen:
                return self.note("again", self.seen[id(thing)][0])
            self.seen[id(thing)] = len(self.seen), thing
            (self.function if kind is types.FunctionType else self.cls)(thing)
        elif kind in _WRAPPERS:
            self.all(getattr(thing, name) for name in _WRAPPERS[kind])
        elif self.with_data and id(thing) in self.open:
            self.note("cycle")
        elif self.with_data:
            self.open.add(id(thing))
            self.data(thing)
            self.open.discard(id(thing))
        return None

    def all(self, things: Any) -> None:
        for thing in list(things):
            self.add(thing)
        if self.with_data:
            self.note("end")

    def function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if not is_project(code.co_filename):  # its package's version stands for its code
            self.note(function.__module__, function.__qualname__)
            names: list[str] = []
            if self.with_data and function.__name__ in bytecode.ENVIRONMENT_READERS:
                self.note(bytecode.environment())
        else:
            self.note(*bytecode.instructions(code))
            self.names.update(names := bytecode.names(code))
            self.all([function.__defaults__, function.__kwdefaults__, vars(function)])
            if self.with_data:
                if lookup := bytecode.blind_lookup(code):
                    raise Opaque(f"{function.__name__} reaches something through {lookup}()")
                self.note(*bytecode.surroundings(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self.variable(name, value, names)
        package = function.__globals__.get("__package__")
        for name in names:
            if name in function.__globals__:
                self.variable(name, function.__globals__[name], names)
            elif self.with_data:  # the body may import it
                for module in map(sys.modules.get, (name, f"{package}.{name}")):
                    if project_file(module):
                        self.variable(name, module, names)

    def variable(self, name: str, value: object, names: list[str], depth: int = 0) -> None:
        """Of the project's modules, only the attributes in ``names`` count."""
        if name == "__name__":
            return
        self.name = repr(name)
        if not is_module(value):
            self.add(value)
        elif project_file(value) or not hasattr(value, "__file__"):
            if value.__name__ not in sys.stdlib_module_names and depth < 4:
                followed = self.modules.setdefault(value, set())
                for inner in (inner for inner in names if inner in vars(value)):
                    followed.add(inner)
                    self.variable(inner, vars(value)[inner], names, depth + 1)
        else:
            self.note(value.__name__)

    def cls(self, cls: type) -> None:
        module = sys.modules.get(cls.__module__)
        foreign = module and cls.__module__ != "__main__" and not project_file(module)
        if foreign and (vars(module).get(cls.__name__) is cls or not cls.__flags__ & _HEAP_TYPE):
            if self.with_data and cls.__name__ in bytecode.ENVIRONMENT_READERS:
                self.note(bytecode.environment())
            return self.note(cls.__module__, cls.__qualname__)
        self.note(cls.__qualname__)
        self.all([type(cls), *cls.__bases__])
        for name, value in list(vars(cls).items()):
            if isinstance(value, types.FunctionType) and name.startswith("__"):
                if not value.__code__.co_filename.startswith("<string"):  # not generated
                    self.add(value)
            elif type(value) in _WRAPPERS or not _is_bookkeeping(cls, name):
                self.name = f"{cls.__name__}.{name}"
                self.add(value)
        self.all([cls.__doc__, vars(cls).get("__annotations__")])
        if issubclass(cls, BaseModel) and self.with_data:
            for name, field in cls.model_fields.items():
                self.all([name, *field.__repr_args__()])
            self.all((p.default, p.default_factory) for p in cls.__private_attributes__.values())
        if is_dataclass(cls) and self.with_data:
            self.all((field.default, field.default_factory) for field in fields(cls))
        return None

    def data(self, thing: Any) -> None:
        kind = type(thing)
        home = kind.__module__.partition(".")[0]
        name = self.name
        self.add(kind)
        self.name = name
        if isinstance(thing, Enum):
            self.all([thing.name, thing.value])
        elif isinstance(thing, dict | types.MappingProxyType):
            factory = thing.default_factory if isinstance(thing, defaultdict) else None
            self.all([factory, *thing.items(), getattr(thing, "__dict__", None)])
        elif isinstance(thing, list | tuple):
            self.all([*thing, getattr(thing, "__dict__", None)])
        elif isinstance(thing, set | frozenset):
            self.note(sorted(map(fingerprint, thing)))
        elif typing.get_origin(thing) is not None:
            self.all([typing.get_origin(thing), *typing.get_args(thing)])
        elif isinstance(thing, types.BuiltinFunctionType):
            self.all([thing.__qualname__, thing.__self__])
        elif is_module(thing) and not project_file(thing):
            self.note(thing.__name__)
        elif isinstance(thing, re.Pattern):
            self.all([thing.pattern, int(thing.flags)])
        elif thing is MISSING:
            pass
        elif home in _SHOWN_WHOLE or (kind.__module__ in _BY_NAME and " at 0x" not in repr(thing)):
            self.note(repr(thing))
        elif isinstance(thing, logging.Logger) or kind.__name__ in _DESCRIPTORS:
            pass
        elif isinstance(thing, BaseModel):
            self.all([vars(thing), thing.__pydantic_extra__, thing.__pydantic_private__])
        elif is_dataclass(thing) or home in _BY_STATE or _is_plain(kind):
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            self.all([getattr(thing, name, None) for name in ("__dict__", *slots)])
        else:
            raise Opaque(f"{self.name or 'it'} holds a {kind.__module__}.{kind.__qualname__}")


def _is_plain(kind: type) -> bool:
    """Whether a class is the project's own through and through, so its attributes are all."""
    bases = (base for base in kind.__mro__ if base.__module__ not in ("abc", "typing"))
    homes = [base.__module__ for base in bases if base is not object]
    return all(
        home == "__main__" or home not in sys.modules or project_file(sys.modules[home])
        for home in homes
    )


def _is_bookkeeping(cls: type, name: str) -> bool:
    if name.startswith(("__", "_abc_")):
        return True
    return issubclass(cls, Enum) and name[0] == name[-1] == "_" and name != "_member_map_"
