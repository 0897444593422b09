"""When a request may start. It is told the time, so one process or a fleet can keep it."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trueup.calls.estimate import Estimate
from trueup.calls.io import Place

if TYPE_CHECKING:
    from trueup.calls.fleet_limit import FleetLimit

WINDOW = 60.0
RECHECK = 0.25  # a reply that took fewer tokens than estimated makes room early


@dataclass(eq=False, slots=True)
class Slot:
    """One request's share of a limit."""

    place: Place | None
    estimate: Estimate | None = None
    tokens: int = 0
    start: float = 0.0  # under which its tokens are counted
    fleet: FleetLimit | None = None


class Pace:
    """Starts are rounded up to ``grain`` seconds, which bounds the size of ``window``.

    A request that starts less than ``slack`` seconds late does not delay the next.
    """

    def __init__(
        self,
        next_start: float = 0.0,
        window: Iterable[tuple[float, int]] = (),
        grain: float = 0.0,
        slack: float = 0.0,
    ) -> None:
        self.next_start, self._grain, self._slack = next_start, grain, slack
        self.window = OrderedDict(window)  # tokens by start
        self._tokens = sum(self.window.values())

    def admit(self, slot: Slot, now: float, rpm: float | None, tpm: float | None) -> float:
        """Count the request in and return 0, or return how long to wait."""
        if now < self.next_start:
            return self.next_start - now
        if tpm is not None:
            window = self.window
            while window and next(iter(window)) <= now - WINDOW:
                self._tokens -= window.popitem(last=False)[1]
            if window and self._tokens + slot.tokens > tpm:
                return RECHECK
            slot.start = math.ceil(now / self._grain) * self._grain if self._grain else now
            window[slot.start] = window.get(slot.start, 0) + slot.tokens
            self._tokens += slot.tokens
        if rpm is not None:
            is_on_time = now - self.next_start < self._slack
            self.next_start = (self.next_start if is_on_time else now) + WINDOW / rpm
        return 0.0

    def pause(self, until: float) -> None:
        self.next_start = max(self.next_start, until)

    def correct(self, start: float, surplus: int) -> None:
        if start in self.window:
            self.window[start] += surplus
            self._tokens += surplus
