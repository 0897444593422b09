"""The driver's side of a Dask cluster. All waiting is done on the client's own event loop."""

from __future__ import annotations

import asyncio
import os
import pickle
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, suppress
from itertools import count
from queue import Empty, Queue
from typing import Any, NamedTuple, TypeVar

from trueup.calls.events import log
from trueup.errors import TrueupError
from trueup.extras import require
from trueup.flow.fleet import worker
from trueup.flow.fleet.crew import WORKERS, Cargo, ClusterLost, Crew, FleetError, Work, WorkerLost
from trueup.flow.fleet.luggage import Luggage
from trueup.flow.fleet.terms import versions
from trueup.flow.pace import FleetPace, Pace

T = TypeVar("T")
R = TypeVar("R")

POLL = 0.5
GREETING_SECONDS = 30.0  # a worker that is slower still checks itself before its first batch
FAREWELL_SECONDS = 2.0
AHEAD = 2  # batches out for each thread, so that none waits for the driver


def client_of(executor: Any) -> tuple[Any, dict[str, Any]] | None:
    """The client behind a Dask executor, and its options for tasks."""
    if isinstance(executor, require("dask").Client):
        return executor, {}
    if isinstance(executor, require("dask", "distributed.cfexecutor").ClientExecutor):
        return executor._client, executor._kwargs
    return None


class _Serving(NamedTuple):
    """Unpickling this runs a batch. So a task holds only bytes, and no scheduler needs trueup."""

    trip: str
    batch: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return worker.serve, (self.trip, versions(), self.batch)


