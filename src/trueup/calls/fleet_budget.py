"""A budget's spending and holds, kept in a ledger of the shared store."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakSet

from trueup.calls.budget import Budget, Hold, Others
from trueup.calls.io import Place, can_wait_for
from trueup.errors import BudgetExceeded
from trueup.store.postgres.ledger import Ledger, Page

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

POLL, MAX_POLL = 0.01, 0.25

_members: WeakSet[FleetBudget] = WeakSet()


class FleetBudget(Ledger):
    """Tells one ``Budget`` object what the others have spent and hold, and them what it does."""

    def __init__(self, database: Database, budget: Budget) -> None:
        name = budget.id if budget.name is None else f"named {budget.name}"
        super().__init__(database, f"budget {name}")
        self._budget = budget
        _members.add(self)

    def admit(self, hold: Hold) -> bool:
        """``Budget._admit``, with the fleet's figures and under its lock."""
        budget = self._budget

        def decide(page: Page) -> bool | BudgetExceeded:
            # If this wait holds up a request of this process, the others may be waiting for that.
            may_wait = all(can_wait_for(hold.place, place) for place in self._places())
            with budget._lock:
                budget._withdraw(hold)  # a try that met an outage may have let it in
                self._learn(page, may_wait)
                try:
                    return not hold.is_settled and budget._admit(hold)
                except BudgetExceeded as error:
                    return error
                finally:
                    self._tell(page)

        with self._turn:
            outcome = self._update(decide)
        if isinstance(outcome, BudgetExceeded):
            raise outcome
        return outcome

    def ask_again_soon(self, refusals: int) -> None:
        """Nothing here hears when another process makes room."""
        timer = threading.Timer(min(POLL * refusals, MAX_POLL), self._budget._wake)
        timer.daemon = True
        timer.start()

    def refresh(self) -> None:
        with self._turn:
            page = self._read()
            with self._budget._lock:
                self._learn(page)

    def _enter(self, page: Page) -> None:
        with self._budget._lock:
            self._learn(page)
            self._tell(page)

    def _learn(self, page: Page, may_wait: bool = True) -> None:
        """What a dead process had set aside may have been billed, so it counts as spent."""
        budget = self._budget
        tokens, usd = (
            page.common.get(unit, 0)
            - page.own.get(unit, 0)
            + sum(share[f"held {unit}"] for share in page.dead)
            for unit in ("tokens", "usd")
        )
        budget._others = Others(
            tokens,
            usd,
            sum(share["held tokens"] for share in page.living),
            sum(share["held usd"] for share in page.living),
            frozenset(model for share in page.living for model in share["models"] if may_wait),
        )
        page.common["seen"] = budget._estimator.merge(page.common.get("seen", {}))

    def _tell(self, page: Page) -> None:
        budget, common = self._budget, page.common
        spent = {"tokens": budget._tokens, "usd": budget._usd}
        for unit, amount in spent.items():
            common[unit] = common.get(unit, 0) + (amount - page.own.get(unit, 0))
        models = sorted({hold.estimate.model for hold in budget._holds})
        held = {"held tokens": budget._held_tokens, "held usd": budget._held_usd, "models": models}
        page.own, page.is_busy = spent | held, bool(models)

    def _places(self) -> Iterator[Place]:
        """Of this process's holds, also those of other objects with the same name."""
        for member in _members.copy():
            if (member.database, member.name) == (self.database, self.name):
                yield from list(member._budget._places)
