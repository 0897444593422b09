"""Works out from the log what a consumer still owes. Starting and recovering are the same."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from trueup.events import cursor
from trueup.events.envelope import REDRIVEN, STARTED, Event, Imported
from trueup.events.errors import StepFailed
from trueup.events.filters import Patterns, Program
from trueup.events.groups import Group, Joins, Windows, branch_type, current
from trueup.events.ids import member_key, reply_id, window_key
from trueup.events.lines import Mark
from trueup.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from trueup.events.journal import Journal
    from trueup.events.spec import Subscription


@dataclass(slots=True, eq=False)
class Job:
    """One outcome that is owed. ``key`` will be its id. For a group, ``event`` is its first."""

    key: str
    event: Event
    thread: str
    parent: str | None
    hops: int
    causes: Sequence[str]  # the events that are unfinished until it is
    replay: int = 0
    group: Group | None = None
    fault: StepFailed | None = None  # it fails without running
    attempt: int = 0  # the last one that started
    is_open: bool = False  # that attempt has no outcome
    interruptions: int = 0
    failures: int = 0
    repairs: int = 0
    spent: Usage = NO_USAGE  # in the present attempt
    weight: int = 0  # its share of the bytes that are held in memory
    partition: str = ""

    @property
    def start_id(self) -> str:
        return f"{self.key}.{self.attempt}"


class Inbox:
    """It only reads. Once ``is_stale``, the log has been replaced and a new one is needed."""

    def __init__(self, journal: Journal, subscription: Subscription, report: bool = False) -> None:
        self._journal = journal
        self._subscription = subscription
        self._name = name = subscription.name
        self._report = report
        patterns = Patterns(subscription.patterns)
        self._match = patterns.match
        self._needles = (*patterns.needles, REDRIVEN.encode())
        self._filter = None if subscription.filter is None else Program(subscription.filter)
        self._groups: Joins | Windows | None = None
        if subscription.join:
            self._groups = Joins(subscription.join)
        elif subscription.window:
            self._groups = Windows(
                subscription.window, lambda start: bool(journal.places([window_key(name, start)]))
            )
        saved = cursor.load(journal.log, subscription)
        journal.catch_up()
        self._era = journal.era
        if saved is None or saved.mark.generation != journal.mark.generation:
            saved = cursor.Cursor(start := Mark(journal.mark.generation), start, [])
        self._mark, self._saved = saved.mark, saved
        self._resumed = saved.unfinished[::-1]
        self.unfinished: dict[str, None] = {}
        self._looked = 0.0

    @property
    def is_stale(self) -> bool:
        return self._era != self._journal.era

    @property
    def is_behind(self) -> bool:
        return bool(self._resumed) or self._mark.offset < self._journal.mark.offset

    def is_drained(self) -> bool:
        return not self.is_behind

    def may_want(self, event: Event) -> bool:
        return event.type == REDRIVEN or self._match(event.type)

    def jobs_for(self, event: Event) -> list[Job]:
        """What is owed for one event, wherever it is in the log. Not for joins and windows."""
        jobs = self._admit([event])
        for job in jobs:
            self.finish(job)
        return jobs

    def refresh(self) -> None:
        self._looked = time.time()
        self._journal.catch_up()

    def more(self) -> list[Job]:
        """The jobs in the next stretch of the log."""
        if self._resumed:
            event = self._journal.get(self._resumed.pop())
            return self._admit([event] if event else [])
        step = self._journal.scan(self._era, self._mark, self._needles, self._report)
        if step is None:
            return []
        jobs = self._admit(step[0])
        weight = (step[1].offset - self._mark.offset) // (len(jobs) or 1)
        for job in jobs:
            job.weight = weight
        self._mark = step[1]
        return jobs

    def expired(self, flush: bool) -> list[Job]:
        """The groups whose time is up, or with ``flush`` all of them."""
        if self._groups is None or self.is_behind:
            return []
        return self._of_groups(self._groups.close(math.inf if flush else self._looked))

    def owed(self, flush: bool = False) -> Iterator[Job]:
        """Every job up to now. Afterwards ``unfinished`` has the members of open groups."""
        self.refresh()
        while not self.is_stale and (self.is_behind or (jobs := self.expired(flush))):
            for job in self.more() if self.is_behind else jobs:
                self.finish(job)
                yield job

    def finish(self, job: Job) -> None:
        for id in job.causes:
            self.unfinished.pop(id, None)

    def save(self) -> None:
        """Call it only when the outcome of every finished job is durable."""
        self._journal.catch_up()
        unfinished = [*self.unfinished, *reversed(self._resumed)]
        now = cursor.Cursor(self._mark, self._journal.mark, unfinished)
        if not self.is_stale and now != self._saved:
            cursor.save(self._journal.log, self._subscription, now)
            self._saved = now

    def _admit(self, events: list[Event]) -> list[Job]:
        name, jobs, members = self._name, [], []
        joins, own = self._subscription.join, self._subscription.own_replies
        for event in events:
            if type(event) is Imported and name in event.answered:
                continue
            meta = event.meta
            if meta and meta.get("consumer") == name:
                if event.type == REDRIVEN:
                    jobs += self._of_redrive(event)
                if not own:
                    continue
            # A join counts a failed branch, whose payload its filter was not written for.
            stands_in = joins and event.error and self._match(branch_type(event))
            if not (self._match(event.type) or stands_in) or event.type[0] == "_":
                continue
            verdict = True if stands_in or not self._filter else self._judge(event)
            if verdict is False:
                continue
            fault = None if verdict is True else verdict
            if self._groups is None or fault:
                id = event.id
                job = Job(reply_id(name, id), event, event.thread, id, event.hops + 1, (id,))
                job.fault = fault
                jobs.append(job)
            else:
                members.append(event)
        return self._unanswered(jobs) + (self._gather(members) if members else [])

    def _judge(self, event: Event) -> bool | StepFailed:
        try:
            return self._filter is None or self._filter.accepts(event.as_dict())
        except (ValueError, RecursionError) as error:
            return StepFailed(f"The filter failed on this event: {error!s:.500}", kind="filter")

    def _gather(self, events: list[Event]) -> list[Job]:
        assert self._groups is not None
        keys = [member_key(self._name, event.id) for event in events]
        taken = self._journal.places(keys)
        # An event can have been answered alone, before the consumer had groups or by its filter.
        answered = self._journal.places([reply_id(self._name, event.id) for event in events])
        groups = []
        seen: set[int] = set()
        for event, key in zip(events, keys, strict=True):
            if reply_id(self._name, event.id) in answered:
                continue
            if key not in taken:
                self.unfinished[event.id] = None
                groups += self._groups.add(event)
            elif taken[key] not in seen:
                seen.add(taken[key])
                start = self._journal.settled_by(key)
                group = start and start.type == STARTED and Group.recorded_in(start)
                if group and group.members[0] == event.id:
                    groups.append(group)
        return self._of_groups(groups)

    def _of_groups(self, groups: list[Group]) -> list[Job]:
        return self._unanswered([job for group in groups for job in self._of_group(group, 0)])

    def _of_group(self, group: Group, replay: int) -> list[Job]:
        if not (members := [event for id in group.members if (event := self._journal.get(id))]):
            return []
        first, anchor = members[0], group.members[0]
        key, hops = reply_id(self._name, anchor, replay), max(m.hops for m in members) + 1
        job = Job(key, first, first.thread, first.id, hops, group.members, replay, group)
        if group.window:  # it has no one cause, so it starts a thread
            job.thread, job.parent = reply_id(self._name, anchor), None
        elif isinstance(self._groups, Joins) and not replay:
            types = [branch_type(member) for member in current(members)]
            if missing := self._groups.missing(types):
                job.fault = StepFailed(
                    f"The join closed without {missing}. It had: {', '.join(types):.500}. "
                    "Redrive it to run with those.",
                    kind="join_timeout",
                )
        return [job]

    def _of_redrive(self, order: Event) -> list[Job]:
        replay = order.meta.get("replay", 1)
        failed = None if order.meta.get("dismissed") else self._journal.get(order.parent or "")
        if failed and (group := Group.recorded_in(failed)):
            jobs = self._of_group(group, replay)
        elif failed and (event := self._journal.get(failed.parent or "")):
            key = reply_id(self._name, event.id, replay)
            jobs = [Job(key, event, event.thread, event.id, event.hops + 1, (), replay)]
            if (verdict := self._judge(event)) is False:
                return []
            jobs[0].fault = None if verdict is True else verdict
        elif isinstance(order, Imported) and isinstance(id := order.meta.get("event"), str):
            key = reply_id(self._name, id, replay)  # the site that ordered it waits for this
            jobs = [Job(key, order, order.thread, id, order.hops, (), replay)]
            jobs[0].fault = StepFailed(
                "The consumer's log has archived this event. Dispatch it anew.", kind="archived"
            )
        else:
            return []
        for job in jobs:
            job.causes = (order.id,)
        return jobs

    def _unanswered(self, jobs: list[Job]) -> list[Job]:
        if not jobs:
            return jobs
        known = self._journal.places([id for job in jobs for id in (job.key, f"{job.key}.1")])
        owed = [job for job in jobs if job.key not in known]
        for job in owed:
            for id in job.causes:
                self.unfinished[id] = None
            if known and f"{job.key}.1" in known:
                self._recall(job)
        return owed

    def _recall(self, job: Job) -> None:
        """Take up the attempts that an earlier process made."""
        journal = self._journal
        while journal.places([f"{job.key}.{job.attempt + 1}"]):
            job.attempt += 1
            ending = journal.get(f"{job.start_id}.failed")
            job.is_open = ending is None
            job.interruptions += job.is_open
            job.failures += bool(ending and ending.meta.get("counts"))
            repairs = (n for n in count() if not journal.places([f"{job.start_id}.repair{n + 1}"]))
            job.repairs += next(repairs)
