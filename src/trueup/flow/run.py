"""A run, read from its state. None of this needs the user's code."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, TypeAlias

from trueup.errors import ConfigError
from trueup.flow import values
from trueup.flow.classes import Classes, Unrestorable
from trueup.flow.entries import Entry, node_of, usage_of
from trueup.flow.journal import Journal
from trueup.flow.state import State
from trueup.usage import Line, Usage

RunStatus: TypeAlias = Literal["done", "pending", "failed", "running", "interrupted"]

_MANIFEST = re.compile(r"runs/(\d{8}-\d{6}-[0-9a-f]{8})\.json")


def new_id() -> str:
    """Ids sort by their start."""
    seconds, micros = divmod(time.time_ns() // 1000, 10**6)
    start = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    return f"{start}-{micros:05x}{os.urandom(2).hex()[:3]}"


def manifest_name(run_id: str) -> str:
    return f"runs/{run_id}.json"


def run_ids(state: State) -> list[str]:
    """Newest first."""
    return [match[1] for match in map(_MANIFEST.fullmatch, state.names("runs/")) if match][::-1]


def runs_of(state: State, flow: str | None = None) -> Iterator[Run]:
    """Newest first."""
    runs = (Run(state, run_id) for run_id in run_ids(state))
    return (run for run in runs if flow is None or run.flow == flow)


class Run:
    """A snapshot of the run ``run_id`` of the workflow ``flow``. Each part is read on first use.

    ``errors`` holds the exceptions behind ``failures``, if they were raised in this process.
    """

    def __init__(self, state: State, run_id: str, classes: Classes | None = None) -> None:
        name = manifest_name(run_id)
        manifest = state.read(name) if _MANIFEST.fullmatch(name) else None
        if manifest is None:
            raise ConfigError(f"There is no run {run_id!r} in {state.store}. See `trueup runs`.")
        self.state, self.run_id, self.classes = state, run_id, classes or Classes()
        self.manifest: dict[str, Any] = manifest
        self.flow: str = manifest["flow"]
        self.errors: dict[str, BaseException] = {}
        self.unstored: dict[str, Entry] = {}  # in full, where an evidence policy stored less

    def __repr__(self) -> str:
        failures = "".join(
            f", {target}: {error['message']!r}" for target, error in list(self.failures.items())[:3]
        )
        return f"Run({self.run_id!r}, status={self.status!r}{failures})"

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """``None`` while a process holds the run, and after that process was killed."""
        journal = Journal(self.state, self.run_id)
        return None if journal.holder() else self.state.read(journal.summary)

    @cached_property
    def status(self) -> RunStatus:
        if self.summary is not None:
            status: RunStatus = self.summary["status"]
            return status
        holder = Journal(self.state, self.run_id).holder()
        return "running" if holder and holder.is_running else "interrupted"

    @cached_property
    def usage(self) -> Usage:
        """What the run has spent over all its resumes, and in ``saved`` what it replayed."""
        if self.summary is None:
            return usage_of(call for entry in self.history() for call in entry.get("calls", ()))
        return Usage.of(*(map(Line._make, self.summary[part]) for part in ("spent", "saved")))

    def history(self, target: str | None = None) -> Iterator[Entry]:
        """The entries of every attempt, or of one node's or item's, oldest first."""
        for entry in Journal(self.state, self.run_id):
            if target in (None, entry["target"], node_of(entry["target"])):
                yield entry

    @cached_property
    def latest(self) -> dict[str, Entry]:
        """The last entry of each node and item."""
        return {entry["target"]: entry for entry in self.history()} | self.unstored

    @cached_property
    def unfinished(self) -> list[Entry]:
        """The nodes and items that failed, or that wait for an approval, a decision or a time."""
        return [
            entry
            for entry in self.latest.values()
            if entry["status"] != "done" and ("attempt" in entry or "error" in entry)
        ]

    @property
    def failures(self) -> dict[str, dict[str, str]]:
        """The ``kind`` and ``message`` of each failure that stands, by node or item."""
        failed = (entry for entry in self.unfinished if entry["status"] in ("failed", "ambiguous"))
        return {entry["target"]: entry["error"] for entry in failed}

    @property
    def checkpoints(self) -> dict[str, Any]:
        """The payload of each checkpoint that the run stopped at, by the name to approve."""
        return {name: values.plain(e["checkpoint"]["payload"]) for name, e in self.paused().items()}

    @property
    def due(self) -> float | None:
        """When the next retry may be made, as ``time.time()`` counts."""
        return min((entry["due"] for entry in self.unfinished if "due" in entry), default=None)

    def paused(self) -> dict[str, Entry]:
        """A label that two nodes share is told apart as ``node:name``."""
        by_label: dict[str, list[Entry]] = {}
        for entry in self.unfinished:
            if entry["status"] == "paused":
                by_label.setdefault(entry["checkpoint"]["label"], []).append(entry)
        return {
            label if len(group) == 1 else f"{entry['target']}:{entry['checkpoint']['name']}": entry
            for label, group in by_label.items()
            for entry in group
        }

    @cached_property
    def packed(self) -> dict[str, values.Packed]:
        """The stored result of each finished node."""
        found = {}
        for name, node in self.manifest["nodes"].items():
            entry = self.latest.get(name)
            if entry is None or entry["status"] != "done":
                continue
            is_map = node["kind"] == "map"
            parts = [self.latest[f"{name}@{key}"] for key in entry["keys"]] if is_map else [entry]
            if all("value" in part for part in parts):
                found[name] = [part["value"] for part in parts] if is_map else entry["value"]
        return found

    @cached_property
    def artifacts(self) -> Mapping[str, Any]:
        """The result of each finished node. A model whose class is not loaded is a dict."""
        return _Artifacts(self)

    def value(self, name: str) -> Any:
        try:
            return values.unpack(self.classes.attach(self.packed[name]))
        except Unrestorable:
            return values.plain(self.packed[name])


class _Artifacts(Mapping[str, Any]):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._run.packed:
            cause = next(iter(self._run.errors.values()), None)
            raise KeyError(f"{name} has no result in {self._run!r}") from cause
        if name not in self._values:
            self._values[name] = self._run.value(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.packed)

    def __len__(self) -> int:
        return len(self._run.packed)

    def __repr__(self) -> str:
        return repr(dict(self))
