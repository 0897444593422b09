"""Lets async calls use an engine that blocks."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from trueup.runtime import run
from trueup.transports.engines import Address, Clock, Engine, Exchange

T = TypeVar("T")


class _Exchange(Exchange):
    """Has a daemon thread of its own: an executor would cap the calls, and hold up Ctrl-C."""

    def __init__(self, inner: Exchange, clock: Clock) -> None:
        self._inner, self._clock = inner, clock
        self._steps: SimpleQueue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None]
        self._steps = SimpleQueue()
        self._busy = False
        work = copy_context().run
        threading.Thread(target=work, args=(self._work,), name="trueup-http", daemon=True).start()

    def _work(self) -> None:
        while job := self._steps.get():
            step, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(run(step()))
                except BaseException as error:
                    future.set_exception(error)
        if self._busy:
            run(self._inner.close())

    async def _do(self, step: Callable[[], Awaitable[T]]) -> T:
        future: Future[T] = Future()
        async with asyncio.timeout(self._clock.left()):
            self._busy = True  # and stays so if this is cancelled
            self._steps.put((step, future))
            value = await asyncio.wrap_future(future)
        self._busy = False
        return value

    async def start(self) -> None:
        await self._do(self._inner.start)
        self.status, self.headers = self._inner.status, self._inner.headers

    async def read(self) -> bytes:
        return await self._do(self._inner.read)

    async def close(self) -> None:
        try:
            if self._busy:
                self._clock.restart(-1)  # so that a request that has not left yet never does
                self._inner.abort()  # the thread closes it, once it wakes
            else:
                await self._inner.close()
        finally:
            self._steps.put(None)


class ThreadedEngine:
    def __init__(self, inner: Engine) -> None:
        self._inner = inner
        self.errors = inner.errors

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Exchange(self._inner.exchange(address, body, clock), clock)

    def close(self) -> None:
        self._inner.close()
