"""``Limit``: a rate and a concurrency that many calls keep to together."""

from __future__ import annotations

import threading
import time
from collections import deque
from dataclasses import dataclass

from trueup.calls.copies import OnePerProcess
from trueup.calls.estimate import Estimate, Estimator
from trueup.calls.io import IO, Place
from trueup.calls.options import count, positive
from trueup.calls.turnstile import Turnstile
from trueup.messages import Request
from trueup.runtime import ForkSafe
from trueup.usage import NO_USAGE, Usage

WINDOW = 60.0
RECHECK = 0.25  # a reply that took fewer tokens than estimated makes room early


@dataclass(slots=True)
class Slot:
    """One request's share of a limit."""

    place: Place | None
    estimate: Estimate | None = None
    start: float = 0.0
    tokens: int | None = None  # while it counts against the minute


class Limit(OnePerProcess, ForkSafe):
    """Requests and tokens per minute, and requests at once, for all callers that share it.

    Requests are spaced evenly, as providers enforce a minute's limit over shorter spans too.
    When one request gets a 429, all of them wait. Replays do not count.
    """

    def __init__(
        self, rpm: float | None = None, tpm: float | None = None, concurrency: int | None = None
    ) -> None:
        self.rpm = None if rpm is None else positive("rpm", rpm)
        self.tpm = None if tpm is None else positive("tpm", tpm)
        self.concurrency = None if concurrency is None else count("concurrency", concurrency, 1)
        self._slots = None if concurrency is None else Turnstile(concurrency)
        self._line = Turnstile(1)  # only the first in line watches the clock
        self._estimator = Estimator()
        self._next_start = 0.0
        self._window: deque[Slot] = deque()
        self._tokens = 0
        super().__init__()
        self._be_known()

    def _arguments(self) -> tuple[object, ...]:
        return self.rpm, self.tpm, self.concurrency

    def __getstate__(self) -> None:
        return None

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Limit(rpm={self.rpm}, tpm={self.tpm}, concurrency={self.concurrency})"

    def pause(self, seconds: float) -> None:
        """Start no request for this long."""
        with self._lock:
            self._next_start = max(self._next_start, time.monotonic() + seconds)

    async def acquire(self, io: IO, request: Request) -> Slot:
        slot = Slot(await self._slots.enter(io) if self._slots else None)
        try:
            place = await self._line.enter(io)
            try:
                while (delay := self._admit(slot, request)) > 0:
                    await io.sleep(delay)
            finally:
                self._line.leave(place)
        except BaseException:
            self.release(slot, NO_USAGE)
            raise
        return slot

    def _admit(self, slot: Slot, request: Request) -> float:
        """Count the request in and return 0, or return how long to wait."""
        with self._lock:
            now = time.monotonic()
            if now < self._next_start:
                return self._next_start - now
            if self.tpm is not None:
                while self._window and self._window[0].start <= now - WINDOW:
                    old = self._window.popleft()
                    self._tokens, old.tokens = self._tokens - (old.tokens or 0), None
                slot.estimate = estimate = self._estimator.estimate(request)
                tokens = estimate.input + (request.params.max_tokens or estimate.output)
                if self._window and self._tokens + tokens > self.tpm:
                    return RECHECK
                slot.start, slot.tokens = now, tokens
                self._tokens += tokens
                self._window.append(slot)
            if self.rpm is not None:
                self._next_start = now + WINDOW / self.rpm
            return 0.0

    def release(self, slot: Slot, usage: Usage) -> None:
        """End a request, and count the tokens that it really took."""
        if slot.estimate and usage.lines and not usage.unknown:
            with self._lock:
                self._estimator.learn(slot.estimate, usage)
                if slot.tokens is not None:
                    self._tokens += usage.total_tokens - slot.tokens
                    slot.tokens = usage.total_tokens
        if self._slots and slot.place:
            self._slots.leave(slot.place)
