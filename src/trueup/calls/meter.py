"""Running totals of usage, shared by threads."""

from __future__ import annotations

import threading
from typing import Any

from trueup.runtime import ForkSafe
from trueup.usage import Line, Usage, merge


class Meter(ForkSafe):
    def __init__(self, start: Usage | None = None) -> None:
        super().__init__()
        self._spent: dict[tuple[Any, ...], Line] = {}
        self._saved: dict[tuple[Any, ...], Line] = {}
        if start is not None:
            self.add(start)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Meter, (self.total(),)

    def add(self, usage: Usage) -> None:
        with self._lock:
            if usage.lines:
                merge(self._spent, usage.lines)
            if usage.saved_lines:
                merge(self._saved, usage.saved_lines)

    def total(self) -> Usage:
        with self._lock:
            return Usage.of(self._spent.values(), self._saved.values())