class DaskCrew(Crew):
    is_remote = True

    def __init__(self, client: Any, options: dict[str, Any], workers: int | None) -> None:
        if client.asynchronous:
            raise FleetError("This would block the Dask client's loop. Use a synchronous Client.")
        super().__init__(None, workers)
        self._client, self._options = client, options
        self._name = f"trueup-{os.urandom(8).hex()}"
        self._luggage = Luggage(self._name)
        self._threads: dict[str, int] = {}
        self._silence, self._checked = 0.0, time.monotonic()
        dask = require("dask", "dask")
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        self._patience: float = dask.utils.parse_timedelta(timeout)
        self._numbers = count()
        self._payers: dict[int, tuple[object, str]] = {}  # of the items that have no outcome yet
        self._running: set[Future[Any]] = set()
        self._gate = _Gate()

    @property
    def capacity(self) -> int:
        return self.workers or AHEAD * sum(self._threads.values()) or WORKERS

    def pace(self) -> Pace:
        return FleetPace(self._busy_threads)

    def embark(self, cargo: Cargo) -> None:
        """Send the cargo, and have every worker check that it can do the work."""
        self._finish(self._count_threads())
        self._start(self._follow_threads())
        self._send(self._luggage.first(cargo))
        worker.TRIPS[self._name] = self._luggage.trip
        if not self._threads:
            self._say_idle()
        elif not self._options.get("resources"):  # else only some of them are meant
            self._finish(self._greet())

    def share(self, *things: object) -> None:
        self._send(self._luggage.parcel(list(things)))

    def submit(
        self, work: Work[T, R], common: object, items: list[T], lost: Callable[[T, WorkerLost], R]
    ) -> Future[list[R]]:
        for item in items:
            if id(item) not in self._payers:
                self._payers[id(item)] = item, f"{self._name[7:]}-{next(self._numbers)}"
        seconds = 2 * FleetPace.span(self._busy_threads())

        def pack(some: list[T]) -> tuple[bytes, list[type]]:
            payers = [self._payers[id(item)][1] for item in some]
            return self._luggage.batch((work, common, some, payers, seconds))

        batch, classes = pack(items)
        if classes:
            self.share(*classes)
            batch, _ = pack(items)
        return self._start(self._errand(batch, lambda item: pack([item])[0], items, lost))

    def wait(self, back: Queue[T], timeout: float | None = None) -> T:
        try:
            return back.get(timeout=min(timeout or POLL, POLL))
        except Empty:
            self._check()
            raise

    def close(self) -> None:
        """Workers begin no further call or effect once they hear of this."""
        super().close()
        worker.farewell(self._name)
        for future in self._running.copy():
            future.cancel()
        with suppress(ClusterLost):
            wait([self._start(self._leave())], FAREWELL_SECONDS)
        self._luggage.marks.clear()

    def _busy_threads(self) -> int:
        return min(self.capacity, sum(self._threads.values()))

    def _check(self) -> None:
        if self._client.status != "running":
            raise self._lost(f"its client is {self._client.status}")
        now = time.monotonic()  # a pause of this process is no silence of the scheduler
        self._silence, self._checked = self._silence + min(now - self._checked, 2 * POLL), now
        if self._silence > self._patience:
            raise self._lost(f"it has not answered for {self._patience:g} seconds")

    def _lost(self, cause: object) -> ClusterLost:
        return ClusterLost(
            f"The Dask scheduler was lost: {cause}. Finished work is kept. Connect a new client, "
            "and resume the run or call the experiment again."
        )

    def _start(self, work: Coroutine[Any, Any, R]) -> Future[R]:
        try:
            self._check()
        except ClusterLost:
            work.close()
            raise
        future = asyncio.run_coroutine_threadsafe(work, self._client.loop.asyncio_loop)
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def _finish(self, work: Coroutine[Any, Any, R]) -> R:
        future = self._start(work)
        while not wait([future], POLL).done:
            self._check()
        try:
            return future.result()
        except OSError as error:
            raise self._lost(error) from error

    def _send(self, parcel: tuple[int, bytes]) -> None:
        """The scheduler holds it. As a dependency, it would draw all tasks to one worker."""
        keys = [self._name, str(parcel[0])]
        self._finish(self._client.scheduler.set_metadata(keys=keys, value=parcel[1]))

    async def _count_threads(self) -> None:
        named = self._options.get("workers")
        everyone: dict[str, int] = await self._client.scheduler.ncores()
        if named is not None and not self._options.get("allow_other_workers"):
            names = [named] if isinstance(named, str | int) else list(named)
            facts = (await self._client.scheduler.identity(n_workers=-1))["workers"].items()
            everyone = {
                address: each["nthreads"]
                for address, each in facts
                if {address, address.partition("://")[2], each["name"], each["host"]} & {*names}
            }
        if self._threads and not everyone:
            self._say_idle()
        self._threads, self._silence = everyone, 0.0

    def _say_idle(self) -> None:
        named = self._options.get("workers")
        which = "" if named is None else f" of the executor's workers={named!r}"
        log.warning("Waiting for workers: the Dask cluster has none%s. Start one.", which)

    async def _follow_threads(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            with suppress(OSError):  # the silence tells
                await self._count_threads()

    async def _greet(self) -> None:
        asking = self._client.run(
            worker.greet, self._name, versions(), workers=list(self._threads), on_error="return"
        )
        with suppress(TimeoutError):
            for address, error in (await asyncio.wait_for(asking, GREETING_SECONDS)).items():
                if isinstance(error, FleetError | ImportError | AttributeError):  # else it has died
                    raise _refusal(error, f"The Dask worker {address}")

    async def _leave(self) -> None:
        with suppress(OSError):
            await self._client.scheduler.set_metadata(keys=[self._name], value=None)
            await self._client.run(worker.farewell, self._name, on_error="ignore")

    async def _errand(
        self,
        batch: bytes,
        pack: Callable[[T], bytes],
        items: list[T],
        lost: Callable[[T, WorkerLost], R],
    ) -> list[R]:
        async with self._gate.together():
            outcomes = await self._task(batch)
        if isinstance(outcomes, WorkerLost):
            # Dask blames all that a dying worker held. Only an item that is run alone is proven.
            outcomes = []
            async with self._gate.alone():
                while len(outcomes) < len(items):
                    found = await self._task(pack(item := items[len(outcomes)]))
                    outcomes += [lost(item, found)] if isinstance(found, WorkerLost) else found
        for item in items[: len(outcomes)]:
            self._payers.pop(id(item), None)
        return outcomes

    async def _task(self, batch: bytes) -> list[Any] | WorkerLost:
        # With a key of its own, a task is never taken for another, whatever ``pure`` says.
        key = f"{self._name}-{os.urandom(8).hex()}"
        payload = pickle.dumps(_Serving(self._name, batch))
        try:
            task = self._client.submit(pickle.loads, payload, key=key, **self._options)
            try:
                data = await task
            finally:
                task.release()
        except require("dask").KilledWorker as error:
            return WorkerLost(
                f"{error.allowed_failures + 1} Dask workers in a row died while they ran only "
                f"this, the last at {error.last_worker.address}. Look in its log for a crash or "
                "a lack of memory, and then try again."
            )
        except (ImportError, AttributeError) as error:
            raise _refusal(error, "A Dask worker") from error
        except (Exception, asyncio.CancelledError) as error:
            own = asyncio.current_task()
            if isinstance(error, TrueupError) or (own is not None and own.cancelling()):
                raise
            if self._client.status != "running" or "Cancelled" in type(error).__name__:
                raise self._lost(error) from error
            raise FleetError(f"A Dask worker could not finish a batch: {error!r:.300}") from error
        reply = self._luggage.unpack(data)
        for meter, usage in reply.usage:
            meter.add(usage)
        self.has_strays |= reply.has_strays
        return reply.outcomes


class _Gate:
    """Batches run together, except while one has the cluster to itself."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._empty = asyncio.Event()
        self._inside = 0

    @asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        async with self._turn:
            self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
            self._empty.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._turn:
            while self._inside:
                self._empty.clear()
                await self._empty.wait()
            yield


def _refusal(error: Exception, who: str) -> FleetError:
    if isinstance(error, FleetError):
        return error
    return FleetError(f"{who} was refused: {error!r}. Install {versions()} there.")
