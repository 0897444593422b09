"""What a worker is given, and what it keeps while a body runs. A job and its tasks pickle."""

from __future__ import annotations

import copy
import inspect
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from trueup.calls.visit import current_visit
from trueup.evidence import FULL, EvidencePolicy
from trueup.flow.classes import Classes
from trueup.flow.entries import Entry, Status
from trueup.flow.errors import Halt
from trueup.flow.fleet.crew import here
from trueup.flow.graph import Node
from trueup.flow.state import State
from trueup.flow.threads import SharedLoop
from trueup.flow.values import Packed, digest, unpack
from trueup.prompts.folder import PromptFolder, Resolved

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.store.key import Key
    from trueup.store.protocol import Store


@dataclass
class Sitting:
    """One ``run``, ``resume`` or ``plan``. If ``dry``, nothing is sent, done or written."""

    run_id: str
    flow: str
    root: Path
    state: State
    params: Mapping[str, Any]
    force: frozenset[str]
    left_out: frozenset[str]  # the nodes that the targets do not need
    code: Mapping[str, str | None]  # the project's loaded files when it began
    classes: Classes
    dry: bool = False
    rehearsal: bool = False  # calls are made, but nothing is done or written
    evidence: EvidencePolicy = FULL
    is_over: bool = False
    home: object = field(default_factory=here)
    loop: SharedLoop = field(default_factory=SharedLoop)
    unwritten: dict[Path, bytes] = field(default_factory=dict)  # what a dry run would write

    @property
    def stopped(self) -> bool:
        """After Ctrl-C, and on a worker once the item in hand has to go back to the driver."""
        visit = current_visit.get()
        return self.is_over or (visit is not None and (visit.is_over or visit.lacks is not None))

    def need_files(self) -> None:
        if visit := current_visit.get():
            visit.need_folder("for the files of a workflow")


@dataclass
class Job:
    """All that the items of one node share."""

    sitting: Sitting
    node: Node
    caller: LLMCaller | None
    prompts: PromptFolder
    packed_inputs: dict[str, Packed]
    key_parts: dict[str, str] | str = ""  # for a cached node; or why it cannot be reused
    is_rekeyed: bool = False
    rests_on: int = 0  # the journal's first so many segments hold its inputs

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return {name: unpack(packed) for name, packed in self.packed_inputs.items()}

    @cached_property
    def params(self) -> dict[str, Any]:
        return copy.deepcopy({**self.node.params, **self.sitting.params})

    @cached_property
    def is_async(self) -> bool:
        body = self.node.body
        return any(map(inspect.iscoroutinefunction, (body, inspect.unwrap(body))))

    @cached_property
    def keeps_results(self) -> bool:
        return self.sitting.evidence.content == "full"

    def __getstate__(self) -> dict[str, Any]:
        """Less what only the driver uses."""
        node = replace(self.node, caller=self.caller, key=None, external_fingerprint=None)
        state = {name: each for name, each in vars(self).items() if name != "inputs"}
        return state | {"node": node}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.sitting.classes.include(self.node.body)


class Task(NamedTuple):
    """One attempt at a node, or at the item ``key``. ``leading`` is the item and the carry."""

    target: str
    key: str | None = None
    leading: tuple[Packed, ...] = ()
    attempt: int = 1
    failures: int = 0
    receipt: str | None = None  # of the effect that stopped an earlier attempt
    expected: str | None = None  # the digest of a finished result that could not be restored
    session: dict[str, Any] | None = None  # from the item before, in an agent scan
    rests_on: int = 0  # in a scan, where it grows with each item
    answers: Mapping[str, Any] | None = None  # to the checkpoints of earlier attempts, by digest

    def entry(self, status: Status) -> Entry:
        entry = Entry(target=self.target, status=status, start=time.time(), attempt=self.attempt)
        if self.failures:
            entry["failures"] = self.failures
        if self.receipt:
            entry["receipt"] = self.receipt
        if self.expected:
            entry["expected"] = self.expected
        return entry


class Outcome(NamedTuple):
    entry: Entry
    error: BaseException | None = None
    missed: tuple[Store, Key] | None = None  # in a dry run, the call that has no recording
    session: dict[str, Any] | None = None  # that of the entry, with its transcript
    is_uncounted: bool = False  # its calls were counted on a copy of the caller


class Trace:
    """What one attempt has done so far."""

    def __init__(self, job: Job, task: Task) -> None:
        self.job, self.task, self.sitting = job, task, job.sitting
        self.entry = task.entry("done")
        self.prompts: dict[str, Resolved] = {}
        self.written: dict[str, bytes] = {}  # kept only for a cached node
        self.passed_over: dict[Path, bytes] = {}  # writes that a finished body need not repeat
        self.effects: dict[str, dict[str, int]] = {}  # by site, each key and its turn
        self.unreusable = ""  # why the result depends on more than its key covers
        self.error: BaseException | None = None  # it stands even if the body catches it
        self.missed: tuple[Store, Key] | None = None
        self.session: dict[str, Any] | None = None

    @property
    def forced(self) -> bool:
        force = self.sitting.force
        return self.job.node.name in force or self.task.target in force

    def go_on(self) -> None:
        """Nothing is begun after Ctrl-C, nor by a body that caught its own halt."""
        if self.sitting.stopped or self.entry["status"] != "done":
            raise Halt

    def halt(self, status: Status, error: BaseException | None = None) -> NoReturn:
        self.entry["status"], self.error = status, error
        raise error or Halt

    def read(self, path: str | os.PathLike[str]) -> bytes:
        """Read a file, and note it as something that the result depends on."""
        self.sitting.need_files()
        file, reads = self.sitting.root / path, self.entry.setdefault("reads", {})
        unwritten = self.passed_over or self.sitting.unwritten
        planned = unwritten.get(file.resolve()) if unwritten else None
        name = Path(path).as_posix()
        try:
            data = file.read_bytes() if planned is None else planned
        except OSError:
            reads.setdefault(name, None)
            raise
        reads.setdefault(name, digest(data))
        return data
