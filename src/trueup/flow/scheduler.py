"""Starts each node when its dependencies are done, and journals what comes back."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import Empty, Queue

from trueup.calls.events import log
from trueup.errors import StoreError
from trueup.flow import work
from trueup.flow.entries import Entry, Status
from trueup.flow.errors import GraphError
from trueup.flow.fleet.crew import ClusterLost, Crew, FleetError
from trueup.flow.graph import Node
from trueup.flow.job import Job, Outcome, Task
from trueup.flow.journal import Journal
from trueup.flow.pace import HOLD
from trueup.flow.spread import SPREADS, Recall, Spread
from trueup.flow.values import Packed


class Watcher:
    """Hears of a run's progress, on the thread that started the run."""

    def opened(self, spread: Spread) -> None: ...

    def finished(self, spread: Spread, outcomes: list[Outcome]) -> None: ...


class Scheduler:
    """With no ``journal`` it keeps no history, as a forecast needs."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        job_for: Callable[[Node, dict[str, Packed]], Job],
        recall: Recall,
        journal: Journal | None,
        watcher: Watcher,
    ) -> None:
        self.nodes, self.job_for, self.recall = nodes, job_for, recall
        self.journal, self.watcher = journal, watcher
        self.values: dict[str, Packed] = {}
        self.statuses: dict[str, Status] = {}  # a node that never began has none
        self.errors: dict[str, BaseException] = {}
        self._unmet = {name: len(node.needs) for name, node in nodes.items()}
        self._dependants: dict[str, list[str]] = {name: [] for name in nodes}
        for name, node in nodes.items():
            for need in node.needs:
                self._dependants[need].append(name)
        self._ready = deque(name for name, unmet in self._unmet.items() if not unmet)
        self._active: deque[Spread] = deque()
        self._out: dict[Future[list[Outcome]], tuple[Spread, list[Task]]] = {}
        self._back: Queue[Future[list[Outcome]]] = Queue()
        self._unannounced: dict[str, Task] = {}
        self._urgent = self._broken = self._holding = False

    def run(self, crew: Crew) -> None:
        self._crew = crew
        try:
            while True:
                while self._ready and not self._broken:
                    self._open(self.nodes[self._ready.popleft()])
                batches = self._batches(crew.capacity, crew.is_own)
                self._write()
                for spread, tasks in batches:
                    self._send(spread, tasks)
                if not self._out:
                    return
                self._collect()
        finally:
            for future in self._out:
                future.cancel()
            self._urgent = True
            self._write()

    def _send(self, spread: Spread, tasks: list[Task]) -> None:
        job, segments = spread.job, self.journal.segments if self.journal else 0
        if not spread.is_sent:
            job.rests_on, spread.is_sent = segments, True
            self._crew.share(job)
        if job.node.kind == "scan":
            tasks = [task._replace(rests_on=segments) for task in tasks]
        self._await(self._crew.submit(work.perform, job, tasks, work.lost), spread, tasks)

    def _run_here(self, spread: Spread, task: Task) -> None:
        """An item that a worker handed back, because the project's files are not there."""
        if not spread.came_home:
            log.warning("%s uses the project's files, so it runs on the driver.", task.target)
        spread.came_home = True
        spread.out += 1
        tasks = [task._replace(attempt=task.attempt + 1)]
        self._await(self._crew.home.submit(work.perform, spread.job, tasks), spread, tasks)

    def _await(self, future: Future[list[Outcome]], spread: Spread, tasks: list[Task]) -> None:
        self._out[future] = spread, tasks
        future.add_done_callback(self._back.put)

    def _open(self, node: Node) -> None:
        inputs = {local: self.values[name] for local, name in node.deps.items()}
        try:
            spread = SPREADS[node.kind](self.job_for(node, inputs), self.recall)
            self._log(spread.open(self.values[node.over] if node.over else None))
        except StoreError:
            raise
        except Exception as error:  # from the user's key or fingerprint, or about their items
            entry = Entry(target=node.name, status="failed", start=time.time())
            work.note_error(entry, error)
            self._log(entry)
            self.statuses[node.name], self.errors[node.name] = "failed", error
            self._broken = True  # so that no more is paid for a run that cannot end well
            return
        spread.pace = self._crew.pace()
        self.watcher.opened(spread)
        if spread.queue:
            self._active.append(spread)
        else:
            self._close(spread)

    def _batches(self, workers: int, on_threads: bool) -> list[tuple[Spread, list[Task]]]:
        """Nodes take turns, so that a long map does not hold up the others."""
        batches: list[tuple[Spread, list[Task]]] = []
        held = []
        while self._active and len(self._out) + len(batches) < workers and not self._broken:
            spread = self._active.popleft()
            if not spread.queue:
                continue
            if on_threads and spread.out and spread.pace.is_better_alone():
                held.append(spread)
                continue
            tasks = spread.batch(workers)
            batches.append((spread, tasks))
            self._unannounced[tasks[0].target] = tasks[0]
            self._urgent = self._urgent or spread.job.node.retry is not None
            spread.out += 1
            if spread.queue:
                self._active.append(spread)
        self._active += held
        self._holding = bool(held)
        return batches

    def _collect(self) -> None:
        unwritten = self.journal is not None and (self.journal.unwritten or self._unannounced)
        try:
            self._take(self._crew.wait(self._back, HOLD if unwritten or self._holding else None))
            while True:
                self._take(self._back.get_nowait())
        except Empty:
            return

    def _take(self, future: Future[list[Outcome]]) -> None:
        spread, tasks = self._out.pop(future)
        self._unannounced.pop(tasks[0].target, None)
        try:
            outcomes, was_queued = future.result(), bool(spread.queue)
        except (FleetError, ClusterLost):
            raise
        except Exception as error:  # never a body's own, which comes back as an outcome
            raise GraphError(
                f"The executor could not run the {spread.job.node}: {error!r}. For a process "
                "pool, the functions must be importable."
            ) from error
        spread.out -= 1
        if not spread.is_abandoned:
            spread.queue.extendleft(reversed(tasks[len(outcomes) :]))
        for task, outcome in zip(tasks, outcomes, strict=False):
            entry = outcome.entry
            self._log(entry)
            if entry["status"] == "running":
                self._run_here(spread, task)
                continue
            spread.session = outcome.session
            spread.take(task, entry)
            if outcome.error is not None:
                self.errors[task.target] = outcome.error
                if work.ends_the_node(outcome):
                    spread.abandon()
        spread.pace.hear([outcome.entry for outcome in outcomes])
        self.watcher.finished(spread, outcomes)
        if spread.queue and not was_queued:
            self._active.append(spread)
        elif not spread.queue and not spread.out:
            self._close(spread)
        # A result is on record before anything is built on it, or an effect could come back
        # after a kill with other arguments, and pass for a new one.
        self._urgent = self._urgent or spread.job.node.kind == "scan"

    def _close(self, spread: Spread) -> None:
        self._log(spread.close())
        self.statuses[spread.name] = spread.status
        self._urgent = True
        if spread.status == "done":
            self.values[spread.name] = spread.value
            for name in self._dependants[spread.name]:
                self._unmet[name] -= 1
                if not self._unmet[name]:
                    self._ready.append(name)

    def _log(self, entry: Entry | None) -> None:
        if entry is not None and self.journal is not None:
            self.journal.unwritten.append(entry)

    def _write(self) -> None:
        journal = self.journal
        if journal is not None and (journal.may_write() or self._urgent):
            journal.unwritten += [task.entry("running") for task in self._unannounced.values()]
            journal.flush()
            self._unannounced.clear()
            self._urgent = False
