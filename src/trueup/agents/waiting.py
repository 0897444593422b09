"""I/O that gives up when a step is stopped, and the conversation with a user's own invoker."""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from trueup.agents.control import TICK, AgentEvent, Control
from trueup.agents.protocol import AgentRequest, AgentResponse, Invoker
from trueup.calls.io import IO, fulfil, promise
from trueup.errors import ConfigError
from trueup.messages import Reply, Request

if TYPE_CHECKING:
    from trueup.transports import Transport

T = TypeVar("T")

WIND_DOWN = 5.0  # for an invoker in another thread to notice the stop
RETURN_GRACE = 1.0  # for an async one to return its cost and transcript, before it is cancelled


class Stoppable(IO):
    """The same I/O, but each wait raises the step's error once that is stopped."""

    def __init__(self, io: IO, control: Control) -> None:
        self.io: IO = io.io if isinstance(io, Stoppable) else io
        self.control = control

    def scheduler(self) -> object:
        return self.io.scheduler()

    async def send(self, transport: Transport, request: Request) -> Reply:
        if self.scheduler() is not None:
            return await self.within(self.io.send(transport, request))
        if getattr(transport, "offline", False):
            return transport.send(request)
        # A blocked socket cannot be woken, so it is left to its own timeout.
        request = request._replace(timeout=min(request.timeout, self.control.seconds_left + 1))
        return await self.wait(in_thread(transport.send, request))

    async def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._check()
            await self.io.sleep(min(left, TICK))

    async def wait(self, future: futures.Future[T]) -> T:
        if self.scheduler() is not None:
            return await self.within(self.io.wait(future))
        while not futures.wait([future], TICK).done:
            self._check()
        return future.result()

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self.io.offload(work, *arguments)

    async def within(self, work: Awaitable[T], grace: float = 0) -> T:
        """Await it, and cancel it ``grace`` seconds after a stop."""
        if self.scheduler() is None:
            if inspect.iscoroutine(work):
                work.close()
            raise ConfigError("An async tool or invoker needs trueup.aio.agent.")
        import asyncio

        task = asyncio.ensure_future(work)
        try:
            while not task.done() and not self.control.stopped:
                with self.control.interruptible():
                    await asyncio.wait([task], timeout=TICK)
            if grace:
                await asyncio.wait([task], timeout=grace)
            if not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=WIND_DOWN)
            if task.cancelled() or not task.done():
                self._check()
            return task.result()
        finally:
            task.cancel()

    def _check(self) -> None:
        if stop := self.control.stopped:
            raise stop


def in_thread(work: Callable[..., T], *arguments: Any) -> futures.Future[T]:
    future: futures.Future[T] = promise()
    run = copy_context().run
    threading.Thread(target=run, args=(fulfil, future, work, *arguments), daemon=True).start()
    return future


class Invoking:
    """Gives an ``Invoker`` each request, with the transcript that it returned last."""

    def __init__(self, invoker: Invoker, io: IO, control: Control) -> None:
        self.invoker = invoker
        self.io = Stoppable(io, control)
        self.control = control
        self.transcript: str | None = None

    async def ask(self, request: AgentRequest) -> AgentResponse:
        request = replace(request, transcript=self.transcript or request.transcript)
        invoke: Callable[[AgentRequest], Any] = self.invoker.invoke
        if inspect.iscoroutinefunction(invoke):
            response = await self.io.within(invoke(request), RETURN_GRACE)
        elif (loop := self.io.scheduler()) is None:
            response = invoke(request)
        else:
            response = await self._off_the_loop(loop, request)
        if not isinstance(response, AgentResponse):
            raise ConfigError(f"invoke must return an AgentResponse, not {response!r:.60}.")
        self.transcript = response.transcript or self.transcript
        return response

    async def _off_the_loop(self, loop: Any, request: AgentRequest) -> AgentResponse:
        control, on_event = self.control, self.control.on_event

        def on_the_loop(event: AgentEvent) -> None:
            if on_event is not None:
                loop.call_soon_threadsafe(on_event, event)

        control.on_event = on_the_loop
        try:
            return await self.io.within(self.io.offload(self.invoker.invoke, request), WIND_DOWN)
        finally:
            control.on_event = on_event

    async def close(self) -> str | None:
        return self.transcript
