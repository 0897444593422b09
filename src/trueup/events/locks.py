"""One process for each consumer, watch or daemon."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trueup.events.errors import Busy
from trueup.events.journal import logger

if TYPE_CHECKING:
    from trueup.events.protocol import Hold, Log

_GRACE = 1.0  # for a process that has just been killed to be gone


@contextmanager
def alone(log: Log, name: str, what: str) -> Iterator[None]:
    """Raises ``Busy`` if another live process has the name."""
    deadline = time.monotonic() + _GRACE
    while (hold := log.hold(name)) is None:
        if time.monotonic() > deadline:
            raise Busy(f"{what} is already running on {log.address}. Stop that one first.")
        time.sleep(0.02)
    try:
        yield
    finally:
        hold.release()


@contextmanager
def after_orphans(log: Log, name: str, stop: threading.Event) -> Iterator[Hold | None]:
    """The lock that steps inherit, once those of a killed process have ended or ``stop`` is set."""
    notice: float | None = time.monotonic() + _GRACE
    while (hold := log.hold(f"{name}+steps")) is None and not stop.is_set():
        if notice and time.monotonic() > notice:
            logger.warning("%s: waiting for a step of its last run, which is still going", name)
            notice = None
        time.sleep(0.02)
    try:
        yield hold
    finally:
        if hold is not None:
            hold.release()
