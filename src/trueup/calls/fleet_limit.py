"""A limit's slots and pace, kept in a ledger of the shared store."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from trueup.calls.estimate import Estimator
from trueup.calls.io import IO, Place, can_wait_for, place_of
from trueup.calls.pacing import WINDOW, Pace, Slot
from trueup.store.postgres.ledger import Ledger, Page

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

GRAIN = 1.0
SLACK = 0.02  # for the way to the database, which would otherwise lengthen every interval
POLL, MAX_POLL = 0.01, 0.5
STALE = 3  # seconds after which one who has stopped asking loses its place in the queue


@dataclass(eq=False)
class _Visit:
    place: Place
    since: float | None = None  # when it first asked for a slot, if slots are counted
    is_queueing: bool = False  # for a slot
    is_booked: bool = False  # it has been told when its turn comes
    is_in: bool = False


class FleetLimit(Ledger):
    """This process's part in one limit. The slots of a dead process are free."""

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._lock = threading.Lock()
        self._visits: dict[Slot, _Visit] = {}
        self._paused_until = 0.0
        self._corrections: dict[int, tuple[float, int]] = {}  # numbered, so each is made once
        self._corrected = 0
        self.estimator = Estimator()

    async def enter(
        self,
        io: IO,
        slot: Slot,
        concurrency: int | None,
        rpm: float | None = None,
        tpm: float | None = None,
        weigh: Callable[[], None] = lambda: None,
        go_on: Callable[[], None] = lambda: None,
    ) -> None:
        """Wait for a turn, and call ``leave`` however that ends.

        ``weigh`` sets the slot's tokens, and ``go_on`` raises to give up.
        """
        with self._lock:
            self._visits[slot] = visit = _Visit(place_of(io))

        def decide(page: Page, pace: Pace) -> float:
            if slot not in self._visits:  # it was cancelled meanwhile
                return 0.0
            visit.is_in = False  # a try that met an outage may have let it in
            delay = 0.0 if concurrency is None else self._wait_for_a_slot(page, visit, concurrency)
            visit.is_queueing = delay > 0
            weigh()
            delay = delay or pace.admit(slot, page.now, rpm, tpm)
            visit.is_in = not delay
            if rpm and page.now < pace.next_start and not (visit.is_in or visit.is_queueing):
                return _booked(page, visit, pace.next_start, WINDOW / rpm)
            return delay

        def ask() -> float:
            with self._turn:
                return self._update(lambda page: self._enter(page, decide))

        while (delay := await io.offload(ask)) > 0:
            await io.sleep(delay)
            go_on()

    def leave(self, slot: Slot, surplus: int = 0) -> None:
        """``surplus`` is how many tokens it took beyond its estimate."""
        with self._lock:
            visit = self._visits.pop(slot, None)
            if surplus:
                self._corrected += 1
                self._corrections[self._corrected] = slot.start, surplus
        if surplus or (visit is not None and visit.since is not None):
            self.publish_soon()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        self.publish_soon()

    def _enter(self, page: Page, decide: Callable[[Page, Pace], float] = lambda *_: 0.0) -> float:
        common = page.common
        pace = Pace(common.get("next", 0.0), common.get("window", ()), GRAIN, SLACK)
        common["seen"] = self.estimator.merge(common.get("seen", {}))
        with self._lock:
            for number, correction in list(self._corrections.items()):
                if number > page.own.get("corrected", 0):
                    pace.correct(*correction)
                else:
                    del self._corrections[number]
            if (pause := self._paused_until - time.monotonic()) > 0:
                pace.pause(page.now + pause)
            delay = decide(page, pace)
            visits = self._visits.values()
            slots = sum(visit.is_in and visit.since is not None for visit in visits)
            queue = [visit.since for visit in visits if visit.is_queueing]
            page.own = {"slots": slots, "corrected": self._corrected}
        if queue:
            page.own |= {"queue": queue, "asked": int(page.now)}
        page.is_busy = bool(slots or queue)
        common |= {"next": pace.next_start, "window": list(pace.window.items())}
        return delay

    def _wait_for_a_slot(self, page: Page, visit: _Visit, concurrency: int) -> float:
        """First come, first served, or a busy process would never let a slot go."""
        since = visit.since = visit.since or page.now
        inside = [other.place for other in self._visits.values() if other.is_in]
        taken = len(inside) + sum(share["slots"] for share in page.living)
        queues = (s["queue"] for s in page.living if s.get("asked", 0) > page.now - STALE)
        ahead = sum(other < since for queue in queues for other in queue)
        if taken + ahead < concurrency or not all(can_wait_for(visit.place, p) for p in inside):
            return 0.0
        return min(POLL * (1 + ahead) + (page.now - since) / 20, MAX_POLL)


def _booked(page: Page, visit: _Visit, next_start: float, interval: float) -> float:
    """How long to wait. Each is told another time, so that not all come back at once."""
    if not visit.is_booked:
        visit.is_booked = True
        next_start = max(next_start, page.common.get("booked", 0.0) + interval)
        page.common["booked"] = next_start
    return next_start - page.now


@cache
def fleet_limit(database: Database, name: str) -> FleetLimit:
    """One for each process, since only the process can tell which waits would be a deadlock."""
    return FleetLimit(database, name)
