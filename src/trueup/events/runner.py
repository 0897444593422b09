"""Runs one consumer: record the start, do the step, record the outcome.

One thread schedules and writes, so the outcomes and starts that are ready together share a sync.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from trueup.calls import modes
from trueup.errors import CacheMiss, TrueupError
from trueup.events.envelope import SUBSCRIBED, Event, encode, own_event, timestamp
from trueup.events.errors import BadEvent, Busy, LogError, StepFailed
from trueup.events.inbox import Inbox, Job
from trueup.events.journal import Journal, logger
from trueup.events.locks import after_orphans, alone
from trueup.events.mesh import homes
from trueup.events.mesh.membership import membership
from trueup.events.outbox import Outbox
from trueup.events.outcomes import HALT, Answer, Scribe, delay, is_doomed, obstacle, verdict
from trueup.events.reading import IDLE_POLL, POLL
from trueup.events.schedule import Schedule
from trueup.events.spec import REGISTRY, Spec, registered
from trueup.events.workers import Context, Step, Workers

if TYPE_CHECKING:
    from trueup.events.protocol import Log

GRACE = 5.0  # how long running steps get to finish after a stop
_SAVE_EVERY = 1.0
_LOOK_EVERY = 0.01
_AHEAD = 32  # jobs whose threads are looked up together


@dataclass(slots=True)
class Tally:
    """The outcomes of one run. ``waiting`` counts the events in joins and windows still open."""

    done: int = 0
    failed: int = 0
    waiting: int = 0


def consume(
    log: Log,
    spec: Spec,
    step: Step,
    *,
    once: bool = False,
    flush: bool = False,
    move: bool = False,
    stop: threading.Event | None = None,
    on_outcome: Callable[[Event], object] | None = None,
) -> Tally:
    """Answer events until ``stop`` is set or, with ``once``, until none is left.

    In a mesh it runs only at its home, which ``move`` makes this log.
    """
    stop, tally = stop or threading.Event(), Tally()
    with (
        alone(log, spec.name, f"The consumer {spec.name}"),
        after_orphans(log, spec.name, stop) as hold,
        Journal(log) as journal,
    ):
        if hold is None:
            return tally
        log.append(b"", sync=False)  # no writer is at work under the lock, so a torn line is final
        if membership(journal) is None:
            register(journal, spec)  # from here on, the log cannot join a mesh behind its back
        home = None
        if member := membership(journal):
            home = homes.settle(
                journal, member, spec.name, stop, shared=False, move=move, once=once
            )
            if home is None:
                return tally
            register(journal, spec)
        context = Context(journal, spec, Scribe(spec), hold)
        while True:
            if member and not homes.is_whole(journal, member, stop, once):
                return tally
            boxes = Inbox(journal, spec.subscription, report=True), Outbox(journal, spec, stop)
            if Run(context, step, tally, stop, on_outcome, home, *boxes).to_end(once, flush):
                return tally
            logger.info("%s: the log was replaced; reading it afresh", spec.name)


def register(journal: Journal, spec: Spec) -> None:
    """Lets ``status`` and ``archive`` know the consumer from the log alone."""
    known, own = registered(journal), (spec.subscription, spec.done)
    if known.get(spec.name) == own:
        return
    for name, (other, done) in known.items():
        if spec.name not in known and (other._replace(name=spec.name), done) == own:
            logger.warning(
                "%s is new to this log, but %s has the same subscription and reply. A renamed "
                "consumer answers every event again; to avoid that, give it `name: %s`.",
                *(spec.name, name, name),
            )
    payload = {**spec.subscription.as_data(), "done": spec.done}
    journal.append_new([own_event(os.urandom(16).hex(), SUBSCRIBED, REGISTRY, payload, {})])


class Run:
    """A consumer's work on one generation of the log."""

    def __init__(
        self,
        context: Context,
        step: Step,
        tally: Tally,
        stop: threading.Event,
        on_outcome: Callable[[Event], object] | None,
        home: homes.Home | None,
        inbox: Inbox,
        outbox: Outbox,
    ) -> None:
        self.journal, self.spec, self.scribe = context.journal, context.spec, context.scribe
        self.tally, self.stop, self.on_outcome = tally, stop, on_outcome
        self.home, self.inbox, self.outbox = home, inbox, outbox
        self.schedule = Schedule(self.spec)
        self.workers = Workers(context, step)
        self.outcomes: list[Event] = []
        self.fatal: TrueupError | None = None
        self.is_barred = modes.effective(None, offline=True) == "replay" and not step.can_replay
        self.totals: dict[str, tuple[int, float]] = {}  # as of the last look, plus our own starts

    def to_end(self, once: bool, flush: bool) -> bool:
        """False if the log was replaced first."""
        self.outbox.is_patient = not once
        try:
            self._loop(once, flush)
            self._wind_down()
        except BaseException:
            with suppress(LogError):  # what has finished is kept, even under Ctrl-C
                self._settle(self.workers.close())
                self.outbox.is_patient = False
                self._write([])
                self.outbox.sync()
            raise
        if self.fatal is not None:
            raise self.fatal
        self.tally.waiting = 0 if self.schedule.size else len(self.inbox.unfinished)
        return self.stop.is_set() or not self.inbox.is_stale

    def _loop(self, once: bool, flush: bool) -> None:
        inbox, schedule, workers = self.inbox, self.schedule, self.workers
        pause, saved, looked = POLL, time.monotonic(), 0.0
        while not (self.stop.is_set() or self.fatal):
            if is_capped := self.spec.limits.usd is not None:
                self._write([])  # what was just spent counts against the next job
            # Quick steps share one look at the log. Each append still checks what came since.
            if is_capped or not schedule.ready or time.monotonic() - looked > _LOOK_EVERY:
                inbox.refresh()
                if self.home is not None and (moved := self.home.eviction(self.journal)):
                    self.fatal = moved  # the steps that are running still get their outcomes
                    return
                self.totals, looked = {}, time.monotonic()
            while inbox.is_behind and not (
                schedule.is_full or inbox.is_stale or self.stop.is_set()
            ):
                schedule.add(inbox.more())
            if inbox.is_stale:
                return
            schedule.add(inbox.expired(flush))
            schedule.wake()
            jobs = self._pick()
            busy = bool(jobs or self.outbox.events)
            self._write(jobs)
            if time.monotonic() - saved > _SAVE_EVERY:
                self._save(idle=pause == IDLE_POLL)
                saved = time.monotonic()
            if once and not (busy or schedule.size) and inbox.is_drained():
                return
            self.outbox.sync(if_due=True)
            workers.start(jobs)
            pause = POLL if busy else min(pause * 1.25, IDLE_POLL)
            hurry = (schedule.ready and workers.room) or (busy and not workers.running)
            self._settle(workers.results(0 if hurry else pause))
            if jobs and not (once or schedule.size or inbox.is_behind):
                self._write([])
                time.sleep(POLL)  # looking again at once would fight the writers for each event

    def _wind_down(self) -> None:
        deadline = None
        while self.workers.running and (deadline is None or time.monotonic() < deadline):
            self._write([])
            self._settle(self.workers.results(IDLE_POLL))
            if deadline is None and self.stop.is_set():
                deadline = time.monotonic() + GRACE
        self._settle(self.workers.close())
        self._write([])
        self._save(idle=False)

    def _save(self, idle: bool) -> None:
        self.outbox.sync()
        self.inbox.save()
        if idle:
            self.journal.store()

    def _pick(self) -> list[Job]:
        """Take the jobs that start now. Those that cannot run get their outcome here."""
        ready, room = self.schedule.ready, self.workers.room
        jobs: list[Job] = []
        if ready and self.is_barred:
            self.fatal = CacheMiss(
                f"{self.spec.name} runs a command, and under {modes.MODE_VARIABLE}=replay no "
                "effect runs. Its events are still pending. Run it in another mode to answer them."
            )
            return jobs
        while ready and len(jobs) < room:
            if jobs and ready[0].is_open and self.workers.is_inline:
                break
            jobs.append(ready.popleft())
            if jobs[-1].is_open and self.workers.is_inline:
                break  # it may be what killed the last process, so it runs alone
        if not jobs:
            return jobs
        totals, starting = self.totals, []
        if any(job.thread not in totals for job in jobs):
            threads = {job.thread for job in (*jobs, *islice(ready, _AHEAD))} - totals.keys()
            totals |= dict.fromkeys(threads, (0, 0.0)) | self.journal.totals(threads)
        self.scribe.now = timestamp()
        for job in jobs:
            runs, usd = totals[job.thread]
            error = obstacle(self.spec, job, runs, usd)
            if error is None or (job.group and not job.attempt):  # a start settles the members
                totals[job.thread] = runs + (not job.attempt), usd
                job.attempt += 1
                start = self.scribe.started(job)
                self.outbox.add(start, encode(start))
            if error is None:
                starting.append(job)
            else:
                self._conclude(job, Answer(error=error))
        return starting

    def _write(self, starting: list[Job]) -> None:
        if rivals := self.outbox.write(starting):
            raise Busy(
                f"Another process started {self.spec.name} on {rivals[0].event.id} first, so "
                "this one has stopped. Run one process for each consumer."
            )
        outcomes, self.outcomes = self.outcomes, []
        if self.on_outcome is not None:
            for event in outcomes:
                self.on_outcome(event)

    def _settle(self, results: list[tuple[Job, Answer]]) -> None:
        if results:
            self.scribe.now = timestamp()
        for job, answer in results:
            job.is_open = False
            error = answer.error
            if error is None or (next_move := verdict(self.spec, job, error)) == "fail":
                self._conclude(job, answer)
                if error is not None and is_doomed(error):
                    self.fatal = error  # this one may have had effects, but the rest can wait
                continue
            rejected = self.scribe.rejected(job, answer, counts=next_move == "retry")
            self.outbox.add(rejected, encode(rejected))
            if next_move == "stop":
                self.fatal = error
            else:
                job.failures += 1
                self.schedule.delay(job, delay(job, error))

    def _conclude(self, job: Job, answer: Answer) -> None:
        try:
            line = encode(event := self.scribe.outcome(job, answer))
        except BadEvent as error:
            answer = Answer(None, answer.meta, StepFailed(str(error), kind="invalid_output"))
            line = encode(event := self.scribe.outcome(job, answer))
        if answer.error is None:
            self.tally.done += 1
        else:
            self.tally.failed += 1
            if answer.error.kind == HALT:
                self.outbox.add_once(self.scribe.halted(job, answer))
        self.outbox.add(event, line)
        self.outcomes.append(event)
        self.schedule.finish(job)
        self.inbox.finish(job)
