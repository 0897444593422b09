"""What travels. A parcel goes to each worker once, and all that follows only refers to it.

Dask sees nothing but these bytes, so no other pickler gets at a caller or a key.
"""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from operator import getitem
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from pydantic import BaseModel

from trueup.calls.caller import LLMCaller
from trueup.calls.copies import OnePerProcess
from trueup.calls.meter import Meter
from trueup.calls.visit import current_visit
from trueup.extras import require
from trueup.flow import sources, values
from trueup.flow.dag import Dag
from trueup.flow.fleet import remakes
from trueup.flow.fleet.secrets import Secrets, from_environment
from trueup.flow.job import Outcome, Task
from trueup.flow.state import Folder, State
from trueup.transports.settings import Settings
from trueup.usage import Line, Usage

cloudpickle = require("dask", "cloudpickle")

Place: TypeAlias = tuple[int, int]  # a parcel's number, and an index into its things

_KEPT = (LLMCaller, Meter, OnePerProcess, Dag, State)
_PLAIN = {Task, Outcome, values.Tag, Line}  # there are several for each item


class Relay(Meter):
    """A worker's stand-in for one of the driver's meters. What it hears goes back with a batch."""

    def __init__(self) -> None:
        super().__init__()
        self.strays: list[Usage] = []

    def add(self, usage: Usage) -> None:
        super().add(usage)
        if (visit := current_visit.get()) is None:
            self.strays.append(usage)
        else:
            visit.usage.append((self, usage))


class Packer(cloudpickle.Pickler):  # type: ignore[misc,name-defined]
    """Writes a reference for each thing in ``places``, and notes the like of them in ``met``."""

    def __init__(self, places: dict[int, Place], secrets: Secrets | None = None) -> None:
        self.file = io.BytesIO()
        self.places, self.secrets = places, secrets
        self.met: list[Any] = []
        self.code: list[Any] = []  # functions and classes
        self.imported: list[FunctionType] = []  # the project's functions that go by name
        self.providers: set[str] = set()  # those of its aliases that the environment can move
        super().__init__(self.file)

    @property
    def stores(self) -> list[Any]:
        return [thing for thing in self.met if _is_store(type(thing))]

    def packed(self, *things: object) -> bytes:
        """Add to the bytes so far, with which these may share objects."""
        for thing in things:
            self.dump(thing)
        return self.file.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        if (place := self.places.get(id(thing))) is not None:
            return _at, place
        if (kind := type(thing)) in _PLAIN:
            return NotImplemented
        if isinstance(thing, type):
            return self._class(thing)
        if kind is FunctionType:
            return self._function(thing)
        if kind is CodeType:
            return _named, (*cloudpickle.Pickler.dispatch_table[CodeType](thing), thing.co_filename)
        if kind in remakes.NAMED and _is_unimportable(thing):
            return remakes.from_parts(thing)
        if kind in remakes.COMPILED:
            return remakes.from_own_schema(thing)
        if kind is Settings and not thing.base_url:
            self.providers |= {model.partition("/")[0] for model in thing.aliases.values()}
        if thing is os.environ:
            return _environ, ()
        if _stays_one(kind):
            self.met.append(thing)
        if isinstance(thing, Meter):
            return Relay, ()
        if self.secrets is not None and (state := self.secrets.stripped(thing)) is not None:
            return object.__new__, (kind,), state
        return super().reducer_override(thing)

    def _function(self, function: FunctionType) -> Any:
        reduced = super().reducer_override(function)
        if reduced is NotImplemented and sources.is_project(function.__code__.co_filename):
            self.imported.append(function)
        self.code.append(function)
        return reduced

    def _class(self, cls: type) -> Any:
        generic = vars(cls).get("__pydantic_generic_metadata__") or {}
        # Such as Box[Item], which each side makes for itself once it has Box.
        if (origin := generic.get("origin")) and (id(origin) in self.places or not self.secrets):
            return getitem, (origin, generic["args"])
        reduced = super().reducer_override(cls)
        self.code.append(cls)
        if reduced is NotImplemented or len(reduced) < 6:  # it goes by its name
            return reduced
        self.met.append(cls)
        make, arguments, state, *rest, restore = reduced
        if self.secrets:
            # Without its id each trip gets a new class, of which a worker has cached nothing.
            arguments = *arguments[:-2], None, arguments[-1]
        if issubclass(cls, BaseModel) and cls.__pydantic_complete__:
            # All the locals of the function that defined it, which it no longer needs.
            state[0].pop("__pydantic_parent_namespace__", None)
        named = restore, state, cls.__qualname__, values.home_of(cls)
        return make, arguments, named, *rest, _restore_class


class CodePacker(Packer):
    """Replaces a credential, within any text, by the name of its variable."""

    secrets: Secrets

    def persistent_id(self, thing: object) -> list[str] | None:
        return self.secrets.pieces(thing) if type(thing) is str else None


class Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, parcel: Callable[[int], list[Any]]) -> None:
        super().__init__(io.BytesIO(data))
        self._parcel = parcel

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _at.__name__):
            return lambda number, index: self._parcel(number)[index]
        return super().find_class(module, name)

    def persistent_load(self, pieces: list[str]) -> str:
        return from_environment(*pieces)


def is_imported_module(module: ModuleType) -> bool:
    """Whether it is the project's, and its contents go by name, for a worker to import."""
    return bool(sources.project_file(module)) and not _goes_whole(module.__name__)


def _goes_whole(module: str) -> bool:
    whole = "__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value()
    return any(f"{module}.".startswith(f"{name}.") for name in whole)


def _is_unimportable(thing: Any) -> bool:
    return _goes_whole(thing.__module__) or "<" in getattr(thing, "__qualname__", "")


def _is_store(kind: type) -> bool:
    return _has(kind, "get", "swap", "names") and kind is not Folder


def _stays_one(kind: type) -> bool:
    """Whether a worker must have one of it, or check it: a transport, a store, a Dag, and so on."""
    return issubclass(kind, _KEPT) or _has(kind, "send", "resolve") or _is_store(kind)


def _has(kind: type, *methods: str) -> bool:
    return all(hasattr(kind, method) for method in methods)


def _at(number: int, index: int) -> object:
    raise pickle.UnpicklingError("Only an Unpacker can follow a reference to a parcel.")


def _environ() -> object:
    return os.environ


def _named(make: Callable[..., CodeType], arguments: tuple[Any, ...], file: str) -> CodeType:
    """cloudpickle drops the file's name, by which a failure says where it was."""
    return make(*arguments).replace(co_filename=file)


def _restore_class(cls: type, named: tuple[Any, ...]) -> None:
    """Under the names that it has on the driver, by which stored results find their class."""
    restore, state, cls.__qualname__, values.HOMES[cls] = named
    restore(cls, state)
