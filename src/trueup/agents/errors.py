"""The failures that only agent steps have."""

from __future__ import annotations

from typing import Literal, get_args

from trueup.calls.step import RECORDED_FAILURES
from trueup.errors import BudgetExceeded, ProviderError, ProviderKind, TrueupError

AgentKind = Literal[
    "incomplete",  # the agent says that it did not finish
    "task_failed",  # the agent says that it could not do the task
    "permission_denied",  # the same, after the gate denied it a tool
    "max_turns",
    "timeout",
    "cancelled",
    "crashed",  # the CLI, an MCP server or a Python tool
    "cli_missing",
    "cli_version",
    "unknown_session",
    "outcome_unknown",  # a once= step began, and nobody knows how it ended
    "already_done",  # a once= step is known to be done, but there is no value to return
]


class AgentError(TrueupError):
    """An agent step failed. ``reason`` holds the agent's own words, if it reported the failure."""

    def __init__(self, message: str, *, kind: AgentKind = "crashed", reason: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.reason = reason


class StagingError(TrueupError):
    """What an agent left in its folder breaks the task's rules, so none of it is used."""

    kind = "staging"


def stored_error(kind: str, message: str) -> TrueupError:
    """The error that a recording or a receipt describes."""
    error: TrueupError
    if kind in get_args(AgentKind):
        error = AgentError(message)
    elif kind in get_args(ProviderKind):
        error = ProviderError(message, retryable=False)
    else:
        error = {**RECORDED_FAILURES, "budget": BudgetExceeded}.get(kind, TrueupError)(message)
    error.kind = kind
    return error
