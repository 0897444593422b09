"""Lets equal calls in flight share one request, across threads and event loops."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from trueup.calls.io import Place, can_wait_for, promise
from trueup.runtime import ForkSafe

if TYPE_CHECKING:
    from concurrent.futures import Future


class Flights(ForkSafe):
    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._leaders: dict[Hashable, Place] = {}
        self._awaited: dict[Hashable, Future[Any]] = {}

    def join(self, name: Hashable, place: Place, leads: bool) -> Future[Any] | bool:
        """A future for the leader's outcome, or else whether this call is now the leader."""
        with self._lock:
            leader = self._leaders.get(name)
            if leader is None:
                if leads:
                    self._leaders[name] = place
                return leads
            if not can_wait_for(place, leader):
                return False
            if name not in self._awaited:
                self._awaited[name] = promise()
            return self._awaited[name]

    def land(self, name: Hashable, outcome: object) -> None:
        with self._lock:
            self._leaders.pop(name, None)
            future = self._awaited.pop(name, None)
        if future is not None:
            future.set_result(outcome)


FLIGHTS = Flights()
