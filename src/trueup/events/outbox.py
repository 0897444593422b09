"""What a consumer has yet to write, and when that must have reached the disk."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from trueup.events.envelope import Event, encode
from trueup.events.errors import LogError
from trueup.events.file import LARGE
from trueup.events.journal import logger
from trueup.events.writing import joined

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.journal import Journal
    from trueup.events.spec import Spec

_SYNC_EVERY = 0.05


class Outbox:
    """A step with effects waits until its start is durable and known to be the only one.

    A repeatable step does not wait: a power cut in the next moment only makes it run again.
    If ``is_patient``, a log that cannot be written is tried until it can.
    """

    def __init__(self, journal: Journal, spec: Spec, stop: threading.Event) -> None:
        self._journal, self._spec, self._stop = journal, spec, stop
        self._lines: list[bytes] = []
        self._is_contested = False
        self._unsynced: float | None = None  # since when
        self._has_warned = False
        self.events: list[Event] = []
        self.is_patient = False

    def add(self, event: Event, line: bytes) -> None:
        self.events.append(event)
        self._lines.append(line)

    def add_once(self, event: Event) -> None:
        """Add an event that another consumer may write too."""
        if all(event.id != other.id for other in self.events):
            self.add(event, encode(event))
            self._is_contested = True

    def write(self, starting: list[Job]) -> list[Job]:
        """Returns those of the starting jobs that another process has started."""
        try:
            return self._persist(starting)
        except BaseException:  # these jobs will not run, so a later write must not say they did
            unrun = {job.start_id for job in starting}
            kept = [n for n, event in enumerate(self.events) if event.id not in unrun]
            self.events, self._lines = (
                [self.events[n] for n in kept],
                [self._lines[n] for n in kept],
            )
            self._is_contested = True
            raise

    def _persist(self, starting: list[Job]) -> list[Job]:
        has_failed = False
        while self.events:
            try:
                return self._write(starting)
            except LogError as error:
                if not self.is_patient or self._stop.is_set():
                    raise
                if not has_failed:
                    logger.warning(
                        "%s: holding its outcomes and waiting: %s", self._spec.name, error
                    )
                has_failed = self._is_contested = True  # some of the lines may have been written
                time.sleep(0.25)
        return []

    def _write(self, starting: list[Job]) -> list[Job]:
        journal, events, rivals = self._journal, self.events, []
        if not self._spec.subscription.own_replies:
            journal.expect(events, self._lines)
        if self._is_contested or not self._spec.repeatable:
            new = journal.append_new(events, self._lines, keeps_up=not self._is_contested)
            if len(new) < len(events):
                stored = {e.id: (e.time, journal.get(e.id)) for e in events if e not in new}
                others = {
                    id for id, (own, first) in stored.items() if not first or first.time != own
                }
                rivals = [job for job in starting if job.start_id in others]
            self._unsynced = None
        else:
            journal.log.append(joined(events, self._lines), sync=False)
            self._unsynced = self._unsynced or time.monotonic()
        self.events, self._lines, self._is_contested = [], [], False
        if journal.mark.offset >= LARGE and not self._has_warned:
            logger.warning("%s has passed 1 GiB. Run `trueup archive`.", journal.log.address)
            self._has_warned = True
        return rivals

    def sync(self, if_due: bool = False) -> None:
        if self._unsynced and time.monotonic() - self._unsynced >= _SYNC_EVERY * if_due:
            self._journal.log.append(b"")
            self._unsynced = None
