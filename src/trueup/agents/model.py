"""An ``LLMCaller`` as an invoker: the loop of model turns and Python functions."""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from trueup import credentials
from trueup.agents.control import AgentEvent, Control
from trueup.agents.driver import out_of_turns
from trueup.agents.errors import AgentError
from trueup.agents.functions import as_text
from trueup.agents.protocol import AgentRequest, AgentResponse
from trueup.agents.task import Task
from trueup.agents.waiting import Stoppable
from trueup.calls.io import IO
from trueup.calls.turns import Entry, History, Turn, entry_from_json, entry_to_json
from trueup.errors import TrueupError
from trueup.messages import Message, Reply, ToolCall

NOT_RUN = "The step ended before this call had a result. It may or may not have taken effect."


class ModelConversation:
    """Each turn is recorded on its own, so a replay runs the functions again."""

    def __init__(
        self,
        task: Task,
        io: IO,
        control: Control,
        is_acceptable: Callable[[Reply], Awaitable[bool]],
    ) -> None:
        assert task.caller is not None
        self.caller = copy.copy(task.caller)  # it shares the meter, the limit and the budget
        self.caller.store = task.caller.store if task.store is None else task.store
        self.caller.mode = task.mode
        self.caller.budget = task.caller.budget or task.budget
        # Each request repeats the replies and the tool results before it.
        self.caller.evidence = replace(task.evidence, request=task.evidence.conversation)
        self.on_turn = task.on_turn
        self.seed = task.seed
        self.io = Stoppable(io, control)
        self.control = control
        self.is_acceptable = is_acceptable
        self.functions = task.functions
        self.history: History = []

    async def ask(self, request: AgentRequest) -> AgentResponse:
        if request.transcript and not self.history:
            self.history = _read(request.transcript)
        content: Any = (*request.attachments, request.task) if request.attachments else request.task
        self._answer_open_calls()
        self.history.append(Entry(Message("user", content), request.instructions))
        turns = 0
        while True:
            if not self.control.may_go_on() or turns == request.max_turns:
                return AgentResponse(error=self.control.stopped or out_of_turns())
            turns += 1
            tools = tuple(each.tool for each in self.functions.values())
            turn = Turn(self.caller, self.history, tools, request, self.seed, self.is_acceptable)
            result = await turn.finish(self.io)
            if self.on_turn is not None:
                self.on_turn(turn, result)
            self.control.spend(result.usage)
            if not result.ok:
                return AgentResponse(error=result.error)
            reply = result.value
            if reply.text or reply.tool_calls:
                said = Message("assistant", reply.text, reply.tool_calls, echo=reply.echo)
                self.history.append(Entry(said))
            if reply.text:
                self.control.emit(AgentEvent("text", reply.text))
            calls = reply.tool_calls if reply.finish in ("stop", "tool_calls") else ()
            for call in calls:
                self.history.append(Entry(Message("tool", await self._run(call), tool_call=call)))
            if not calls or request.tools_off:
                finish = "stop" if reply.finish == "tool_calls" else reply.finish
                text = "" if calls else reply.text  # no answer yet
                return AgentResponse(text, finish=finish, model=result.model)

    async def _run(self, call: ToolCall) -> str:
        """A ``ValueError`` goes back to the model. Any other exception ends the step."""
        try:
            function = self.functions.get(call.name)
            run = function.bind(call.arguments) if function else None
            objection = self.control.permit(call.name, _input(call))
            if objection or run is None:
                return f"Denied: {objection}"
            value = run()
            if hasattr(value, "__await__"):
                value = await self.io.within(value)
        except ValueError as error:
            return credentials.scrub(f"Error: {error}")
        except Exception as error:
            if isinstance(error, TrueupError) and error is self.control.stopped:
                raise
            raise _crash(call, error) from error
        try:
            return as_text(value)
        except ValueError as error:
            raise _crash(call, error) from error

    def _answer_open_calls(self) -> None:
        """Providers reject a history in which a tool call has no result."""
        answered = set()
        for message, _ in reversed(self.history):
            if message.tool_call is None:
                open_calls = [call for call in message.tool_calls if call not in answered]
                self.history += [Entry(Message("tool", NOT_RUN, tool_call=c)) for c in open_calls]
                return
            answered.add(message.tool_call)

    async def close(self) -> str | None:
        return "".join(f"{entry_to_json(entry)}\n" for entry in self.history) or None


def _read(transcript: str) -> History:
    try:
        return [entry_from_json(line) for line in transcript.split("\n") if line]
    except (ValueError, LookupError, TypeError) as error:
        raise AgentError("That is not a model's transcript.", kind="unknown_session") from error


def _input(call: ToolCall) -> dict[str, Any]:
    try:
        return dict(json.loads(call.arguments))
    except (ValueError, TypeError):
        return {}


def _crash(call: ToolCall, error: Exception) -> AgentError:
    return AgentError(credentials.scrub(f"The tool {call.name} crashed: {error!r}"))
