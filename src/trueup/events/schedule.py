"""Which jobs may run now: each partition in order, one job at a time, retries included."""

from __future__ import annotations

import heapq
import json
import time
from collections import deque
from typing import TYPE_CHECKING

from trueup.events.errors import StepFailed
from trueup.events.filters import Program

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.spec import Spec

MAX_JOBS = 2000
MAX_WEIGHT = 16 << 20


class Schedule:
    def __init__(self, spec: Spec) -> None:
        by_thread = spec.partition in (None, ".thread")
        self._program = None if by_thread else Program(spec.partition or "")
        self._least = spec.concurrency
        self._behind: dict[str, deque[Job] | None] = {}  # for each partition that has a job out
        self._delayed: list[tuple[float, str, Job]] = []
        self._weight = 0
        self.size = 0
        self.ready: deque[Job] = deque()

    @property
    def is_full(self) -> bool:
        """A backlog stays in the log, so that memory does not grow with it."""
        return self.size >= self._least and (self.size >= MAX_JOBS or self._weight >= MAX_WEIGHT)

    def add(self, jobs: list[Job]) -> None:
        behind = self._behind
        self.size += len(jobs)
        for job in jobs:
            self._weight += job.weight
            job.partition = name = self._partition(job) if self._program else job.thread
            if job.group and job.group.window:
                job.partition = name = ""  # windows run in order
            if name not in behind:
                behind[name] = None
                self.ready.append(job)
            elif (queue := behind[name]) is None:
                behind[name] = deque([job])
            else:
                queue.append(job)

    def _partition(self, job: Job) -> str:
        assert self._program is not None
        try:
            return json.dumps(self._program.first(job.event.as_dict()), sort_keys=True)
        except (ValueError, RecursionError) as error:
            message = f"The partition expression failed on this event: {error!s:.500}"
            job.fault = job.fault or StepFailed(message, kind="filter")
            return job.key

    def finish(self, job: Job) -> None:
        self.size -= 1
        self._weight -= job.weight
        if queue := self._behind[job.partition]:
            self.ready.append(queue.popleft())
        else:
            del self._behind[job.partition]

    def delay(self, job: Job, seconds: float) -> None:
        heapq.heappush(self._delayed, (time.monotonic() + seconds, job.key, job))

    def wake(self) -> None:
        while self._delayed and self._delayed[0][0] <= time.monotonic():
            self.ready.appendleft(heapq.heappop(self._delayed)[2])
