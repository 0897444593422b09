"""``agent``: one step, replayed or run live, and recorded."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from trueup import runtime
from trueup.agents.control import AgentEvent, Control
from trueup.agents.errors import AgentError, stored_error
from trueup.agents.gate import Gate
from trueup.agents.live import LiveRun
from trueup.agents.reads import digest_of as file_digest
from trueup.agents.sessions import Session, Sessions, as_delta, digest_of, new_id, not_kept
from trueup.agents.task import AgentOptions, Task, public_server
from trueup.agents.waiting import Stoppable
from trueup.calls.call import call_ids
from trueup.calls.events import CallEvent, hooks_for, publish
from trueup.calls.fleet import caught_up, off_the_loop
from trueup.calls.io import BLOCKING, IO
from trueup.calls.loop import TextContract, TypedContract
from trueup.calls.step import Live, Step
from trueup.errors import (
    CacheMiss,
    ConfigError,
    InvalidReply,
    ProviderError,
    StoreError,
    TrueupError,
)
from trueup.evidence import kept, kept_data
from trueup.messages import Message
from trueup.result import Denial, Failed, Ok, Result
from trueup.schema import target_for
from trueup.schema.normal import normal_schema
from trueup.store.files import FileStore
from trueup.store.key import Key, key_head
from trueup.store.recording import Exchange, now

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from trueup.calls.prompt import Prompt

T = TypeVar("T")

# These say nothing about the task, so they are not recorded.
_CIRCUMSTANTIAL = ("cancelled", "cli_missing", "cli_version", "unknown_session")

# How often this process has met each step that writes, by store, by replay and by key.
occurrences: defaultdict[tuple[str, bool, str], Iterator[int]] = defaultdict(lambda: count(1))


@overload
def agent(
    prompt: Prompt,
    *,
    output: None = None,
    extra_check: Callable[[str], object] | None = None,
    **options: Unpack[AgentOptions],
) -> Result[str]: ...
@overload
def agent(
    prompt: Prompt,
    *,
    output: TypeForm[T],
    extra_check: Callable[[T], object] | None = None,
    **options: Unpack[AgentOptions],
) -> Result[T]: ...
@overload
def agent(prompt: Prompt, *, output: Mapping[str, Any], **options: Any) -> Result[Any]: ...
def agent(prompt: Prompt, *, output: Any = None, extra_check: Any = None, **options: Any) -> Any:
    """Run a coding agent until it gives a value of ``output`` (text if none), or fails.

    A failure is returned. A misspelt tool or another argument that cannot work raises
    ``ConfigError``. Ctrl-C stops the agent, and is raised again with the result as ``.result``.

    The options are ``invoker``, ``tools``, ``system``, ``session``, ``cwd``, ``mcp``, ``project``,
    ``timeout``, ``max_turns``, ``max_repairs``, ``budget``, ``cancel``, ``on_event``,
    ``cache_dir``, ``store``, ``mode``, ``seed``, ``reads``, ``once``, ``receipts`` and
    ``evidence``: ``trueup docs api#AgentOptions``.
    """
    return runtime.run(AgentStep(Task(prompt, output, options), extra_check).finish(BLOCKING))


class AgentStep(Step[T]):
    """A subclass can add to ``key_fields`` and ``details``, and decide what ``is_reusable``."""

    before: Session | None = None
    exchange: Exchange | None = None  # of the live run, if there was one

    def __init__(self, task: Task, extra_check: Callable[[Any], object] | None = None) -> None:
        if extra_check is not None and not callable(extra_check):
            raise ConfigError(f"extra_check must be a function, not {extra_check!r:.60}.")
        self.task = task
        self.scope = task.scope
        self.max_repairs = task.max_repairs
        self.keys = []
        self.mode = task.mode
        self.store = task.store
        if task.caller is not None:  # its turns are recorded one by one
            self.store, self.mode = None, "off"
        if task.output is not None:
            self.contract = TypedContract(task.output, extra_check)
        else:
            self.contract = _CheckedText(extra_check)
        is_charged = task.caller is not None and task.caller.budget in (None, task.budget)
        gate = Gate(task.tools, task.cwd, task.reads)
        if task.project is not None:
            gate.skills += [(task.cwd / name).resolve().parent for name in task.project.skills]
        budget = None if is_charged else task.budget
        self.control = Control(gate, task.timeout, task.cancel, budget, task.on_event)
        self.sessions = Sessions(task.shared)
        self.evidence = task.evidence
        self.control.leaves_no_transcript = task.evidence.conversation != "full"

    @property
    def is_reusable(self) -> bool:
        """Whether a recording may stand in for running it, in the mode auto."""
        reach = self.task.tools.reach
        return reach == "none" or (reach == "read" and self.task.reads is not None)

    def key_fields(self) -> dict[str, Any]:
        task, project = self.task, self.task.project
        folder = os.path.realpath(self.store.path) if isinstance(self.store, FileStore) else None
        texts = {**project.instructions, **project.skills} if project else {}
        return {
            "agent": task.identity,
            "seed": task.seed,
            "tools": [*task.tools.specs, *sorted(task.tools.functions)] or None,
            "mcp": {name: public_server(s) for name, s in sorted(task.tools.mcp.items())} or None,
            "max_turns": task.max_turns,
            "history": self.before and self.before.digest,
            "fork": (self.before and self.before.is_fork) or None,
            "project": {name: digest_of(text) for name, text in texts.items()} or None,
            "reads": task.reads and task.reads.digests(folder),
            "once": task.once,
            "schema": task.output and task.output.derive(normal_schema),
        }

    def details(self, result: Result[T]) -> dict[str, Any]:
        """What a replay needs besides the answer. ``restore`` reads it back."""
        task, session, opened = self.task, result.session, self.control.gate.opened or {}
        tools, is_kept = self.evidence.trajectory, session and not session.is_withheld
        denials = (
            Denial(each.tool, kept_data(each.input, tools), kept(each.reason, tools))
            for each in result.denials
        )
        return {
            "model": result.model,
            "tool_counts": result.tool_counts,
            "denials": [denial._asdict() for denial in denials],
            "reason": kept(getattr(result.error, "reason", ""), self.evidence.strictest),
            "opened": {os.path.relpath(f, task.cwd): opened[f] for f in sorted(opened)},
            "session": session and session.as_dict(),
            "transcript": is_kept and as_delta(session.transcript, self.before),
        }

    async def finish(self, io: IO) -> Result[T]:
        """Run to the end, and account for it."""
        task, control = self.task, self.control
        hooks = () if task.caller else hooks_for(None, self.contract.name)

        def done(**facts: Any) -> None:
            key = self.keys[0].digest if self.keys else None
            about = next(call_ids), task.identity, key, task.store, task.offline
            publish(hooks, CallEvent("done", *about, **facts))

        try:
            if task.once is None:
                result = await self.attempt(io)
            else:
                from trueup.agents.once import at_most_once

                result = await at_most_once(self, task.once, io)
        except BaseException as error:
            done(error=error, usage=control.usage)
            raise
        result.model = result.model or task.identity
        if self.scope is not None and task.caller is None:  # else its turns have been noted
            self.scope.note(self, result, task.budget)
        done(usage=result.usage, cached=result.cached, error=result.error)
        control.emit(AgentEvent("done", getattr(result.error, "kind", "ok"), result=result))
        if control.interruption is not None:
            control.interruption.result = result  # type: ignore[attr-defined]
            raise control.interruption
        return result

    async def attempt(self, io: IO) -> Result[T]:
        task = self.task
        try:
            if task.session is not None:
                find = getattr(task.invoker, "find_transcript", None)
                load = partial(self.sessions.load, task.session, task.kind, task.cwd, find)
                self.before = await off_the_loop(io, self.sessions.store, load)
            if self.store is not None and self.mode != "off":
                await io.offload(self._find_key)
        except (AgentError, CacheMiss, StoreError) as error:
            return Failed(error)
        try:
            result = await self.run(Stoppable(io, self.control))
        except AgentError as error:  # while it waited for an equal step
            if error is not self.control.stopped:
                raise
            return Failed(error)
        if result.session is not None and (result.session.transcript or result.session.is_withheld):
            keep = partial(self.sessions.keep, is_new=not result.cached)
            session = result.session, self.before, task.cwd
            result.session = await off_the_loop(io, self.sessions.store, keep, *session)
        return await caught_up(io, task.shared, result)

    def _find_key(self) -> None:
        task = self.task
        if task.tools.reach == "read" and not self.is_reusable:
            self.store = None
            if self.mode == "replay" or (task.must_replay and task.once is None):
                raise CacheMiss(
                    "A step that reads files replays only with reads=[globs], which names the "
                    "files that its answer depends on. Add that, and record it again."
                )
            return
        fields = self.key_fields()
        messages = [Message("system", task.system), task.message] if task.system else [task.message]
        key = Key(key_head(fields), messages)
        if not self.is_reusable and task.once is None:
            number = next(occurrences[str(self.store), self.mode == "replay", key.digest])
            key = Key(key_head({**fields, "occurrence": number}), messages)
        if not self.is_reusable and self.mode == "auto":
            self.mode = "refresh"
        self.keys = [key]

    async def live(self, io: IO) -> Live[T]:
        control, before = self.control, self.before
        if before is not None and before.transcript is None:
            return Live(Failed(not_kept(before)))
        if control.budget is not None:
            try:
                await control.budget.look_up(io)
            except StoreError as error:
                return Live(Failed(error))
        if self.is_reusable and self.task.tools.reach == "read":
            control.gate.opened = {}
        run = LiveRun(self.task, self.contract, control, before.transcript if before else None)
        outcome = await run.run(io)
        attempts = tuple(run.attempts)
        result: Result[T]
        failure = None
        if isinstance(outcome, TrueupError):
            result, failure = Failed(outcome, attempts, control.usage), (outcome.kind, str(outcome))
        else:
            result, self.accepted = Ok(outcome.value, attempts, control.usage), outcome.json
        result.model = run.model
        result.cached = bool(control.usage.saved_lines and not control.usage.lines)
        result.tool_counts, result.denials = dict(control.tool_counts), tuple(control.denials)
        result.salvage = run.salvage and run.salvage.value
        result.session = self._session_after(run.transcript)
        salvage = self.evidence.response == "full" and run.salvage and run.salvage.json
        details = {**self.details(result), "salvage": salvage}
        details = {name: value for name, value in details.items() if value}
        lines, name = control.usage.lines, self.contract.name
        self.exchange = Exchange(self.accepted, failure, lines, attempts, name, details, now())
        is_circumstantial = isinstance(outcome, ProviderError | ConfigError)
        if not self.keys or is_circumstantial or (failure and failure[0] in _CIRCUMSTANTIAL):
            return Live(result)
        result.key = self.keys[0].digest
        return Live(result, self.keys[0], self.exchange)

    def _session_after(self, transcript: str | None) -> Session | None:
        before = self.before
        if transcript is None:
            return before
        id = new_id() if before is None or before.is_fork else before.id
        session = Session(id, self.task.kind, digest_of(transcript), transcript=transcript)
        return replace(session, is_withheld=self._withholds)

    @property
    def _withholds(self) -> bool:
        """A transcript repeats those before it, so it is withheld if they were."""
        return self.evidence.conversation != "full" or bool(self.before and self.before.is_withheld)

    def restore(self, result: Result[T], key: Key | None, exchange: Exchange) -> None:
        details = exchange.details or {}
        result.model = details.get("model", "")
        result.tool_counts = dict(details.get("tool_counts", {}))
        result.denials = tuple(Denial(**denial) for denial in details.get("denials", ()))
        if isinstance(result.error, AgentError):
            result.error.reason = details.get("reason", "")
        if "session" in details:
            result.session = Session.from_json(details["session"])
            if self._withholds:
                result.session = replace(result.session, is_withheld=True)
        delta = details.get("transcript", {})
        base = self.before.transcript if self.before and "base" in delta else None
        if delta and (base or "base" not in delta):
            transcript = (base or "") + delta["text"]
            # Storing it can have removed a credential that became known since.
            changes: dict[str, Any] = {"transcript": transcript, "digest": digest_of(transcript)}
            result.session = replace(result.session, **changes)
        if "salvage" in details:
            try:
                result.salvage = self.contract.reread(details["salvage"])
            except InvalidReply:
                result.salvage = None

    def recorded_error(self, kind: str, message: str) -> TrueupError:
        return stored_error(kind, message)

    async def _answer(self, key: Key, exchange: Exchange, data: bytes = b"") -> Ok[T] | None:
        """No answer is reused after a file that the agent read has changed, in reads= or not."""
        opened = (exchange.details or {}).get("opened", {})
        if any(file_digest(self.task.cwd / name) != digest for name, digest in opened.items()):
            return None
        return await super()._answer(key, exchange, data)

    async def _share(self, outcome: tuple[Step[Any], Live[Any]] | None) -> Result[T] | None:
        """Only an answer: the leader's failure can come from its own timeout or budget."""
        is_shared = self.is_reusable and outcome is not None and outcome[1].result.ok
        return await super()._share(outcome) if is_shared else None


class _CheckedText(TextContract[Any]):
    """Text, with a check that only accepts or rejects it."""

    def __init__(self, extra_check: Callable[[Any], object] | None) -> None:
        super().__init__(None)
        self.checker = TypedContract(target_for(str), extra_check) if extra_check else None

    async def check(self, value: Any) -> Any:
        return value if self.checker is None else await self.checker.check(value)
