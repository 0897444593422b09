"""How a map's items are handed out: singly while they are slow, and else in batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from trueup.flow.entries import Entry

SLICE = 0.1  # seconds after which a worker hands the rest of its batch back
HOLD = 0.03  # how long one batch of replays may keep the other workers idle
STREAK = 32  # items in a row that it takes to trust a pattern
MAX_BATCH = 64
REPLAY_SECONDS = 0.001

FLEET_BATCH = 256
FLEET_TASKS = 50  # in a second, from all workers together. A task costs Dask about 9 ms.
LEAST_WORK, MIN_SPAN, MAX_SPAN = 0.1, 0.5, 30.0  # seconds of work in a batch


class Pace:
    def __init__(self) -> None:
        self._quick = self._replays = 0
        self._only_computes = False
        self._sent = 0.0

    def hear(self, entries: Sequence[Entry]) -> None:
        seconds = sum(entry["seconds"] for entry in entries)
        calls = [call["cached"] for entry in entries for call in entry.get("calls", ())]
        self._quick = self._quick + len(entries) if seconds < len(entries) * SLICE / 2 else 0
        self._replays = self._replays + len(entries) if calls and all(calls) else 0
        self._only_computes = self._replays > STREAK and seconds < len(entries) * REPLAY_SECONDS

    def send(self, share: int) -> int:
        """The size of the next batch, given each worker's share of what is left."""
        self._sent = time.monotonic()
        return max(min((self._quick - STREAK) // 4, share, MAX_BATCH), 1)

    def is_better_alone(self) -> bool:
        """Threads that only replay take turns at the interpreter's lock, at twice the cost."""
        self._only_computes = self._only_computes and time.monotonic() - self._sent < HOLD
        return self._only_computes


class FleetPace(Pace):
    """Fills a batch with a span of work, which grows with the cluster to spare its scheduler."""

    def __init__(self, threads: Callable[[], int]) -> None:
        super().__init__()
        self._threads = threads
        self._heard = 0
        self._each = 0.0

    @staticmethod
    def span(threads: int) -> float:
        return min(max(threads / FLEET_TASKS, MIN_SPAN), MAX_SPAN)

    def hear(self, entries: Sequence[Entry]) -> None:
        self.took([entry["seconds"] for entry in entries])

    def took(self, seconds: Sequence[float]) -> None:
        if seconds:  # slowness is believed at once, and speed by degrees
            each = sum(seconds) / len(seconds)
            self._each = max(each, (self._each + each) / 2, 1e-6)
            self._heard += len(seconds)

    def send(self, share: int) -> int:
        if not self._heard:
            return 1
        most = min(self.span(self._threads()) / self._each, 4 * self._heard, FLEET_BATCH)
        return max(int(min(max(share, LEAST_WORK / self._each), most)), 1)
