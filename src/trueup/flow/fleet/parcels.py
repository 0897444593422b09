"""What travels. A parcel goes to each worker once, and all that follows only refers to it.

Dask sees nothing but these bytes, so no other pickler gets at a caller or a key.
"""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

from pydantic import BaseModel

from trueup.calls.caller import LLMCaller
from trueup.calls.copies import OnePerProcess
from trueup.calls.meter import Meter
from trueup.calls.visit import current_visit
from trueup.extras import require
from trueup.flow import sources, values
from trueup.flow.fleet.secrets import Secrets, from_environment
from trueup.flow.state import Folder
from trueup.usage import Usage

cloudpickle = require("dask", "cloudpickle")

Place: TypeAlias = tuple[int, int]  # a parcel's number, and an index into its things

_ENVIRON = "environ"
_KEPT = (LLMCaller, Meter, OnePerProcess)  # one of each must stay one on a worker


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
    """Writes a reference for each thing in ``places``, and notes the like of them in ``met``.

    With ``swaps``, a credential within any text is replaced by the name of its variable.
    """

    def __init__(
        self, places: dict[int, Place], secrets: Secrets | None = None, swaps: bool = False
    ) -> None:
        self.file = io.BytesIO()
        self.places, self.secrets, self.swaps = places, secrets, swaps
        self.met: list[Any] = []
        self.stores: list[Any] = []
        self.code: list[Any] = []  # functions and classes
        self.imported: list[FunctionType] = []  # the project's functions that go by name
        super().__init__(self.file)

    def packed(self, *things: object) -> bytes:
        """Add to the bytes so far, with which these may share objects."""
        for thing in things:
            self.dump(thing)
        return self.file.getvalue()

    def persistent_id(self, thing: object) -> object:
        if self.swaps and type(thing) is str and self.secrets is not None:
            return self.secrets.pieces(thing)
        return _ENVIRON if thing is os.environ else self.places.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, FunctionType):
            reduced = super().reducer_override(thing)
            if sources.is_project(thing.__code__.co_filename):
                self.imported += [thing] if reduced is NotImplemented else []
            self.code.append(thing)
            return reduced
        if is_store(thing):
            self.stores.append(thing)
            self.met.append(thing)
        elif isinstance(thing, _KEPT) or _is_service(thing):
            self.met.append(thing)
        if isinstance(thing, Meter):
            return Relay, ()
        if self.secrets is not None and (state := self.secrets.stripped(thing)) is not None:
            return object.__new__, (type(thing),), state
        return super().reducer_override(thing)

    def _class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        self.code.append(cls)
        if reduced is NotImplemented or len(reduced) < 6:  # it goes by its name
            return reduced
        self.met.append(cls)
        make, arguments, state, *rest, restore = reduced
        if issubclass(cls, BaseModel) and cls.__pydantic_complete__:
            # All the locals of the function that defined it, which it no longer needs.
            state[0].pop("__pydantic_parent_namespace__", None)
        named = restore, state, cls.__qualname__, values.home_of(cls)
        return make, arguments, named, *rest, _restore_class


class Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, find: Callable[[Place], object]) -> None:
        super().__init__(io.BytesIO(data))
        self._find = find

    def persistent_load(self, reference: Any) -> object:
        if isinstance(reference, list):
            return from_environment(*reference)
        return os.environ if reference == _ENVIRON else self._find(reference)


def is_store(thing: object) -> bool:
    is_one = all(hasattr(type(thing), method) for method in ("get", "swap", "names"))
    return is_one and not isinstance(thing, Folder)


def is_imported_module(module: ModuleType) -> bool:
    """Whether it is the project's, and its contents go by name, for a worker to import."""
    if not sources.project_file(module) or module.__name__ in ("__main__", "__mp_main__"):
        return False
    by_value = cloudpickle.list_registry_pickle_by_value()
    return not any(f"{module.__name__}.".startswith(f"{name}.") for name in by_value)


def _is_service(thing: object) -> bool:
    """A transport holds connections, and a Dag a root that workers must share."""
    kind = type(thing)
    return (hasattr(kind, "send") and hasattr(kind, "resolve")) or hasattr(kind, "agent_scan")


def _restore_class(cls: type, named: tuple[Any, ...]) -> None:
    """Under the names that it has on the driver, by which stored results find their class."""
    restore, state, cls.__qualname__, values.HOMES[cls] = named
    restore(cls, state)
