"""What the steps of consumer files share: the brief, the contract and the payload."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trueup import credentials
from trueup.errors import BudgetExceeded
from trueup.events.briefs import Brief, prepare
from trueup.events.consumer_file import NO_RUN, ConsumerFile
from trueup.events.contracts import declared
from trueup.events.errors import StepFailed
from trueup.events.file import sync_folder
from trueup.events.filters import Patterns
from trueup.events.handlers import inherited
from trueup.events.outcomes import HALT, Answer
from trueup.settings import state_folder
from trueup.store.address import database_of, open_store
from trueup.store.files import FileStore

if TYPE_CHECKING:
    from trueup.calls.budget import Budget
    from trueup.events.inbox import Job
    from trueup.events.workers import Context
    from trueup.result import Result
    from trueup.store.protocol import Store

_ANY_NAME = "probe"


def step_for(file: ConsumerFile) -> FileStep:
    """Raises ``BadConsumer`` if nothing says what runs it, and ``StoreError`` for a bad store."""
    from trueup.events import agent_step, command_step, model_step

    if file.kind is None:
        file.faults.add(("run",), NO_RUN)
        file.faults.stop_if_any()
    kinds = {"agent": agent_step.AgentStep, "command": command_step.CommandStep}
    step = kinds.get(file.kind or "", model_step.ModelStep)(file)
    if step.can_replay and database_of(step.store):
        step.store.get(_ANY_NAME)  # or a wrong password would fail each event in turn
    return step


class FileStep:
    """A subclass says how to ``ask``."""

    is_inline = False
    can_replay = True
    default_repairs = 2

    def __init__(self, file: ConsumerFile) -> None:
        self.file = file
        self.resumes = Patterns(file.value("session", "resume_types", ())).match

    @cached_property
    def store(self) -> Store:
        settings = self.file.settings
        if address := settings.address:
            return open_store(address)
        return FileStore(state_folder(settings.root) / "recordings", private=True)

    def ask(self, brief: Brief, job: Job, context: Context, meta: dict[str, Any]) -> Result[Any]:
        """Do the work. What it adds to ``meta`` goes into the reply."""
        raise NotImplementedError

    def run(self, job: Job, context: Context) -> Answer:
        brief = prepare(self.file, job, context.journal)
        meta: dict[str, Any] = {}
        result = self.ask(brief, job, context, meta)
        job.spent = result.usage
        about = {"model": result.model, "cached": result.cached, "recording": result.key}
        meta |= {name: value for name, value in about.items() if value}
        if isinstance(result.error, BudgetExceeded):
            message = f"The thread has too little left of limits.usd. {result.error}"
            return Answer(None, meta, StepFailed(message, kind=HALT))
        if not result.ok:
            return Answer(None, meta, result.error)
        is_text = self.file.target is None
        if brief.file is not None:
            text = (
                result.value if is_text else json.dumps(result.value, ensure_ascii=False, indent=2)
            )
            try:
                _write(brief.file, credentials.scrub(text).removesuffix("\n") + "\n")
            except OSError as error:
                message = (
                    f"The step succeeded, but {brief.file} cannot be written: {error.strerror}."
                )
                return Answer(None, meta, StepFailed(message, kind="output_file"))
            meta["file"] = os.path.relpath(brief.file)
        return Answer({"text": result.value} if is_text else result.value, meta)

    def max_repairs(self, job: Job) -> int:
        """What is left of them, after the attempts of this process and of earlier ones."""
        return max(
            int(self.file.value("output", "max_repairs", self.default_repairs)) - job.repairs, 0
        )

    def repair_recorder(self, job: Job, context: Context) -> Callable[[str], None]:
        before = job.repairs

        def record(problems: str) -> None:
            job.repairs += 1
            context.journal.append_new([context.scribe.repair(job, job.repairs - before, problems)])

        return record

    def no_shadowing(self, job: Job, context: Context) -> Callable[[Any], None]:
        """A check that keeps a reply from redirecting, say, ``.payload.path`` for later steps."""
        schema = self.file.value("output", "schema", {})

        def check(value: Any) -> None:
            keys = value.keys() - declared(schema, schema).keys() if isinstance(value, dict) else ()
            for key in sorted(keys):
                try:
                    is_other = (
                        job.parent and inherited(context.journal, job.event, key) != value[key]
                    )
                except KeyError:
                    continue
                if is_other:
                    raise ValueError(
                        f"Leave out the key {key!r}: output.schema does not name it, and it would "
                        "hide the value that an earlier event gave it"
                    )

        return check

    def budget(self, job: Job, context: Context) -> Budget | None:
        if (cap := context.spec.limits.usd) is None or job.replay:
            return None
        from trueup.calls.budget import Budget

        context.journal.catch_up()
        _, spent = context.journal.totals([job.thread]).get(job.thread, (0, 0.0))
        return Budget(usd=max(cap - spent, 0.0))

    def environment(self, job: Job, context: Context) -> dict[str, str]:
        """What lets a child dispatch into the same log and thread."""
        log = context.journal.log
        given = {
            "TRUEUP_LOG": log.address,
            "TRUEUP_CONSUMER": context.spec.name,
            "TRUEUP_THREAD": job.thread,
            "TRUEUP_PARENT": job.parent or "",
            "TRUEUP_HOPS": str(job.hops),
            "TRUEUP_REPLY_ID": job.key,
            "TRUEUP_ATTEMPT": str(job.attempt),
        }
        if token_file := os.environ.get("TRUEUP_TOKEN_FILE"):
            given["TRUEUP_TOKEN_FILE"] = os.path.abspath(token_file)
        return given


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.new")
    try:
        with draft.open("w", encoding="utf-8", errors="replace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
        sync_folder(str(path))
    finally:
        draft.unlink(missing_ok=True)
