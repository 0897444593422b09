"""Where steps run: on the consumer's own thread, or on a few others."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from queue import Empty, Queue, SimpleQueue
from typing import TYPE_CHECKING, Protocol

from trueup.errors import TrueupError
from trueup.events.errors import StepFailed
from trueup.events.journal import logger
from trueup.events.outcomes import Answer
from trueup.usage import NO_USAGE

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.journal import Journal
    from trueup.events.outcomes import Scribe
    from trueup.events.protocol import Hold
    from trueup.events.spec import Spec

_BURST = 0.01  # quick, repeatable steps start together for about this many seconds
_MAX_BURST = 512


class Context:
    """What the steps of one consumer share. Their processes inherit ``hold``."""

    def __init__(self, journal: Journal, spec: Spec, scribe: Scribe, hold: Hold) -> None:
        self.journal, self.spec, self.scribe, self.hold = journal, spec, scribe, hold
        self.is_cancelled = False
        self._killers: set[Callable[[], object]] = set()

    @contextmanager
    def stoppable(self, kill: Callable[[], object]) -> Iterator[None]:
        """``kill`` is called if the consumer stops while the block runs."""
        self._killers.add(kill)
        try:
            if self.is_cancelled:
                kill()
            yield
        finally:
            self._killers.discard(kill)

    def cancel(self) -> bool:
        """Whether there was anything to kill."""
        self.is_cancelled = True
        killers = self._killers.copy()
        for kill in killers:
            kill()
        return bool(killers)


class Step(Protocol):
    """If ``is_inline`` and nothing runs beside it, it runs on the thread that called ``run``.

    Unless it ``can_replay``, running it is an effect that no recording can stand in for.
    """

    is_inline: bool
    can_replay: bool

    def run(self, job: Job, context: Context) -> Answer: ...


class Workers:
    def __init__(self, context: Context, step: Step) -> None:
        self._context, self._step = context, step
        self.is_inline = step.is_inline and context.spec.concurrency == 1
        self._capacity = context.spec.concurrency
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        # Before Python 3.13, a SimpleQueue waits for ever if its timeout passes during a signal.
        self._results: Queue[tuple[Job, Answer | BaseException] | None] = Queue()
        self._threads: list[threading.Thread] = []
        self._finished: list[tuple[Job, Answer]] = []
        self._burst: deque[Job] = deque()  # started, and waiting for this thread
        self.running = 0

    @property
    def room(self) -> int:
        return 0 if self._burst else self._capacity - self.running

    def start(self, jobs: list[Job]) -> None:
        if self.is_inline:
            self._burst += jobs
            if self._burst:
                self._run_here()
            return
        self.running += len(jobs)
        while len(self._threads) < self.running:
            # Daemon threads: a model call cannot be cancelled, and must not hold up Ctrl-C.
            thread = threading.Thread(target=copy_context().run, args=[self._serve], daemon=True)
            self._threads.append(thread)
            thread.start()
        for job in jobs:
            self._jobs.put(job)

    def _run_here(self) -> None:
        """If steps turn slow, the rest wait, so that outcomes are written and a stop is seen."""
        began, count, spent = time.monotonic(), 0, 0.0
        while self._burst and spent < 2 * _BURST:
            job = self._burst.popleft()
            self._finished.append((job, self._attempt(job)))
            count, spent = count + 1, time.monotonic() - began
        if self._context.spec.repeatable:
            fit = int(_BURST * count / max(spent, 1e-9))
            self._capacity = max(1, min(fit, self._capacity * 2, _MAX_BURST))

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                self._results.put((job, self._attempt(job)))
            except BaseException as error:  # such as SystemExit, which is for the whole consumer
                self._results.put((job, error))

    def _attempt(self, job: Job) -> Answer:
        job.spent = NO_USAGE
        try:
            answer = self._step.run(job, self._context)
        except TrueupError as error:
            answer = Answer(error=error)
        except Exception as error:
            name = self._context.spec.name
            logger.error("%s failed on the event %s", name, job.event.id, exc_info=True)
            answer = Answer(error=StepFailed(f"{type(error).__name__}: {error}", kind="exception"))
        if job.spent.lines:
            return answer._replace(meta={**(answer.meta or {}), "usage": job.spent.as_dict()})
        return answer

    def wake(self) -> None:
        """End the wait for results, from any thread."""
        self._results.put(None)

    def results(self, wait: float) -> list[tuple[Job, Answer]]:
        """What has finished, after waiting up to ``wait`` seconds for the first."""
        with suppress(Empty):
            while not (self.is_inline and self._finished):
                result, wait = self._results.get(bool(wait), wait or None), 0
                if result is None:
                    continue
                job, answer = result
                self.running -= 1
                if isinstance(answer, BaseException):
                    raise answer
                self._finished.append((job, answer))
        finished, self._finished = self._finished, []
        return finished

    def close(self) -> list[tuple[Job, Answer]]:
        """Kill what still runs. Its start stays open, for the next process to recover."""
        finished = self.results(0)
        for _ in self._threads:
            self._jobs.put(None)
        if self.running and self._context.cancel():
            deadline = time.monotonic() + 5
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))
        self._threads, self._results, self.running = [], Queue(), 0
        return finished
