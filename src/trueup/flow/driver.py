"""Starts and resumes runs: the lease, the manifest, what earlier sittings left, and the summary."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from trueup.calls.meter import Meter
from trueup.errors import ConfigError
from trueup.flow import values
from trueup.flow.calling import route_of
from trueup.flow.checkpoints import approval_name
from trueup.flow.classes import Unrestorable
from trueup.flow.entries import Entry, node_of, usage_of
from trueup.flow.errors import FlowError, RunChanged
from trueup.flow.fleet.crew import ClusterLost, FleetError, check_means, open_crew
from trueup.flow.job import Sitting, Task
from trueup.flow.journal import Journal
from trueup.flow.prepared import Flow
from trueup.flow.progress import watching
from trueup.flow.run import Run, RunStatus, manifest_name, new_id
from trueup.flow.scheduler import Scheduler
from trueup.prompts.template import PromptError

MAX_NAMED = 6
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_START_ANEW = "start a new run, in which unchanged calls replay and effects run again."
_DROPPED = {"target", "start", "seconds", "calls", "reads", "writes", "effects", "cache", "error"}


@dataclass(frozen=True)
class Means:
    """``workers`` bounds the tasks that are out at once, on any executor."""

    workers: int | None = None
    executor: Executor | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_means(self.executor, self.workers)


def start(flow: Flow, means: Means) -> Run:
    journal = Journal(flow.state, new_id(), flow.evidence)
    first = next(iter(flow.graph.values()))
    manifest: dict[str, Any] = {
        "flow": flow.name,
        "start": time.time(),
        "root": str(flow.root),
        "file": next((node.file for node in flow.graph.values() if not node.mount), first.file),
        "nodes": {name: node.describe() for name, node in flow.graph.items()},
        "stores": {name: _store(flow, name) for name in flow.graph},
        "targets": flow.targets,
        "force": flow.force,
        "params": flow.params,
        "python": PYTHON,
        "code": flow.bound_files(flow.code),
        "binding": flow.binding(),
    }
    with journal.lease():
        flow.state.create(manifest_name(journal.run_id), manifest, durable=True)
        return _sit(flow, journal, Past(flow, journal), means, manifest["code"])


def resume(flow: Flow, run: Run, means: Means) -> Run:
    journal = Journal(flow.state, run.run_id, flow.evidence)
    with journal.lease() as waited:
        past, summary = Past(flow, journal), flow.state.read(journal.summary) or {}
        imported = summary.get("code", {})
        if changes := [*flow.changes(run.manifest, imported), *past.changed_models()]:
            if (python := run.manifest.get("python", PYTHON)) != PYTHON:
                raise RunChanged(
                    f"The run {run.run_id} began under {python}, and this is {PYTHON}, so its "
                    f"compiled code cannot be compared. Resume it under {python}, or {_START_ANEW}"
                )
            more = f", and {len(changes) - MAX_NAMED} more" * (len(changes) > MAX_NAMED)
            raise RunChanged(
                f"The run {run.run_id} cannot be resumed, because this changed since it began: "
                f"{', '.join(changes[:MAX_NAMED])}{more}. Undo that, or {_START_ANEW}"
            )
        ended = summary.get("segments") == journal.segments and summary["status"]
        if ended == "done" or (ended == "failed" and waited):  # another process just tried
            run = Run(flow.state, run.run_id, flow.classes)
            run.summary = summary
            return run
        return _sit(flow, journal, past, means, imported)


def schedule(scheduler: Scheduler, flow: Flow, sitting: Sitting, means: Means) -> None:
    cargo = partial(flow.cargo, sitting)
    with open_crew(means.executor, means.workers, cargo) as crew, closing(sitting.loop):
        try:
            scheduler.run(crew)
        finally:
            sitting.is_over = True


class Past:
    """The last entry of each target, less what a resume does not need."""

    def __init__(self, flow: Flow, journal: Journal) -> None:
        self.flow, self.run_id = flow, journal.run_id
        self.meter = Meter()
        self.latest: dict[str, Any] = {}
        self.aliases: set[tuple[str, ...]] = set()
        self.asked: dict[str, set[str]] = {}  # the digests of each target's checkpoints
        for entry in journal:
            if "checkpoint" in entry:
                self.asked.setdefault(entry["target"], set()).add(entry["checkpoint"]["digest"])
            if "attempt" in entry:
                self.latest[entry["target"]] = {k: v for k, v in entry.items() if k not in _DROPPED}
            if calls := entry.get("calls"):
                self.meter.add(usage_of(calls))
                node = node_of(entry["target"])
                self.aliases |= {(node, *call["alias"]) for call in calls if "alias" in call}

    def recall(self, task: Task) -> Entry | Task:
        entry: Entry | None = self.latest.pop(task.target, None)
        if entry is None:
            return task
        status, expected = entry["status"], entry.get("expected") or entry.get("withheld")
        if status == "done" and "value" in entry:
            with suppress(Unrestorable):
                self.flow.classes.attach(entry["value"])
                return entry
            expected = values.digest(entry["value"])
        if status == "retrying" and entry["due"] > time.time():
            return entry
        is_shown = status == "paused" and "withheld" not in entry["checkpoint"]
        answers = self._answers(task.target)
        if is_shown and entry["checkpoint"]["digest"] not in answers:
            return entry
        again = entry["attempt"] + 1, entry.get("failures", 0), entry.get("receipt"), expected
        return Task(task.target, task.key, task.leading, *again, task.session, answers=answers)

    def changed_models(self) -> Iterator[str]:
        for name, alias, route in sorted(self.aliases):
            node, now = self.flow.graph.get(name), None
            with suppress(ConfigError):
                now = route_of(node.caller, alias) if node and node.caller else None
            if now != route:
                yield f"the model {alias} of the node {name}"

    def _answers(self, target: str) -> dict[str, Any]:
        """Read ahead of the body: ``ctx.checkpoint`` is not awaited, so it must not block."""
        return {
            digest: approval["data"]
            for digest in self.asked.pop(target, ())
            if (approval := self.flow.state.read(approval_name(self.run_id, {"digest": digest})))
        }


def _sit(flow: Flow, journal: Journal, past: Past, means: Means, code: dict[str, Any]) -> Run:
    sitting = flow.sitting(journal.run_id)
    status: RunStatus = "interrupted"
    with watching(past.meter, means.progress) as watcher:
        scheduler = Scheduler(flow.nodes, partial(flow.job, sitting), past.recall, journal, watcher)
        try:
            schedule(scheduler, flow, sitting, means)
            found = set(scheduler.statuses.values())
            status = "pending" if found & {"paused", "retrying"} else "done"
            status = "failed" if found & {"failed", "ambiguous"} else status
        except (FleetError, ClusterLost) as fault:
            fault.run_id = journal.run_id
            raise
        finally:
            usage = past.meter.total()
            loaded = flow.bound_files(flow.loaded_code())
            imported = {k: v for k, v in loaded.items() if k not in flow.code}
            summary = {
                "status": status,
                "end": time.time(),
                "segments": journal.segments,
                "nodes": {name: scheduler.statuses.get(name, "waiting") for name in flow.nodes},
                "spent": usage.lines,
                "saved": usage.saved_lines,
                "code": imported | code,
            }
            flow.state.put(journal.summary, summary)
    run = Run(flow.state, journal.run_id)
    run.summary, run.packed, run.errors = summary, scheduler.values, scheduler.errors
    run.unstored = journal.unfinished
    for error in run.errors.values():
        if isinstance(error, FlowError | PromptError):
            vars(error)["run_id"] = run.run_id
            raise error
    return run


def _store(flow: Flow, name: str) -> str | None:
    """Where a report finds the node's recordings, if not in the state."""
    store = flow.graph[name].store
    return None if store is None else str(store)
