"""The side of a Dask worker. It keeps each trip's parcels, and with them their connections."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from trueup import credentials
from trueup.calls.caller import LLMCaller
from trueup.calls.modes import Mode
from trueup.calls.visit import Visit, visiting, visits
from trueup.extras import require
from trueup.flow.fleet.crew import FleetError
from trueup.flow.fleet.parcels import Packer, Place, Relay, Unpacker
from trueup.flow.fleet.terms import Surroundings, note_code, versions
from trueup.flow.threads import SharedLoop
from trueup.flow.values import HOMES
from trueup.runtime import after_fork
from trueup.usage import NO_USAGE, Usage

FORGET_AFTER = 600.0  # idle seconds, for a trip whose driver was killed
FETCH_SECONDS = 60.0
PARTS = 5  # of a parcel: two that only define objects, its things, its terms and the surroundings


class Reply(NamedTuple):
    outcomes: list[Any]
    usage: list[tuple[Any, Usage]]  # by meter
    has_strays: bool


class Trip:
    """A ``calls.visit.Trip``. The driver has one too, which serves workers in its own process."""

    mode: Mode = "auto"
    no_live = False
    has_folder = True
    cwd = worker = ""

    def __init__(self, name: str, *, is_the_drivers: bool = False) -> None:
        self.is_the_drivers = is_the_drivers
        self.name, self.used, self.is_over = name, time.monotonic(), False
        self.parcels: dict[int, list[Any]] = {}
        self.places: dict[int, Place] = {}
        self.relays: list[Relay] = []
        self.surroundings: Surroundings | None = None
        self._twins: dict[int, LLMCaller] = {}
        self._modules = 0
        self._lock = threading.RLock()

    def keep(self, number: int, things: list[Any]) -> None:
        self.places |= {id(thing): (number, index) for index, thing in enumerate(things)}
        self.relays += [thing for thing in things if isinstance(thing, Relay)]
        self.parcels[number] = things

    def adopt(self, surroundings: Surroundings) -> None:
        self.mode, self.no_live = surroundings.mode, surroundings.no_live
        self.cwd = surroundings.cwd

    def twin(self, caller: LLMCaller) -> LLMCaller:
        return self._twins.get(id(caller), caller)

    def is_foreign(self, model: type) -> bool:
        generic = vars(model).get("__pydantic_generic_metadata__") or {}
        parts = (
            part for part in (*model.__mro__, *generic.get("args", ())) if isinstance(part, type)
        )
        return any(part in HOMES and id(part) not in self.places for part in parts)

    def parcel(self, worker: Any, number: int) -> list[Any]:
        if number not in self.parcels:
            with self._lock:
                if number not in self.parcels:
                    self._open(worker, number)
        return self.parcels[number]

    def check_new_code(self, worker: Any) -> None:
        """A body can import more."""
        if self.surroundings is not None and self._modules != (loaded := len(sys.modules)):
            note_code((), worker.local_directory)
            self.surroundings.check_code()
            self._modules = loaded

    def is_forgotten(self) -> bool:
        is_idle = time.monotonic() - self.used > FORGET_AFTER and not self.is_the_drivers
        return is_idle and all(visit.trip is not self for visit in visits[:])

    def end(self) -> None:
        self.is_over = True
        if not self.is_the_drivers:
            for thing in self.parcels.get(0, ()):
                if isinstance(loop := getattr(thing, "loop", None), SharedLoop):
                    loop.close()

    def _open(self, worker: Any, number: int) -> None:
        asked = worker.scheduler.get_metadata(keys=[self.name, str(number)], default=None)
        data = asyncio.run_coroutine_threadsafe(asked, worker.loop.asyncio_loop)
        if (found := data.result(FETCH_SECONDS)) is None:
            raise FleetError("the scheduler has lost the code to run, as by a restart. Try again")
        note_code(sys.modules, worker.local_directory)
        unpacker = Unpacker(found, partial(self.parcel, worker))
        try:
            *_, things, terms, surroundings = (unpacker.load() for _ in range(PARTS))
            for module, name, caller in terms.twins:
                self._twins[id(getattr(import_module(module), name, None))] = caller
        finally:
            note_code((), worker.local_directory)
        if surroundings is not None:
            surroundings.check_mode()
            self.adopt(surroundings)
            self.surroundings, self.worker = surroundings, worker.address
            self.has_folder = _sees(surroundings.folder, terms.mark)
        assert self.surroundings is not None
        self.surroundings.check_code()
        terms.check()
        self.keep(number, things)


class _Task(Visit):
    """Dask cannot stop a thread, but it marks the task of a client that cancelled it or died."""

    trip: Trip
    worker: Any
    key: str
    was_over = False

    @property
    def is_over(self) -> bool:
        state = getattr(self.worker.state.tasks.get(self.key), "state", None)
        is_leaving = self.worker.status.name in ("closing", "closed", "failed")
        if self.trip.is_over or is_leaving or state not in ("executing", "long-running"):
            self.was_over = True
        return self.was_over


TRIPS: dict[str, Trip] = {}
after_fork(TRIPS.clear)


async def greet(name: str, expected: str, dask_worker: Any) -> None:
    """Raises ``FleetError`` if this worker is unfit. It takes none of the worker's task threads."""
    await asyncio.to_thread(_joined, dask_worker, name, expected)


