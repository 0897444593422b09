"""Runs calls side by side: on threads for blocking callers, and as tasks for async ones."""

from __future__ import annotations

import threading
from collections.abc import Awaitable
from contextvars import copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

from trueup.calls.call import Call
from trueup.calls.io import IO, SUSPENDING
from trueup.messages import Reply, Request
from trueup.result import Result
from trueup.runtime import run

if TYPE_CHECKING:
    import asyncio

    from trueup.transports import Transport


class Pool(Protocol):
    size: float  # how many calls it takes before one has to finish

    @property
    def has_finished(self) -> bool:
        """Whether a result is waiting to be taken."""
        ...

    def start(self, index: int, call: Call[Any]) -> None: ...

    async def finished(self) -> tuple[int, Result[Any]]:
        """Wait for any one call. Raises what the user's own code raised in it."""
        ...

    async def close(self) -> None:
        """Send nothing more, and return at once."""
        ...


class _Stopped(Exception):
    """Ends a call whose result nobody waits for."""


class _WorkerIO(IO):
    def __init__(self) -> None:
        self.stopped = threading.Event()
        self.parent = threading.get_ident()

    async def send(self, transport: Transport, request: Request) -> Reply:
        if self.stopped.is_set():
            raise _Stopped
        return transport.send(request)

    async def sleep(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise _Stopped


class Threads:
    """Daemon threads, so Ctrl-C waits for no reply. One that does come is still recorded."""

    def __init__(self, size: int) -> None:
        self.size: float = size
        self._io = _WorkerIO()
        self._jobs: SimpleQueue[tuple[int, Call[Any]] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[int, Result[Any] | BaseException]] = SimpleQueue()
        self._threads = self._busy = 0

    @property
    def has_finished(self) -> bool:
        return not self._done.empty()

    def start(self, index: int, call: Call[Any]) -> None:
        self._busy += 1
        self._jobs.put((index, call))
        if self._busy > self._threads:
            self._threads += 1
            threading.Thread(target=copy_context().run, args=(self._serve,), daemon=True).start()

    async def finished(self) -> tuple[int, Result[Any]]:
        index, outcome = self._done.get()
        self._busy -= 1
        if isinstance(outcome, BaseException):
            raise outcome
        return index, outcome

    async def close(self) -> None:
        self._io.stopped.set()
        for _ in range(self._threads):
            self._jobs.put(None)

    def _serve(self) -> None:
        for index, call in iter(self._jobs.get, None):
            try:
                self._done.put((index, run(call.finish(self._io))))
            except BaseException as error:
                self._done.put((index, error))


class Tasks:
    def __init__(self, size: int) -> None:
        import asyncio

        self.size: float = size
        self._running: dict[asyncio.Future[Result[Any]], int] = {}
        self._done: asyncio.Queue[asyncio.Future[Result[Any]]] = asyncio.Queue()

    @property
    def has_finished(self) -> bool:
        return not self._done.empty()

    def start(self, index: int, call: Call[Any]) -> None:
        self.watch(index, call.finish(SUSPENDING))

    def watch(self, index: int, work: Awaitable[Any]) -> None:
        """Have ``finished`` report any awaitable, as it does a call."""
        import asyncio

        task = asyncio.ensure_future(work)
        task.add_done_callback(self._done.put_nowait)
        self._running[task] = index

    async def finished(self) -> tuple[int, Result[Any]]:
        task = await self._done.get()
        return self._running.pop(task), task.result()

    async def close(self) -> None:
        import asyncio

        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
