"""An invoker that answers from a script."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from trueup.agents.answers import RESERVED
from trueup.agents.protocol import AgentRequest, AgentResponse
from trueup.testing.script import PIECE, Script
from trueup.usage import Usage

if TYPE_CHECKING:
    from pydantic import BaseModel

    Line: TypeAlias = str | Mapping[str, Any] | BaseModel | AgentResponse | BaseException


class ScriptedInvoker:
    """Gives each request the next line of a list, or what a function of the request returns.

    A line is text, a dict or model to send as JSON, an ``AgentResponse``, or an exception to
    raise. ``requests`` keeps what was asked. A transcript is JSON lines of prompts and replies.
    """

    offline = True

    def __init__(
        self, script: Iterable[Line] | Callable[[AgentRequest], Line], identity: str = "scripted"
    ) -> None:
        self._script = Script(script, AgentResponse)
        self.identity = identity
        self.requests: list[AgentRequest] = []

    @staticmethod
    def gives_up(reason: str, *, incomplete: bool = False) -> str:
        """The line of an agent that reports that it failed, or did not finish."""
        status = "incomplete" if incomplete else "failed"
        return json.dumps({RESERVED: {"status": status, "reason": reason}})

    def invoke(self, request: AgentRequest) -> AgentResponse:
        self.requests.append(request)
        line: AgentResponse = self._script.answer(request, len(self.requests), request.task)
        turn = json.dumps({"prompt": request.task, "reply": line.text})
        tokens = len(request.prompt) // PIECE + 1, len(line.text) // PIECE + 1
        return replace(
            line,
            usage=line.usage or Usage(*tokens, cost_usd=0.0),
            transcript=line.transcript or f"{request.transcript or ''}{turn}\n",
        )
