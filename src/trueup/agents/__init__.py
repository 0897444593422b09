"""A coding agent as a typed step: prompt in, validated object or typed failure out."""

from trueup.agents.claude import cli_invoker
from trueup.agents.control import AgentEvent, Cancel
from trueup.agents.errors import AgentError, StagingError
from trueup.agents.pi import pi_invoker
from trueup.agents.protocol import AgentRequest, AgentResponse, Invoker
from trueup.agents.sessions import Session
from trueup.agents.step import agent
from trueup.agents.tools import AgentTool

__all__ = [
    "AgentError",
    "AgentEvent",
    "AgentRequest",
    "AgentResponse",
    "AgentTool",
    "Cancel",
    "Invoker",
    "Session",
    "StagingError",
    "agent",
    "cli_invoker",
    "pi_invoker",
]
