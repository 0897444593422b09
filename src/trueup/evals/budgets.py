"""Holds a caller that has a budget of its own to the experiment's as well."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

from trueup.usage import NO_USAGE, Line, Usage

if TYPE_CHECKING:
    from trueup.calls.budget import Budget, Hold
    from trueup.calls.io import IO
    from trueup.errors import BudgetExceeded
    from trueup.messages import Request


class _Holds(NamedTuple):
    own: Hold
    shared: Hold
    request: Request
    capped: bool


class Both:
    """Stands for a ``Budget`` in one call. A request must fit in each."""

    def __init__(self, own: Budget, shared: Budget) -> None:
        self.own, self.shared = own, shared
        self._tighter = own

    def share(self, store: object) -> None:
        self.own.share(store)
        self.shared.share(store)

    async def reserve(self, io: IO, request: Request) -> _Holds:
        # Always in this order, or two calls could each wait for what the other holds.
        own = await self.own.reserve(io, request)
        try:
            shared = await self.shared.reserve(io, own.request)
        except BaseException:
            self.own.settle(own, NO_USAGE, False)
            raise
        self._tighter = self.shared if shared.capped else self.own
        return _Holds(own, shared, shared.request, own.capped or shared.capped)

    def settle(self, holds: _Holds, usage: Usage, maybe_billed: bool) -> None:
        self.shared.settle(holds.shared, usage, maybe_billed)
        self.own.settle(holds.own, usage, maybe_billed)

    def priced(self, line: Line) -> Line:
        return self.shared.priced(self.own.priced(line))

    def exceeded(self, why: str) -> BudgetExceeded:
        return self._tighter.exceeded(why)


def joined(own: Budget | None, shared: Budget | None) -> Budget | None:
    if own is None or shared is None or covers(own, shared):
        return own or shared
    if shared.usd is not None and shared.price is None and own.price is not None:
        return own  # only it may know the price, so the other is charged after the cell
    return cast("Budget", Both(own, shared))


def covers(budget: object, shared: Budget | None) -> bool:
    """Whether what is charged to ``budget`` is charged to ``shared``."""
    return budget is not None and (budget is shared or isinstance(budget, Both))
