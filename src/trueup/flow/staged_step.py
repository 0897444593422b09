"""The step of an agent node: ``agent()`` in a staged folder, whose files are part of its answer."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from trueup import credentials
from trueup.agents import staging
from trueup.agents.control import Cancel
from trueup.agents.errors import StagingError
from trueup.agents.project import Project
from trueup.agents.sessions import Session
from trueup.agents.slots import fleet_slot, holding, take_slot
from trueup.agents.staged_tools import file_tools
from trueup.agents.staging import Harvest
from trueup.agents.step import AgentStep
from trueup.agents.task import Task
from trueup.calls.caller import LLMCaller
from trueup.calls.io import IO
from trueup.calls.scope import current_scope
from trueup.calls.step import Live, unrecorded
from trueup.errors import StoreError, TrueupError
from trueup.flow import attachments
from trueup.flow.agent_task import AgentTask
from trueup.flow.carry import Carried
from trueup.flow.job import Sitting, Trace
from trueup.result import Failed, Ok, Result
from trueup.settings import project_root, state_folder
from trueup.store.key import Key
from trueup.store.recording import Exchange

SKILLS = "../skills/"
MOVED = "You are in a new working folder now. Paths from earlier turns no longer hold."


class StagedStep(AgentStep[Any]):
    """After an answer, live or replayed, ``files`` holds what is at hand of ``collected``."""

    publishes = True  # not if a person gave the answer, since there are then no files

    def __init__(
        self, trace: Trace, work: AgentTask, inputs: Mapping[str, bytes], folder: Path
    ) -> None:
        self.trace, self.work, self.inputs, self.folder = trace, work, inputs, folder
        job, sitting = trace.job, trace.sitting
        assert job.node.agent is not None
        self.setup, self.spec = job.node.agent, job.node.agent.spec
        super().__init__(self._task(), work.extra_check)
        assert self.task.store is not None
        self.shelf = self.task.store
        limits = self.spec.max_files, self.spec.max_file_bytes, self.spec.max_total_bytes
        self.rules = Harvest(work.collect, work.publish.keys(), *limits)
        self.collected: dict[str, str] = {}
        self.files: dict[str, bytes] = {}
        self.has_slot = False
        is_kept = job.node.kind == "scan" and not (sitting.dry or sitting.rehearsal)
        self.sessions = Carried(sitting.state, stores=is_kept)
        self.control.leaves_no_transcript = True  # it would be filed under a folder that is gone
        self.control.extend(math.inf)  # the clock starts with the agent

    def _task(self) -> Task:
        trace, work, spec, setup = self.trace, self.work, self.spec, self.setup
        invoker, caller, scope = setup.invoker, trace.job.caller, current_scope.get()
        tools: list[Any] = [*spec.tools, *work.tools]
        self.has_functions = any(map(callable, tools))
        if isinstance(invoker, LLMCaller):
            caller = invoker
            named = file_tools(self.folder, [tool for tool in tools if isinstance(tool, str)])
            tools = [*named, *(tool for tool in tools if not isinstance(tool, str))]
        store = trace.job.node.store
        if store is None:
            store = trace.sitting.state.recordings if scope is None else scope.store
        options = {
            "invoker": invoker,
            "tools": tools,
            "mcp": work.mcp,
            "system": spec.system,
            "session": trace.task.session and Session.from_json(trace.task.session),
            "cwd": self.folder,
            "timeout": spec.timeout,
            "max_turns": spec.max_turns,
            "max_repairs": spec.max_repairs,
            "budget": getattr(caller, "budget", None)
            if spec.budget_usd is None
            else spec.budget_usd,
            "cancel": _WithTheRun(trace.sitting),
            "store": store,
            "mode": caller and caller.mode,
            "seed": getattr(caller, "seed", None) if work.seed is None else work.seed,
            "evidence": trace.job.node.evidence,
        }
        task = Task(work.prompt, work.output, options | setup.options)
        fronts = {n: data for n, data in spec.skills.items() if n.partition("/")[2] == "SKILL.md"}
        texts = {SKILLS + n: data.decode("utf-8-sig", "replace") for n, data in fronts.items()}
        task.project = Project({}, texts) if texts else None
        return task

    @property
    def is_confined(self) -> bool:
        """Whether its tools can touch nothing but the staged files."""
        return self.task.tools.reach != "world" and not self.has_functions

    @property
    def is_reusable(self) -> bool:
        return True  # one that is not confined is given the mode refresh, behind a receipt

    def key_fields(self) -> dict[str, Any]:
        return super().key_fields() | {
            "spec": self.spec.digest,
            "files": attachments.digests(self.inputs) or None,
            "collect": sorted({*self.work.collect}) or None,
            "publish": sorted(self.work.publish) or None,
            "node": None if self.is_confined else self.trace.task.target,
        }

    def details(self, result: Result[Any]) -> dict[str, Any]:
        return super().details(result) | {"opened": None}  # every file is in the key

    @asynccontextmanager
    async def slot(self, io: IO) -> AsyncIterator[None]:
        trace, slots = self.trace, self.trace.job.node.agent_slots
        if slots is None or self.has_slot or self.task.mode == "replay":
            yield
            return
        state = state_folder(project_root(trace.sitting.root))
        with holding(await take_slot(io, state, slots, trace.go_on)):
            async with fleet_slot(io, trace.sitting.state.store, slots, trace.go_on):
                self.has_slot = True
                yield

    async def run(self, io: IO) -> Result[Any]:
        if not self.trace.sitting.dry or self.task.caller is not None:
            return await super().run(io)
        if (found := await self.replay(io)) is None:
            self.forecast_as_new()
        assert found is not None
        return found

    def forecast_as_new(self) -> None:
        if not self.keys:
            self._find_key()
        self.trace.missed = self.shelf, self.keys[0]
        self.trace.halt("unknown")

    async def live(self, io: IO) -> Live[Any]:
        task = self.task
        async with self.slot(io):
            staging.sweep()
            try:
                staging.fill(self.folder, self.inputs)
                staging.fill(self.folder.parent / "skills", self.spec.skills)
            except StagingError as error:  # nothing has begun, so its outcome is not unknown
                return Live(Failed(error))
            if self.before is not None and task.caller is None:
                task.system = "\n\n".join(filter(None, [task.system, MOVED]))
            self.control.extend(task.timeout)
            live = await super().live(io)
        if not live.result.ok or self.exchange is None:
            return live
        try:
            self.files = await io.offload(staging.gather, self.folder, self.inputs, self.rules)
        except StagingError as error:
            return self._refused(live, error)
        self.collected = attachments.digests(self.files)
        facts = {
            "files": self.collected,
            "staged": sorted(attachments.digests(self.inputs).values()),
        }
        details = {**(self.exchange.details or {}), **{k: v for k, v in facts.items() if v}}
        self.exchange = self.exchange._replace(details=details)
        live = live._replace(exchange=None if live.key is None else self.exchange)
        return await io.offload(self._with_files_kept, live)

    def _refused(self, live: Live[Any], error: StagingError) -> Live[Any]:
        was = live.result
        failed: Failed[Any] = Failed(error, was.attempts, was.usage)
        for name in ("model", "key", "cached", "tool_counts", "denials", "session"):
            setattr(failed, name, getattr(was, name))
        self.accepted, failure = None, (error.kind, str(error))
        exchange = live.exchange and live.exchange._replace(accepted=None, failure=failure)
        return Live(failed, live.key, exchange)

    def _with_files_kept(self, live: Live[Any]) -> Live[Any]:
        """A file that is as it was staged belongs to the request, and a replay has it anyway."""
        if self.trace.sitting.dry or (self.task.mode == "off" and self.is_confined):
            return live
        policy, given = self.evidence, set(self.inputs.values())
        made = {name: data for name, data in self.files.items() if data not in given}
        needed = [data for name, data in made.items() if self._needs(name)]
        contents = [*(made.values() if policy.content == "full" else needed)]
        names = [name.encode() for name in self.files if self._needs(name)]
        contents += given if policy.request == "full" else ()
        try:
            attachments.keep(self.shelf, contents)
            if any(map(credentials.holds_credential, [*needed, *names])):
                raise StoreError("a file that the agent wrote holds a credential")
        except StoreError as error:
            if live.key is not None:
                unrecorded(live, str(self.shelf), str(error))
            return Live(live.result)
        return live

    def _needs(self, name: str) -> bool:
        return name in self.work.publish or self.work.then is not None

    def take_files(self, collected: Mapping[str, str]) -> bool:
        """Bring back the files of an earlier answer. Says whether all that are needed are there."""
        given = {digest: self.inputs[n] for n, digest in attachments.digests(self.inputs).items()}
        files = {}
        for name, digest in collected.items():
            if self._needs(name):
                data = given[digest] if digest in given else attachments.load(self.shelf, digest)
                if data is None:
                    return False
                files[name] = data
        self.collected, self.files = dict(collected), files
        return True

    async def _answer(self, key: Key, exchange: Exchange, data: bytes = b"") -> Ok[Any] | None:
        """An answer counts only together with its files."""
        own = self.accepted, self.collected, self.files
        is_whole = exchange.accepted is not None and self.take_files(
            (exchange.details or {}).get("files", {})
        )
        found = await super()._answer(key, exchange, data) if is_whole else None
        # A refresh looks at the old answer only to replace it.
        if found is None or self.mode == "refresh":
            self.accepted, self.collected, self.files = own
        return found

    async def _share(self, outcome: Any) -> Result[Any] | None:
        return None if self.mode == "refresh" else await super()._share(outcome)

    def recorded_error(self, kind: str, message: str) -> TrueupError:
        is_ours = kind == StagingError.kind
        return StagingError(message) if is_ours else super().recorded_error(kind, message)


class _WithTheRun(Cancel):
    """Ctrl-C reaches the thread that began the run, not the one that runs the agent."""

    def __init__(self, sitting: Sitting) -> None:
        self.sitting = sitting

    @property
    def cancelled(self) -> bool:  # type: ignore[override]
        return self.sitting.stopped
