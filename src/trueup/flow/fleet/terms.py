"""What a worker must have in common with the driver, before it is given any work."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

from trueup import credentials
from trueup.calls import modes
from trueup.calls.caller import LLMCaller
from trueup.errors import StoreError
from trueup.flow import bytecode, sources
from trueup.flow.dag import Dag
from trueup.flow.fingerprint import code_fingerprint, reached
from trueup.flow.fleet.crew import FleetError
from trueup.flow.fleet.parcels import Packer, is_imported_module
from trueup.flow.state import State
from trueup.settings import project_root, state_folder
from trueup.store.files import FileStore
from trueup.store.protocol import Store
from trueup.transports.providers import PROVIDERS, own_url

Twin: TypeAlias = tuple[str, str, LLMCaller]  # a module, a name in it, and the driver's caller

CLOCK_SLACK = 2.0  # the system gives a process's start only to about a second

_first_seen: dict[str, tuple[object, str | None]] = {}  # by module: its spec, and its source then


@cache
def versions() -> str:
    """Functions travel as bytecode, and models with their compiled schemas."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"trueup {version('trueup')}, pydantic {version('pydantic')} and Python {python}"


def folder_of(root: Path) -> FileStore:
    return FileStore(state_folder(project_root(root)), private=True)


class Marks:
    """A mark in each store, for workers to look for. It also tells a store from a copy of it."""

    def __init__(self, trip: str) -> None:
        self.name = f".scratch/{trip}"
        self._left: dict[object, Store] = {}

    def leave(self, store: Store) -> bool:
        """``False`` if the store is read-only."""
        place = store.path if isinstance(store, FileStore) else id(store)
        if place not in self._left:
            try:
                store.swap(self.name, None, b"\n")
            except (OSError, StoreError):
                store.get(self.name)  # raises if it is more than that
                return False
            self._left[place] = store
        return True

    def clear(self) -> None:
        for store in self._left.values():
            with suppress(OSError, StoreError):
                store.swap(self.name, b"\n", None)


@dataclass
class Terms:
    """Those of one parcel. ``twins`` are the callers that its code finds in imported modules.

    ``moved`` are the providers whose address the driver's environment sets, each with whether an
    alias names it.
    """

    mark: str
    stores: list[Store]
    fingerprints: list[tuple[Any, str]]
    twins: list[Twin]
    moved: dict[str, bool]

    @classmethod
    def of(cls, packer: Packer, twins: list[Twin], marks: Marks, spare: Store | None) -> Terms:
        stores = [store for store in packer.stores if store is not spare]
        for owner in (thing for thing in packer.met if isinstance(thing, LLMCaller | State)):
            store = spare if owner.store is None else owner.store
            stores += [] if store is None or store in stores else [store]
        stores += [folder_of(dag.root) for dag in packer.met if isinstance(dag, Dag)]
        # pytest rewrites the asserts of a module that it loads, and no worker does.
        imported = (each for each in packer.imported if "@pytest_ar" not in each.__globals__)
        fingerprints = [(function, code_fingerprint(function)) for function in imported]
        moved = {
            name: name in packer.providers
            for name, provider in PROVIDERS.items()
            if provider.url and provider.needs_key and own_url(provider) != provider.url
        }
        return cls(marks.name, list(filter(marks.leave, stores)), fingerprints, twins, moved)

    def check(self) -> None:
        for store in self.stores:
            try:
                is_shared = store.get(self.mark) is not None
            except (OSError, StoreError) as error:
                raise FleetError(
                    f"it cannot open the store {store}: {credentials.scrub(str(error))} No "
                    "password is sent to a worker: it needs its own, as in PGPASSWORD"
                ) from None
            if not is_shared:
                raise FleetError(
                    f"it does not share the store {store} with the driver, so calls would be paid "
                    "for twice and effects repeated. Use one that all reach, such as "
                    'store="postgresql://..."'
                )
        for function, fingerprint in self.fingerprints:
            if code_fingerprint(function) != fingerprint:
                raise _other_code(function.__module__)
        for name, is_named in self.moved.items():
            provider = PROVIDERS[name]
            can_ask = is_named or any(map(os.environ.get, provider.key_variables))
            if can_ask and not os.environ.get(provider.url_variable, "").strip():
                raise FleetError(
                    f"it has no {provider.url_variable}, and the driver has, so its prompts would "
                    f"go to {provider.url}. Set that variable on both, or on neither"
                )


@dataclass
class Surroundings:
    """The driver's, which go with the first parcel. ``modules`` has each one's source digest."""

    mode: modes.Mode
    no_live: bool
    cwd: str
    folder: Store
    modules: dict[str, str | None]

    @classmethod
    def here(cls, root: Path, marks: Marks) -> Surroundings:
        marks.leave(folder := folder_of(root))
        modules = {name: _source(module) for name, module in _imported_modules()}
        return cls(modes.ambient(), modes.live_is_forbidden(), os.getcwd(), folder, modules)

    def check_mode(self) -> None:
        """Under replay no effect runs, so such a worker would drop its share of them."""
        if self.mode != "replay" and modes.ambient() == "replay":
            raise FleetError(f"it has {modes.MODE_VARIABLE}=replay, and the driver has not")
        if modes.forbidden_here() and not (self.no_live or self.mode == "replay"):
            raise FleetError(f"it has {modes.NO_LIVE_VARIABLE} set, and the driver has not")

    def check_code(self) -> None:
        for name, (_, source) in _first_seen.copy().items():
            if name in sys.modules and self.modules.get(name, source) != source:
                raise _other_code(name)


def note_code(before: Collection[str], uploads: str) -> None:
    """Remember the source of newly loaded modules. Those ``before`` may have been loaded long ago.

    Dask loads a module again when it is uploaded, so those under ``uploads`` are never stale.
    """
    for name, module in _imported_modules():
        if name not in _first_seen or _first_seen[name][0] is not module.__spec__:
            file = sources.project_file(module) or ""
            is_stale = name in before and not file.startswith(uploads) and _changed_since(file)
            _first_seen[name] = module.__spec__, "unknown" if is_stale else _source(module)


def module_callers(code: Iterable[Any]) -> list[Twin]:
    """A worker makes its own copy of these on import, with a limit and a budget of its own."""
    found = {}
    for function in reached(code):
        if isinstance(function, FunctionType) and sources.is_project(function.__code__.co_filename):
            names, known = bytecode.names(function.__code__), function.__globals__
            near = [sys.modules.get(function.__module__), *map(known.get, names)]
            for module in filter(sources.is_module, [*near, *map(sys.modules.get, names)]):
                for name in names if is_imported_module(module) else ():
                    if isinstance(caller := vars(module).get(name), LLMCaller):
                        found[module.__name__, name] = caller
    return [(*place, caller) for place, caller in found.items()]


def _imported_modules() -> Iterator[tuple[str, ModuleType]]:
    modules = sys.modules.copy().items()
    return ((name, module) for name, module in modules if is_imported_module(module))


def _source(module: ModuleType) -> str | None:
    (digest,) = sources.digests([sources.project_file(module) or ""], Path.cwd()).values()
    return digest


def _changed_since(file: str) -> bool:
    """Since this process began."""
    import psutil

    with suppress(OSError):
        return bool(os.stat(file).st_mtime > psutil.Process().create_time() + CLOCK_SLACK)
    return True


def _other_code(module: str) -> FleetError:
    return FleetError(
        f"its module {module} is not the code that the driver has. Give both the same files, and "
        "restart whichever loaded the module before it changed"
    )
