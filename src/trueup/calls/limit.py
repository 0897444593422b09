"""``Limit``: a rate and a concurrency that many calls keep to together."""

from __future__ import annotations

import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from trueup.calls.copies import OnePerProcess, checked_name
from trueup.calls.estimate import Estimator
from trueup.calls.io import IO
from trueup.calls.options import count, positive
from trueup.calls.pacing import Pace, Slot
from trueup.calls.turnstile import Turnstile
from trueup.messages import Request, Route
from trueup.runtime import ForkSafe
from trueup.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from trueup.calls.fleet_limit import FleetLimit


class Limit(OnePerProcess, ForkSafe):
    """Requests and tokens per minute, and requests at once, for all callers that share it.

    Requests are spaced evenly, as providers enforce a minute's limit over shorter spans too.
    When one request gets a 429, all of them wait. Replays do not count. On a shared store it
    holds with all equal limits for the same provider, or else with those of the same ``name``.
    """

    def __init__(
        self,
        rpm: float | None = None,
        tpm: float | None = None,
        concurrency: int | None = None,
        name: str | None = None,
    ) -> None:
        self.rpm = None if rpm is None else positive("rpm", rpm)
        self.tpm = None if tpm is None else positive("tpm", tpm)
        self.concurrency = None if concurrency is None else count("concurrency", concurrency, 1)
        self.name = checked_name(name)
        self._slots = None if concurrency is None else Turnstile(concurrency)
        self._line = Turnstile(1)  # only the first in line watches the clock
        self._estimator = Estimator()
        self._pace = Pace()
        self._fleets: set[FleetLimit] = set()
        super().__init__()
        self._be_known()

    def _arguments(self) -> tuple[object, ...]:
        return self.rpm, self.tpm, self.concurrency, self.name

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Limit(rpm={self.rpm}, tpm={self.tpm}, concurrency={self.concurrency}{name})"

    def pause(self, seconds: float) -> None:
        """Start no request for this long."""
        with self._lock:
            self._pace.pause(time.monotonic() + seconds)
        for fleet in self._fleets.copy():
            fleet.pause(seconds)

    async def acquire(self, io: IO, request: Request) -> Slot:
        slot = Slot(await self._slots.enter(io) if self._slots else None)
        try:
            place = await self._line.enter(io)
            try:
                if self._database is not None:
                    await self._join_the_fleet(io, slot, request)
                else:
                    while (delay := self._admit(slot, request)) > 0:
                        await io.sleep(delay)
            finally:
                self._line.leave(place)
        except BaseException:
            self.release(slot, NO_USAGE)
            raise
        return slot

    def release(self, slot: Slot, usage: Usage) -> None:
        """End a request, and count the tokens that it really took."""
        surplus = 0
        if slot.estimate and usage.lines and not usage.unknown:
            surplus = usage.total_tokens - slot.tokens
            with self._lock:
                estimator = self._estimator if slot.fleet is None else slot.fleet.estimator
                estimator.learn(slot.estimate, usage)
                self._pace.correct(slot.start, surplus)
        if slot.fleet is not None:
            slot.fleet.leave(slot, surplus)
        if self._slots and slot.place:
            self._slots.leave(slot.place)

    def _admit(self, slot: Slot, request: Request) -> float:
        with self._lock:
            self._weigh(slot, request, self._estimator)
            return self._pace.admit(slot, time.monotonic(), self.rpm, self.tpm)

    def _weigh(self, slot: Slot, request: Request, estimator: Estimator) -> None:
        if self.tpm is not None:
            slot.estimate = estimate = estimator.estimate(request)
            slot.tokens = estimate.input + (request.params.max_tokens or estimate.output)

    async def _join_the_fleet(self, io: IO, slot: Slot, request: Request) -> None:
        from trueup.calls.fleet_limit import fleet_limit

        assert self._database is not None
        slot.fleet = fleet = fleet_limit(self._database, self._ledger_name(request.route))
        self._fleets.add(fleet)
        if (pause := self._pace.next_start - time.monotonic()) > 0:  # from before it joined
            await io.sleep(pause)
        weigh = partial(self._weigh, slot, request, fleet.estimator)
        await fleet.enter(io, slot, self.concurrency, self.rpm, self.tpm, weigh)

    def _ledger_name(self, route: Route) -> str:
        if self.name is not None:
            return f"limit named {self.name}"
        return f"limit {self.rpm} {self.tpm} {self.concurrency} {route.provider} {route.endpoint}"
