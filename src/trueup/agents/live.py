"""One live run of a step: the repair loop on a conversation, and what follows a stop."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from trueup import credentials
from trueup.agents.answers import SALVAGE, Report, instructions_for, report_in
from trueup.agents.control import AgentEvent, Control
from trueup.agents.driver import CLIInvoker
from trueup.agents.errors import AgentError
from trueup.agents.protocol import AgentRequest, AgentResponse, Conversation
from trueup.agents.task import Task
from trueup.agents.waiting import Invoking
from trueup.attempts import Attempt, describe
from trueup.calls.io import IO
from trueup.calls.loop import Contract, Correction, repair
from trueup.errors import InvalidReply, TrueupError, Truncated
from trueup.messages import Attachment, Reply
from trueup.usage import NO_USAGE, UNREPORTED, Usage

if TYPE_CHECKING:
    from trueup.replies import Reading

T = TypeVar("T")

SALVAGE_SHARE, SALVAGE_LEAST, SALVAGE_MOST = 0.1, 3.0, 30.0


class LiveRun(Generic[T]):
    """After ``run``, its attributes hold all that the run left, however it ended."""

    def __init__(
        self, task: Task, contract: Contract[T], control: Control, transcript: str | None
    ) -> None:
        self.task = task
        self.contract = contract
        self.control = control
        self.attempts: list[Attempt] = []
        self.transcript: str | None = None
        self.salvage: Reading[T] | None = None
        self.model = ""
        self.last = AgentResponse()
        self.request = AgentRequest(
            task=task.message.text,
            instructions=instructions_for(task.output),
            attachments=tuple(part for part in task.message.parts if isinstance(part, Attachment)),
            system=task.system_prompt,
            output=task.output,
            tools=task.tools.specs,
            functions=tuple(task.tools.functions.values()),
            mcp=task.tools.mcp,
            transcript=transcript,
            cwd=task.cwd,
            max_turns=task.max_turns,
            control=control,
        )

    async def run(self, io: IO) -> Reading[T] | TrueupError:
        task, control = self.task, self.control
        self.conversation = self._converse(io)
        outcome: Reading[T] | TrueupError | None = None
        try:
            with control.interruptible():
                control.emit(AgentEvent("start", task.identity))
                outcome = await repair(
                    self._ask, self.contract, task.max_repairs, self.attempts, task.identity
                )
                if isinstance(outcome, AgentError) and outcome.kind == "timeout":
                    await self._try_to_salvage()
        finally:
            control.settle(None)
            transcript = await self.conversation.close()
        self.transcript = transcript and credentials.scrub(transcript)
        return outcome or control.stopped or AgentError("The step ended with no outcome.")

    def _converse(self, io: IO) -> Conversation:
        invoker = self.task.invoker
        if isinstance(invoker, CLIInvoker):
            return invoker.converse(io, self.control)
        if self.task.caller is not None:
            from trueup.agents.model import ModelConversation

            return ModelConversation(self.task, io, self.control, self._is_acceptable)
        return Invoking(invoker, io, self.control)

    async def _ask(self, correction: Correction | None) -> Reply:
        if correction is None:
            return await self._send(self.request)
        self.control.emit(AgentEvent("repair", describe(correction.problems)))
        return await self._send(self._without_tools(correction.text, ""))

    def _without_tools(self, text: str, instructions: str) -> AgentRequest:
        self.control.turn_tools_off()
        changes: dict[str, Any] = {"attachments": (), "tools_off": True}
        return replace(self.request, task=text, instructions=instructions, **changes)

    async def _send(self, request: AgentRequest) -> Reply:
        """The reply, if it is one to read. Raises what ends the step instead."""
        control = self.control
        self.last = AgentResponse()
        if not control.may_go_on() and (stop := control.stopped):
            raise stop
        control.has_begun = True
        self.last = response = await self.conversation.ask(request)
        usage = response.usage
        if usage is None and response.error is None and control.running == NO_USAGE:
            usage = Usage.of([UNREPORTED])
        usage = control.settle(usage)
        control.tool_counts.update(response.tool_counts)
        control.denials += response.denials
        self.model = response.model or self.model
        if error := control.stopped or response.error:
            raise error
        if report := report_in(response.text):
            self.attempts.append(Attempt(response.text, usage=usage, model=self.task.identity))
            raise self._reported(report)
        return Reply(response.text, response.finish, usage)

    def _reported(self, report: Report) -> AgentError:
        reason = credentials.scrub(report.reason)
        if report.is_incomplete:
            return AgentError(
                f"The agent did not finish: {reason}", kind="incomplete", reason=reason
            )
        message = f"The agent could not do the task: {reason}"
        denied = sorted({denial.tool for denial in self.control.denials})
        if not denied or self.control.tools_off:
            return AgentError(message, kind="task_failed", reason=reason)
        message += f"\nIt was denied {', '.join(denied)}: see the result's denials."
        return AgentError(message, kind="permission_denied", reason=reason)

    async def _try_to_salvage(self) -> None:
        """Take an answer that came too late, or else ask once for one."""
        last = self.last
        if last.error is None and last.text:
            self.salvage = await self._reading(Reply(last.text, last.finish))
        if self.salvage is None:
            share = self.task.timeout * SALVAGE_SHARE
            self.control.extend(min(max(share, SALVAGE_LEAST), SALVAGE_MOST))
            self.control.emit(AgentEvent("salvage"))
            with suppress(TrueupError):
                reply = await self._send(self._without_tools(SALVAGE, self.request.instructions))
                self.salvage = await self._reading(reply)

    async def _reading(self, reply: Reply) -> Reading[T] | None:
        if reply.finish != "stop" or not reply.text.strip() or report_in(reply.text):
            return None
        try:
            reading = self.contract.read(reply, ())
            return reading._replace(value=await self.contract.check(reading.value))
        except (InvalidReply, Truncated):
            return None

    async def _is_acceptable(self, reply: Reply) -> bool:
        """Whether a recorded reply would not end the step in failure."""
        is_last = len(self.attempts) >= self.task.max_repairs
        if reply.tool_calls and reply.finish in ("stop", "tool_calls"):
            return not (is_last and self.control.tools_off)
        if reply.finish == "stop" and not report_in(reply.text):
            return not is_last or await self._reading(reply) is not None
        return False
