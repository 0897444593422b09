"""Lets an experiment govern every call and agent step that one of its cells makes."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from trueup.calls.budget import Budget
    from trueup.calls.caller import LLMCaller
    from trueup.calls.step import Step
    from trueup.result import Result
    from trueup.store.protocol import Store


class Scope(Protocol):
    """Within one, a recorded failure replays too, and a recording holds how long it took."""

    budget: Budget | None  # for steps that have none

    @property
    def store(self) -> Store:
        """For steps that have none."""
        ...

    def may_go_live(self) -> bool: ...

    def adopt(self, caller: LLMCaller) -> LLMCaller:
        """The caller to use in its place."""
        ...

    def salt(self, *settings: object) -> str:
        """The seed to use, from a step's own and what else can change its outcome."""
        ...

    def note(self, step: Step[Any], result: Result[Any], budget: Budget | None) -> None:
        """Hear of a finished step, and of the budget that it was charged to."""
        ...


current_scope: ContextVar[Scope | None] = ContextVar("trueup_scope", default=None)
