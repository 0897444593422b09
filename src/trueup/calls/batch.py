"""Runs ordinary calls through a provider's batch service.

Each call is stepped until it wants to send. The requests that have gathered go as one batch,
and each call continues with its reply; so repairs, retries and recordings work as ever.
"""

from __future__ import annotations

import json
import math
import types
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

from trueup.calls.batch_journal import Item, Journal
from trueup.calls.call import Call, Plan
from trueup.calls.io import IO
from trueup.errors import ConfigError
from trueup.messages import Reply, Request, Route
from trueup.result import Result

if TYPE_CHECKING:
    from trueup.transports import Transport

T = TypeVar("T")


@types.coroutine
def _park(need: Request | Future[Any] | partial[Any]) -> Generator[Any, Any, Any]:
    return (yield need)


class _BatchIO(IO):
    batch = True

    def scheduler(self) -> object:
        return self

    async def send(self, transport: Transport, request: Request) -> Reply:
        reply: Reply = await _park(request)
        return reply

    async def sleep(self, seconds: float) -> None:
        """The wait for the next batch is back-off enough."""

    async def wait(self, future: Future[T]) -> T:
        await _park(future)
        return future.result()

    async def offload(self, work: Callable[..., T], *arguments: Any) -> T:
        result: T = await _park(partial(work, *arguments))
        return result


@dataclass(eq=False, slots=True)
class _Parked:
    index: int
    call: Call[Any]
    steps: Generator[Any, Any, Result[Any]]
    sends: int = 0


class Batches:
    """A pool that takes all calls at once."""

    size = math.inf

    def __init__(self, io: IO, plan: Plan[Any]) -> None:
        store = plan.caller.store
        if store is None or plan.mode == "off":
            raise ConfigError(
                "batch=True needs a cache_dir or a store, and a mode that records: "
                "that is where a rerun finds the batches that are already paid for."
            )
        self.io = io
        self.journals: dict[Route, Journal] = {}
        for transport, route in plan.chain:
            if not hasattr(transport, "batch_api"):
                raise ConfigError(f"{type(transport).__name__} has no batch service.")
            api = transport.batch_api(route)
            self.journals[route] = Journal(io, store, route, api, plan.caller.retries)
        self.batch_io = _BatchIO()
        self.done: deque[tuple[int, Result[Any]]] = deque()
        self.fresh: deque[tuple[int, Call[Any]]] = deque()
        self.sending: dict[_Parked, Request] = {}
        self.waiting: set[_Parked] = set()
        self.woken: deque[_Parked] = deque()

    def start(self, index: int, call: Call[Any]) -> None:
        self.fresh.append((index, call))

    @property
    def has_finished(self) -> bool:
        return False  # every request is gathered before any result is taken

    async def finished(self) -> tuple[int, Result[Any]]:
        while self.fresh:
            index, call = self.fresh.popleft()
            await self.step(_Parked(index, call, call.finish(self.batch_io).__await__()), None)
        while not self.done:
            if self.woken:
                self.waiting.remove(parked := self.woken.popleft())
                await self.step(parked, None)
            elif self.sending:
                await self.send_round()
            else:  # for a budget that other threads hold
                await self.io.sleep(0.05)
        if len(self.done) == 1 and not self.sending and not self.waiting:
            for journal in self.journals.values():
                await journal.forget_collected()
        return self.done.popleft()

    async def close(self) -> None:
        for parked in (*self.sending, *self.waiting):
            parked.steps.close()

    async def step(self, parked: _Parked, outcome: Reply | Exception | None) -> None:
        """Run a call until it ends or has to wait. What blocks is done through the pool's I/O."""
        steps = parked.steps
        try:
            need = steps.throw(outcome) if isinstance(outcome, Exception) else steps.send(outcome)
            while isinstance(need, partial):
                try:
                    result = await self.io.offload(need)
                except BaseException as error:
                    need = steps.throw(error)
                else:
                    need = steps.send(result)
        except StopIteration as stop:
            self.done.append((parked.index, stop.value))
            return
        if isinstance(need, Request):
            parked.sends += 1
            self.sending[parked] = need
        elif isinstance(need, Future):
            self.waiting.add(parked)
            need.add_done_callback(lambda _: self.woken.append(parked))
        else:
            raise ConfigError("With batch=True, extra_check cannot wait for async I/O.")

    async def send_round(self) -> None:
        route = next(iter(self.sending.values())).route
        items: dict[str, Item] = {}
        senders: dict[str, list[_Parked]] = {}
        for parked, request in self.sending.items():
            if request.route == route:
                key = parked.call.keys[parked.call.link].digest
                # The same on a rerun, also after an upgrade, and not the same for a retry.
                replies = [m.text for m in request.messages if m.role == "assistant"]
                name = sha256(json.dumps([key, parked.sends, replies]).encode()).hexdigest()[:40]
                items[name] = Item(key, request)
                senders.setdefault(name, []).append(parked)
        async for name, outcome in self.journals[route].outcomes(items):
            for parked in senders[name]:
                del self.sending[parked]
                await self.step(parked, outcome)
