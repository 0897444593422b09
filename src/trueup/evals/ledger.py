"""The scope of a subject or a metric in one cell: it keeps seeds apart, and counts the cost."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trueup.calls.visit import Abandoned, current_visit
from trueup.errors import TrueupError
from trueup.evals.budgets import covers, joined
from trueup.flow.fleet.crew import here
from trueup.usage import NO_USAGE, Line, Usage, merged

if TYPE_CHECKING:
    from trueup.calls.budget import Budget
    from trueup.calls.caller import LLMCaller
    from trueup.calls.step import Step
    from trueup.result import Result
    from trueup.store.protocol import Store


@dataclass
class Shared:
    """What the cells of one run have in common."""

    store: Store
    budget: Budget | None
    is_over: bool = False
    home: object = field(default_factory=here)

    def budget_here(self) -> Budget | None:
        """In another process it holds only through a shared store. Else the driver charges it."""
        holds = self.budget is not None and (self.budget.is_shared or self.home == here())
        return self.budget if holds else None


class Ledger:
    """A ``calls.scope.Scope``. ``names`` enter the key of each recording made within it."""

    def __init__(self, shared: Shared, names: tuple[object, ...], *, live: bool) -> None:
        self.budget = shared.budget_here()
        self._shared, self._names, self._live = shared, names, live
        # Each is only appended to, since the nodes of a workflow share one ledger.
        self._errors: list[tuple[str | None, TrueupError]] = []
        self._answered: set[str] = set()
        self._recorded: list[Line] = []
        self._seconds: list[float] = []
        self._usages: list[Usage] = []
        self._uncharged: list[Usage] = []

    @property
    def store(self) -> Store:
        if visit := current_visit.get():
            visit.need_folder('to record a step that has no store. Give store="postgresql://..."')
        return self._shared.store

    def may_go_live(self) -> bool:
        if self._shared.is_over:
            raise Abandoned("The experiment was interrupted.")
        return self._live

    def adopt(self, caller: LLMCaller) -> LLMCaller:
        caller = copy.copy(caller)  # it shares the original's meter and limit
        if caller.store is None:
            caller.store = self.store
        caller.budget = joined(caller.budget, self.budget)
        if not self.may_go_live():
            caller.mode = "replay"
        return caller

    def salt(self, *settings: object) -> str:
        """Recordings are found by this text, so its form never changes."""
        return json.dumps([*self._names, *settings], separators=(",", ":"))

    def note(self, step: Step[Any], result: Result[Any], budget: Budget | None) -> None:
        usage, recorded = result.usage, step.recorded
        self._usages.append(usage)
        if usage.lines and not covers(budget, self.budget):
            self._uncharged.append(Usage.of(usage.lines))
        key = step.keys[0].digest if step.keys else None
        if result.error is not None:
            self._errors.append((key, result.error))
        elif key is not None:
            self._answered.add(key)
        if recorded is None:
            self._recorded += usage.lines
        else:  # a replay knows no more than this, and must give the same figures
            self._recorded += recorded.usage
            self._seconds.append((recorded.details or {}).get("seconds", 0.0))

    @property
    def errors(self) -> list[TrueupError]:
        """Those of the steps that got no answer, even if they were tried again."""
        return [error for key, error in self._errors if key not in self._answered]

    @property
    def cost(self) -> Usage:
        """What the steps took when they were made, in this run or an earlier one."""
        return Usage.of(merged(sorted(self._recorded, key=repr))) if self._recorded else NO_USAGE

    @property
    def latency(self) -> float | None:
        return round(sum(sorted(self._seconds)), 3) if self._seconds else None

    @property
    def spent(self) -> Usage:
        return sum(self._usages, NO_USAGE)

    @property
    def uncharged(self) -> Usage:
        """What the experiment's budget has not heard of."""
        return sum(self._uncharged, NO_USAGE)
