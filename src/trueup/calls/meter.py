"""Running totals of usage, shared by threads."""

from __future__ import annotations

import threading
from typing import Any

from trueup.runtime import ForkSafe
from trueup.usage import NO_USAGE, Usage, merged

MAX_UNSUMMED = 256


class Meter(ForkSafe):
    """Sums in bulk, which is cheaper than on each call, and needs no lock to add."""

    def __init__(self, start: Usage = NO_USAGE) -> None:
        super().__init__()
        self._total = start
        self._unsummed: list[Usage] = []

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Meter, (self.total(),)

    def add(self, usage: Usage) -> None:
        self._unsummed.append(usage)
        if len(self._unsummed) > MAX_UNSUMMED:
            self.total()

    def total(self) -> Usage:
        with self._lock:
            usages = [self._total, *self._unsummed[:]]
            del self._unsummed[: len(usages) - 1]
            self._total = Usage.of(
                merged([line for usage in usages for line in usage.lines]),
                merged([line for usage in usages for line in usage.saved_lines]),
            )
            return self._total
