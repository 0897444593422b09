"""The I/O that the repair loop is given: one kind blocks, the other suspends."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from trueup.errors import ProviderError
from trueup.messages import Reply, Request

if TYPE_CHECKING:
    from concurrent.futures import Future

    from trueup.transports import Transport

T = TypeVar("T")
OnText: TypeAlias = Callable[[str], Awaitable[None]]


class IO:
    """Blocks the calling thread, so a coroutine that uses it never suspends."""

    batch = False  # requests go to a provider's batch service
    leads = True  # whether equal calls may wait for this one
    parent: int | None = None  # a thread that is held up until this work is done

    def scheduler(self) -> object:
        """What lets other work on this thread go on while this waits, if anything does."""
        return None

    async def send(self, transport: Transport, request: Request) -> Reply:
        return transport.send(request)

    async def stream(self, transport: Transport, request: Request, on_text: OnText) -> Reply:
        if not hasattr(transport, "stream"):
            return await self.send(transport, request)
        reply = None
        with closing(transport.stream(request)) as items:
            for item in items:
                if isinstance(item, str):
                    await on_text(item)
                else:
                    reply = item
        return _whole(reply)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: Future[T]) -> T:
        return future.result()

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run something that blocks."""
        return work(*arguments)


class AsyncIO(IO):
    """Suspends on the running asyncio loop."""

    def scheduler(self) -> object:
        import asyncio

        return asyncio.get_running_loop()

    async def send(self, transport: Transport, request: Request) -> Reply:
        if hasattr(transport, "asend"):
            reply: Reply = await transport.asend(request)
            return reply
        return await self.offload(transport.send, request)

    async def stream(self, transport: Transport, request: Request, on_text: OnText) -> Reply:
        if not hasattr(transport, "astream"):
            return await self.send(transport, request)
        reply = None
        async with aclosing(transport.astream(request)) as items:
            async for item in items:
                if isinstance(item, str):
                    await on_text(item)
                else:
                    reply = item
        return _whole(reply)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def wait(self, future: Future[T]) -> T:
        import asyncio

        return await asyncio.wrap_future(future)

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        # Not the loop's executor: it runs a few at a time, and Ctrl-C would wait for it.
        from contextvars import copy_context

        future: Future[T] = promise()
        run = copy_context().run
        threading.Thread(target=run, args=(fulfil, future, work, *arguments), daemon=True).start()
        return await self.wait(future)


BLOCKING = IO()
SUSPENDING = AsyncIO()


def promise() -> Future[Any]:
    """A future that threads and tasks can share, since no waiter's cancellation reaches it."""
    from concurrent.futures import Future

    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def fulfil(future: Future[T], work: Callable[..., T], *arguments: Any) -> None:
    try:
        future.set_result(work(*arguments))
    except BaseException as error:
        future.set_exception(error)


class Place(NamedTuple):
    """Where work runs."""

    thread: int
    scheduler: object
    parent: int | None


def place_of(io: IO) -> Place:
    return Place(threading.get_ident(), io.scheduler(), io.parent)


def can_wait_for(waiter: Place, other: Place) -> bool:
    """Whether the other can go on while this one waits. If not, waiting would be a deadlock."""
    if other.thread == waiter.thread:
        return waiter.scheduler is not None and waiter.scheduler is other.scheduler
    return other.thread != waiter.parent or other.scheduler is None


def _whole(reply: Reply | None) -> Reply:
    if reply is None:
        raise ProviderError("The stream ended before the reply was whole.", kind="stream_cut")
    return reply
