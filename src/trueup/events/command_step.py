"""A step that is a program: the prompt on its standard input, the reply on its standard output."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING, Any

from trueup import runtime
from trueup.attempts import Attempt, describe
from trueup.errors import RepairExhausted, TrueupError
from trueup.events.consumer_file import CWD
from trueup.events.errors import StepFailed
from trueup.events.file_step import FileStep
from trueup.events.outcomes import CANNOT_START
from trueup.events.processes import run_program, without_secrets
from trueup.messages import Reply
from trueup.result import Failed, Ok, Result
from trueup.usage import NO_USAGE

if TYPE_CHECKING:
    from trueup.calls.loop import Correction
    from trueup.events.briefs import Brief
    from trueup.events.consumer_file import ConsumerFile
    from trueup.events.inbox import Job
    from trueup.events.workers import Context

TRY_AGAIN = os.EX_TEMPFAIL  # the command's word that it did nothing, and may succeed later
_UNSTARTED = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOEXEC, errno.ENOTDIR)


class CommandStep(FileStep):
    can_replay = False

    def __init__(self, file: ConsumerFile) -> None:
        super().__init__(file)
        self._command = [str(word) for word in file.run["command"]]
        # A repair runs the command again, which would repeat its effect.
        self.default_repairs = 2 if file.spec.repeatable else 0

    def ask(self, brief: Brief, job: Job, context: Context, meta: dict[str, Any]) -> Result[Any]:
        from trueup.calls.loop import TypedContract, repair

        record, turns = self.repair_recorder(job, context), [brief.prompt]

        async def ask(correction: Correction | None) -> Reply:
            if correction is not None:
                record(describe(correction.problems))
                turns.extend([f"Your reply was:\n{correction.reply.text}", correction.text])
            return Reply(self._run("\n\n".join(turns), brief, job, context))

        if self.file.target is None:  # a command may well have nothing to say
            return Ok(self._run(brief.prompt, brief, job, context).removesuffix("\n"), (), NO_USAGE)
        attempts: list[Attempt] = []
        contract = TypedContract(self.file.target, self.no_shadowing(job, context))
        name = self._command[0]
        outcome = runtime.run(repair(ask, contract, self.max_repairs(job), attempts, name))
        if isinstance(outcome, RepairExhausted):
            outcome = RepairExhausted(
                f"{name} ran, but its output does not fit output.schema:\n"
                f"{describe(attempts[-1].problems)}\n"
                f"It printed: {without_secrets(attempts[-1].text):.2000}"
            )
        if isinstance(outcome, TrueupError):
            return Failed(outcome, tuple(attempts))
        return Ok(outcome.value, tuple(attempts), NO_USAGE)

    def _run(self, prompt: str, brief: Brief, job: Job, context: Context) -> str:
        from trueup.agents.control import Cancel

        name, cancel, is_safe = self._command[0], Cancel(), context.spec.repeatable
        try:
            with context.stoppable(cancel.cancel):
                status, output, errors = run_program(
                    self._command,
                    input=prompt.encode(errors="replace"),
                    timeout=self.file.timeout,
                    cancel=cancel,
                    cwd=brief.cwd,
                    env={**os.environ, **self.environment(job, context)},
                    pass_fds=[context.hold.fileno()],
                )
        except OSError as error:
            if error.errno not in _UNSTARTED:
                raise
            # In a folder that the event chose, it is that event's fault alone.
            is_chosen = (cwd := self.file.templates.get(CWD)) is not None and cwd.fields
            kind = "command" if is_chosen else CANNOT_START
            advice = "Give it a #! line" if error.errno == errno.ENOEXEC else "Check run.command"
            message = f"Cannot run {name!r} in {brief.cwd}: {error.strerror}. {advice}."
            raise StepFailed(message, kind=kind) from None
        if status is None:
            message = f"{name} was killed after {self.file.timeout:g} s (run.timeout).{errors}"
            raise StepFailed(message, kind="timeout", retryable=is_safe)
        if status:
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            retryable = is_safe or status == TRY_AGAIN
            raise StepFailed(f"{name} {how}.{errors}", kind="command", retryable=retryable)
        return output.decode("utf-8-sig", "replace")
