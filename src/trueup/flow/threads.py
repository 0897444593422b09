"""The default executor, and the event loop that a run's async nodes share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from trueup.calls.io import fulfil, promise

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class DaemonThreads(Executor):
    """Unlike ``ThreadPoolExecutor``, it does not make Ctrl-C wait for a reply."""

    def __init__(self, size: int) -> None:
        self._size, self._threads = size, 0
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = promise()
        self._jobs.put(partial(fulfil, future, partial(work, *arguments, **options)))
        if self._threads < self._size and not self._idle.acquire(blocking=False):
            self._threads += 1
            threading.Thread(target=copy_context().run, args=(self._serve,), daemon=True).start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _serve(self) -> None:
        for job in iter(self._jobs.get, None):
            job()
            if self._threads < self._size:
                self._idle.release()


class SharedLoop:
    """Starts on first use. One loop lets async nodes share clients, locks and connections."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedLoop, ()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        import asyncio

        with self._lock:
            if self._started is None:
                self._started = promise()
                main = self._serve(self._started)
                threading.Thread(target=asyncio.run, args=(main,), daemon=True).start()
            loop, _ = self._started.result()
        return asyncio.run_coroutine_threadsafe(_without_exit(work), loop).result()

    def close(self) -> None:
        """Cancel what is still running."""
        with self._lock:
            if self._started is not None:
                loop, closing = self._started.result()
                loop.call_soon_threadsafe(closing.set)
                self._started = None

    async def _serve(self, started: Future[Any]) -> None:
        import asyncio

        closing = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), closing))
        await closing.wait()


async def _without_exit(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:  # these would end the loop for every node
        raise RuntimeError(f"An async node raised {error!r}") from error
