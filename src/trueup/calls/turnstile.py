"""A first-come, first-served semaphore that threads and tasks can share."""

from __future__ import annotations

import threading
from collections import Counter, deque
from typing import TYPE_CHECKING

from trueup.calls.io import IO, Place, can_wait_for, place_of, promise
from trueup.runtime import ForkSafe

if TYPE_CHECKING:
    from concurrent.futures import Future


class Turnstile(ForkSafe):
    def __init__(self, size: int) -> None:
        self._size = size
        super().__init__()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._free = self._size
        self._queue: deque[Future[None]] = deque()
        self._places: Counter[Place] = Counter()  # of those inside or in the queue

    async def enter(self, io: IO) -> Place:
        """Wait for a turn. Pass what this returns to ``leave``."""
        place = place_of(io)
        with self._lock:
            # A blocking call inside an event loop would wait for tasks that it keeps from running.
            goes_in = self._free > 0 or not all(can_wait_for(place, p) for p in self._places)
            self._places[place] += 1
            if goes_in:
                self._free -= 1
                return place
            turn = promise()
            self._queue.append(turn)
        try:
            await io.wait(turn)
        except BaseException:
            with self._lock:
                if turn in self._queue:
                    self._queue.remove(turn)
                    self._free -= 1  # which leaving gives back
            self.leave(place)
            raise
        return place

    def leave(self, place: Place) -> None:
        with self._lock:
            if place not in self._places:  # it entered before a fork
                return
            self._places[place] -= 1
            if not self._places[place]:
                del self._places[place]
            if self._free < 0 or not self._queue:
                self._free += 1
                return
            turn = self._queue.popleft()
        turn.set_result(None)