def farewell(name: str) -> None:
    if trip := TRIPS.pop(name, None):
        trip.end()


def serve(name: str, expected: str, batch: bytes) -> bytes:
    """Run a batch, and give its packed ``Reply``."""
    worker = require("dask").get_worker()
    trip = _joined(worker, name, expected)
    with _refusing(worker):
        unpacker = Unpacker(batch, partial(trip.parcel, worker))
        work, common, items, payers, seconds = unpacker.load()
    visit = _Task(trip, items, payers, seconds)
    visit.worker, visit.key = worker, worker.get_current_task()
    with visiting(visit):
        outcomes = work(common, items)
    with _refusing(worker):
        trip.check_new_code(worker)
    trip.used = time.monotonic()
    if visit.was_over:  # Dask may yet want the task again, and these were cut short
        return Packer({}).packed(Reply([], [], False))
    strays = [(relay, relay.strays.pop()) for relay in trip.relays for _ in relay.strays[:]]
    usage: dict[Any, list[Usage]] = defaultdict(list)
    for meter, part in (*visit.usage, *strays):
        usage[meter].append(part)
    totals = [(meter, sum(parts, NO_USAGE)) for meter, parts in usage.items()]
    return Packer(trip.places).packed(Reply(outcomes, totals, bool(strays)))


def _joined(worker: Any, name: str, expected: str) -> Trip:
    with _refusing(worker):
        if versions() != expected:
            raise FleetError(f"it has {versions()}, and the driver {expected}. Install the same")
        if name not in TRIPS:
            for other, trip in TRIPS.copy().items():
                if trip.is_forgotten():
                    farewell(other)
        trip = TRIPS.get(name) or TRIPS.setdefault(name, Trip(name))
        trip.parcel(worker, 0)
    return trip


def _sees(folder: Any, mark: str) -> bool:
    try:
        return folder.get(mark) is not None
    except OSError:  # another user's
        return False


@contextmanager
def _refusing(worker: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # unpickling runs the user's imports
        cause = str(error)
        if not isinstance(error, FleetError):
            cause = (
                f"it cannot load the program's code: {error!r}. Install the project there, use "
                "client.upload_file, or define the functions in the script itself"
            )
        message = f"The Dask worker {worker.address} was refused: {cause}."
        try:
            raise FleetError(credentials.scrub(message)) from None
        except FleetError as refusal:
            refusal.__context__ = None  # Dask would send it along, and it may not pickle
            raise
