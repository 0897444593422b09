"""A step that is a coding agent, fresh or in the session that it last had in the thread."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from trueup.errors import ConfigError, ProviderError
from trueup.events.briefs import Brief, guard, with_history
from trueup.events.errors import StepFailed
from trueup.events.file_step import FileStep
from trueup.events.outcomes import CANNOT_START, is_doomed
from trueup.result import Failed
from trueup.runtime import is_guarded
from trueup.store.address import shared_root

if TYPE_CHECKING:
    from trueup.agents import AgentEvent, Session
    from trueup.events.envelope import Event
    from trueup.events.inbox import Job
    from trueup.events.workers import Context
    from trueup.result import Result


class AgentStep(FileStep):
    def ask(self, brief: Brief, job: Job, context: Context, meta: dict[str, Any]) -> Result[Any]:
        result = None
        if self.resumes(job.event.type):
            if session := self._last_session(job, context):
                result = self._run(brief, job, context, session)
            if result is None or (not result.ok and result.error.kind == "unknown_session"):
                result, meta["resumed"] = None, "history"
                brief = with_history(brief, job, context.journal)
            else:
                meta["resumed"] = "session"
        if result is None:
            result = self._run(brief, job, context, None)
        if result.session is not None:
            meta["session"] = result.session.as_dict()
        if result.tool_counts:
            meta["tools"] = dict(result.tool_counts)
        if result.ok or result.tool_counts:
            return result
        # It used no tool, so it had no effect, whatever its tools could do.
        error = result.error
        if error.kind in ("cli_missing", "cli_version") or is_doomed(error):
            error = StepFailed(str(error), kind=CANNOT_START)
        elif isinstance(error, ProviderError) and error.retryable:
            error = StepFailed(str(error), kind=error.kind, retryable=True)
        return Failed(error, result.attempts, result.usage)

    def _last_session(self, job: Job, context: Context) -> Session | None:
        from trueup.agents import Session

        def has_one(event: Event) -> bool:
            is_own = event.is_outcome and event.meta["consumer"] == context.spec.name
            return is_own and "session" in event.meta

        context.journal.catch_up()
        events = context.journal.thread(job.thread, until=has_one)
        try:
            return Session.from_json(events[0].meta["session"]) if has_one(events[0]) else None
        except (ConfigError, IndexError):
            return None

    def _run(
        self, brief: Brief, job: Job, context: Context, session: Session | None
    ) -> Result[Any]:
        from trueup.agents import Cancel, agent
        from trueup.agents.process import held_locks

        file, cancel, record = self.file, Cancel(), self.repair_recorder(job, context)

        def on_event(event: AgentEvent) -> None:
            if event.kind == "repair":
                record(event.text)

        # With Read alone, a recording knows every file that its answer depends on.
        only_reads = file.tools == {"Read"}
        reads = [p for p in brief.named if only_reads or not p.is_relative_to(brief.cwd)]
        can_search = file.is_harmless and file.tools and not only_reads
        options: Any = {
            name: file.run.get(name) for name in ("tools", "mcp", "project", "max_turns")
        }
        options["output"] = file.target
        held_locks.set((context.hold.fileno(),))
        is_guarded.set(guard(file, context.journal))
        with context.stoppable(cancel.cancel):
            return agent(
                brief.parts,
                extra_check=self.no_shadowing(job, context),
                invoker=file.invoker(self.environment(job, context)),
                system=brief.system,
                session=session,
                cwd=brief.cwd,
                reads=[path for path in reads if os.path.isfile(path)] or None,
                store=None if can_search else self.store,
                receipts=shared_root(self.store),  # so its session is shared, recorded or not
                timeout=file.timeout,
                max_repairs=self.max_repairs(job),
                budget=self.budget(job, context),
                cancel=cancel,
                on_event=on_event,
                **options,
            )
