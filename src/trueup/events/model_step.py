"""A step that is one recorded call to a model, so that a restart does not pay twice."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trueup.attempts import describe
from trueup.calls.call import Plan
from trueup.calls.caller import LLMCaller
from trueup.calls.loop import Contract, TextContract, TypedContract
from trueup.errors import ConfigError
from trueup.events.briefs import Brief, with_history
from trueup.events.errors import StepFailed
from trueup.events.file_step import FileStep
from trueup.events.outcomes import CANNOT_START, is_doomed
from trueup.transports import StdlibTransport

if TYPE_CHECKING:
    from trueup.calls.events import CallEvent
    from trueup.events.consumer_file import ConsumerFile
    from trueup.events.inbox import Job
    from trueup.events.workers import Context
    from trueup.result import Result


def transport_for(file: ConsumerFile) -> StdlibTransport:
    run = file.run
    access = file.settings.access(run["model"], run.get("base_url"), run.get("api_key_env"))
    return StdlibTransport(
        {"default": run["model"]},
        base_url=access[0],
        api_key_env=access[1],
        endpoint=run.get("endpoint"),
    )


class ModelStep(FileStep):
    def __init__(self, file: ConsumerFile) -> None:
        super().__init__(file)
        self._transport = transport_for(file)

    def ask(self, brief: Brief, job: Job, context: Context, meta: dict[str, Any]) -> Result[Any]:
        file, record = self.file, self.repair_recorder(job, context)

        def on_event(event: CallEvent) -> None:
            if event.kind == "repair":
                record(describe(event.problems))

        if self.resumes(job.event.type):  # a model has no session but the thread
            brief = with_history(brief, job, context.journal)
        contract: Contract[Any] = TextContract(None)
        if file.target is not None:
            contract = TypedContract(file.target, self.no_shadowing(job, context))
        # The consumer does the retrying, so that the log has each attempt.
        budget = self.budget(job, context)
        caller = LLMCaller(
            self._transport, store=self.store, retries=0, budget=budget, on_event=on_event
        )
        options: Any = {
            "system": brief.system,
            "max_repairs": self.max_repairs(job),
            "timeout": file.timeout,
            "temperature": file.run.get("temperature"),
            "max_tokens": file.run.get("max_tokens"),
        }
        call = Plan(caller, contract, "default", options).call(brief.parts)
        result = call.complete()
        if isinstance(result.error, ConfigError) and not is_doomed(result.error):
            try:
                self._transport.check_access("default")
            except ConfigError as error:  # the fault is in the key or the address, not the event
                raise StepFailed(str(error), kind=CANNOT_START) from error
        return result
