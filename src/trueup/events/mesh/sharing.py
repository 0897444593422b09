"""Several processes share one consumer: the usual runner, with jobs and records going by NATS."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING

from trueup.errors import ConfigError
from trueup.events.envelope import Event, encode
from trueup.events.errors import LogError
from trueup.events.inbox import Inbox, Job
from trueup.events.journal import Journal, logger
from trueup.events.mesh import homes
from trueup.events.mesh.deliveries import Deliveries
from trueup.events.mesh.link import Server
from trueup.events.mesh.membership import has_daemon, membership
from trueup.events.outbox import Outbox
from trueup.events.outcomes import Scribe
from trueup.events.runner import Run, Tally, register
from trueup.events.workers import Context

if TYPE_CHECKING:
    from trueup.events.protocol import Hold, Log
    from trueup.events.spec import Spec
    from trueup.events.workers import Step


def share(
    log: Log,
    spec: Spec,
    step: Step,
    url: str,
    *,
    once: bool = False,
    move: bool = False,
    stop: threading.Event | None = None,
    on_outcome: Callable[[Event], object] | None = None,
) -> Tally:
    """As ``consume``, for this process's part of the work. ``once`` waits for the others' too."""
    _refuse_unshareable(spec)
    server, stop, tally = Server(url), stop or threading.Event(), Tally()
    with Journal(log) as journal:
        if (member := membership(journal)) is None:
            raise ConfigError(
                f"{log.address} has not joined a mesh. First run `trueup daemon --nats` on it."
            )
        home = homes.settle(journal, member, spec.name, stop, shared=True, move=move, once=once)
        if home is None:
            return tally
        register(journal, spec)
        with _seat(log, spec.name) as hold, Deliveries(server, home, journal, spec) as work:
            context = Context(journal, spec, Scribe(spec), hold)
            inbox, outbox = _Inbox(journal, spec, work, stop), _Outbox(journal, spec, work, stop)
            run = _Run(context, step, tally, stop, on_outcome, home, inbox, outbox)
            work.on_ready = run.workers.wake
            run.to_end(once, flush=False)
    return tally


def _refuse_unshareable(spec: Spec) -> None:
    reasons = {
        "a partition of its own": spec.partition not in (None, ".thread"),
        "a join": spec.subscription.join,
        "a window": spec.subscription.window,
        "sessions to resume": spec.resumes,
    }
    if reason := next((what for what, has in reasons.items() if has), None):
        raise ConfigError(
            f"{spec.name} has {reason}, so it needs a single active process. Run it without "
            "--nats: it still gets every site's events."
        )


@contextmanager
def _seat(log: Log, name: str) -> Iterator[Hold]:
    """A lock of this process's own, for its steps to inherit."""
    hold = next(filter(None, (log.hold(f"{name}+{number}") for number in count())))
    try:
        yield hold
    finally:
        hold.release()


class _Inbox(Inbox):
    """Its jobs are found by id, so it needs no cursor and outlasts an archive."""

    def __init__(self, journal: Journal, spec: Spec, work: Deliveries, stop: threading.Event):
        super().__init__(journal, spec.subscription)
        self._work, self._stop = work, stop
        self._stuck: tuple[str, float] = "", 0.0
        self.finished: list[Job] = []

    @property
    def is_stale(self) -> bool:
        return False

    @property
    def is_behind(self) -> bool:
        if self._work.failure is not None:
            raise self._work.failure
        return bool(self._work.ready)

    def more(self) -> list[Job]:
        return [self._work.ready.popleft()]

    def is_drained(self) -> bool:
        if not self._work.is_drained(self._stop):
            if self._work.has_missed and not has_daemon(log := self._journal.log):
                raise LogError(
                    f"{log.address} lacks events of its site. Run `trueup daemon --nats` on it."
                )
            self._stuck = "", 0.0
            return False
        # The log may have events that the daemon has yet to send.
        whole = Inbox(self._journal, self._subscription)
        if (job := next(whole.owed(), None)) is None:
            whole.save()
            return not whole.is_stale
        if job.key != self._stuck[0]:
            self._stuck = job.key, time.monotonic()
        elif time.monotonic() - self._stuck[1] > homes.PATIENCE:
            raise LogError(
                f"The event {job.event.id!r} has not reached the stream. See `trueup status`."
            )
        return False

    def finish(self, job: Job) -> None:
        self.finished.append(job)

    def release(self) -> None:
        """Call it only when the finished jobs' outcomes are stored."""
        while self.finished:
            self._work.release(self.finished.pop())

    def save(self) -> None:
        pass


class _Outbox(Outbox):
    """The stream takes each record first, and the log then gets whichever won there."""

    def __init__(self, journal: Journal, spec: Spec, work: Deliveries, stop: threading.Event):
        super().__init__(journal, spec, stop)
        self._work = work
        self.lost: set[str] = set()

    def _write(self, starting: list[Job]) -> list[Job]:
        others = self._work.commit(self.events, self._stop)
        events = [others.get(event.id, event) for event in self.events]
        self._journal.append_new(events, [*map(encode, events)])
        self.lost |= others.keys()
        self.events, self._lines = [], []
        return [job for job in starting if job.start_id in others]


class _Run(Run):
    inbox: _Inbox
    outbox: _Outbox

    def _write(self, starting: list[Job]) -> None:
        for job in self.outbox.write(starting):  # its delivery waits for the other process
            starting.remove(job)
            self.schedule.finish(job)
            self.inbox.finish(job)
        for event in [each for each in self.outcomes if each.id in self.outbox.lost]:
            self.outcomes.remove(event)
            self.tally.failed -= bool(event.error)
            self.tally.done -= not event.error
            logger.warning(
                "%s: this process was out of touch, and another gave %s its outcome. Dropped: %s",
                *(self.spec.name, event.parent, event.type),
            )
        self.outbox.lost.clear()
        self.inbox.release()
        super()._write([])
