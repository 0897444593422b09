"""``Budget``: a cap on spending that holds however many calls run at once."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from trueup.calls.copies import OnePerProcess, checked_name
from trueup.calls.estimate import Estimate, Estimator
from trueup.calls.io import IO, Place, can_wait_for, place_of, promise
from trueup.calls.options import count, non_negative
from trueup.calls.turnstile import Turnstile
from trueup.errors import BudgetExceeded, ConfigError
from trueup.messages import Request
from trueup.prices import Price, cost_of
from trueup.runtime import ForkSafe
from trueup.usage import NO_USAGE, Line, Usage

if TYPE_CHECKING:
    from concurrent.futures import Future

    from trueup.calls.fleet_budget import FleetBudget
    from trueup.store.postgres.database import Database

ROOM_FOR_A_REPLY = 16_384  # set aside when there is no max_tokens; Anthropic requests send it
TYPICAL_REPLY = 1024  # for a lost reply, when no other has been seen
_NO_ESTIMATE = Estimate("", 0, 0, 0)


@dataclass(eq=False, slots=True)
class Hold:
    """What is set aside for one request. If ``capped``, its max_tokens is what the budget had."""

    asked: Request
    request: Request
    estimate: Estimate
    place: Place
    batch: bool
    tokens: int = 0
    usd: float = 0.0
    capped: bool = False
    is_settled: bool = False


class Others(NamedTuple):
    """What other processes have spent and hold, and the models of the holds worth waiting for."""

    tokens: int = 0
    usd: float = 0.0
    held_tokens: int = 0
    held_usd: float = 0.0
    models: frozenset[str] = frozenset()


class Budget(OnePerProcess, ForkSafe):
    """The most that all callers sharing this may spend, in dollars, tokens or both.

    Each request sets aside the most it is likely to take, and waits while that does not fit
    beside the others in flight. If it does not fit alone, it raises ``BudgetExceeded``.
    ``price`` is a ``Price`` for every model, or one for each ``provider/name``. On a shared
    store it covers its copies in all processes, and with a ``name`` every budget so named.
    """

    def __init__(
        self,
        usd: float | None = None,
        tokens: int | None = None,
        price: Price | Mapping[str, Price] | None = None,
        name: str | None = None,
    ) -> None:
        if usd is None and tokens is None:
            raise ConfigError("A Budget needs usd=, tokens= or both.")
        self.usd = None if usd is None else non_negative("usd", usd)
        self.tokens = None if tokens is None else count("tokens", tokens)
        prices = price.values() if isinstance(price, Mapping) else [price or Price(0, 0)]
        if not all(isinstance(each, Price) for each in prices):
            raise ConfigError("price must be a Price(input=, output=), or a dict of them by model.")
        self.price = price
        self.name = checked_name(name)
        self._tokens, self._usd = 0, 0.0  # spent by this process
        self._others = Others()
        self._fleet: FleetBudget | None = None
        self._estimator = Estimator()
        self._smallest = 0  # the input of the smallest request so far
        self._line = Turnstile(1)  # only the first in line is woken when there is room
        super().__init__()
        self._be_known()

    def _arguments(self) -> tuple[object, ...]:
        return self.usd, self.tokens, self.price, self.name

    def _progress(self) -> Others:
        return Others(*self.last_known())

    def _go_on_from(self, progress: Others) -> None:
        self._others = progress

    def _join(self, database: Database) -> None:
        from trueup.calls.fleet_budget import FleetBudget

        with self._lock:
            self._fleet = self._fleet or FleetBudget(database, self)
            self._database = self._fleet.database
        if self._tokens or self._usd or self._holds:
            self._fleet.publish_soon()

    def _start_afresh(self) -> None:
        self._others, self._tokens, self._usd = self._progress(), 0, 0.0
        self._lock = threading.Lock()
        self._holds: set[Hold] = set()
        self._places: Counter[Place] = Counter()  # of the holds
        self._held_tokens, self._held_usd = 0, 0.0
        self._change: Future[None] | None = None

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Budget(usd={self.usd}, tokens={self.tokens}{name})"

    @property
    def spent_tokens(self) -> int:
        return self.refresh()[0]

    @property
    def spent_usd(self) -> float:
        return self.refresh()[1]

    @property
    def is_used_up(self) -> bool:
        return self.is_reached_by(*self.refresh())

    def refresh(self) -> tuple[int, float]:
        """The tokens and dollars spent, by the whole fleet if there is one."""
        if self._fleet is not None:
            self._fleet.refresh()
        return self.last_known()

    async def look_up(self, io: IO) -> None:
        """Bring ``last_known`` up to date, without blocking an event loop."""
        if self._fleet is not None:
            await io.offload(self._fleet.refresh)

    def last_known(self) -> tuple[int, float]:
        """The same, without asking the store."""
        return self._tokens + self._others.tokens, self._usd + self._others.usd

    def is_reached_by(self, tokens: int, usd: float) -> bool:
        caps = (usd, self.usd), (tokens, self.tokens)
        return any(cap is not None and spent >= cap for spent, cap in caps)

    async def reserve(self, io: IO, request: Request) -> Hold:
        model = str(request.route)
        if self.usd is not None and cost_of(self.priced(Line(model))) is None:
            raise ConfigError(
                f"The price of {model} is not known, so a dollar budget cannot hold. Give one, as "
                "Budget(usd=..., price=Price(input=..., output=...)) per million tokens, or use "
                "Budget(tokens=...)."
            )
        place = place_of(io)
        with self._lock:  # the first in line may be waiting for work that this call holds up
            in_line = all(can_wait_for(place, other) for other in self._places)
        if in_line:
            await self._line.enter(io)
        hold, refusals = Hold(request, request, _NO_ESTIMATE, place, io.batch), 0
        try:
            while True:
                with self._lock:
                    if (fleet := self._fleet) is None and self._admit(hold):
                        return hold
                    change = self._change = self._change or promise()
                if fleet is not None:
                    if await io.offload(fleet.admit, hold):
                        return hold
                    fleet.ask_again_soon(refusals := refusals + 1)
                await io.wait(change)
        except BaseException:
            self.settle(hold, NO_USAGE, False)
            raise
        finally:
            if in_line:
                self._line.leave(place)

    def settle(self, hold: Hold, usage: Usage, maybe_billed: bool) -> None:
        """Replace what was set aside by what was spent, or by the estimate if nobody said."""
        estimate = hold.estimate
        tokens, usd = 0, 0.0
        if usage.lines and not usage.unknown:
            tokens, usd = usage.total_tokens, (self.usd is not None and usage.cost_usd) or 0.0
        elif maybe_billed:
            output = estimate.output or min(hold.tokens - estimate.input, TYPICAL_REPLY)
            tokens, usd = estimate.input + output, self._cost(hold, output)
        with self._lock:
            if usage.lines and not usage.unknown:
                self._estimator.learn(estimate, usage)
            self._tokens += tokens
            self._usd += usd
            hold.is_settled, was_held = True, self._withdraw(hold)
        if self._fleet is not None and (was_held or tokens or usd):
            self._fleet.publish_soon()
        self._wake()

    def _withdraw(self, hold: Hold) -> bool:
        if hold not in self._holds:  # it was never admitted, or was made before a fork
            return False
        self._holds.remove(hold)
        self._places -= Counter([hold.place])
        self._held_tokens -= hold.tokens
        self._held_usd = self._held_usd - hold.usd if self._holds else 0.0
        return True

    def _wake(self) -> None:
        with self._lock:
            change, self._change = self._change, None
        if change is not None:
            change.set_result(None)

    def charge(self, usage: Usage, in_place_of: Usage = NO_USAGE) -> bool:
        """Count what an agent has spent. Returns ``False`` if its dollars are not known."""
        new, old = (
            0.0 if self.usd is None else Usage.of(map(self.priced, each.lines)).cost_usd
            for each in (usage, in_place_of)
        )
        with self._lock:
            self._tokens += usage.total_tokens - in_place_of.total_tokens
            self._usd += (new or 0.0) - (old or 0.0)
        if self._fleet is not None:
            self._fleet.publish_soon()
        return new is not None

    def priced(self, line: Line) -> Line:
        """The line with its cost, if this budget was given the model's price."""
        price = self.price.get(line.model or "") if isinstance(self.price, Mapping) else self.price
        if price is None or line.cost_usd is not None or line.unknown:
            return line
        return line._replace(cost_usd=price.cost_of(line))

    def exceeded(self, why: str) -> BudgetExceeded:
        tokens, usd = self.last_known()
        spent = [f"${usd:.4f} of ${self.usd:g}"] if self.usd is not None else []
        if self.tokens is not None:
            spent.append(f"{tokens} of {self.tokens} tokens")
        return BudgetExceeded(
            f"The budget does not allow it ({' and '.join(spent)} spent): {why}. "
            "Raise it to go on; recorded calls replay for free."
        )

    def _admit(self, hold: Hold) -> bool:
        """Set the request's share aside, or return ``False`` if it has to wait for others."""
        hold.request, hold.capped = hold.asked, False
        hold.estimate = estimate = self._estimator.estimate(hold.request)
        params, elsewhere = hold.request.params, self._others.models
        room = self._room(hold)
        output = params.max_tokens or max(ROOM_FOR_A_REPLY, 2 * estimate.output)
        # What a model adds to a prompt is known only once it has answered.
        unproven = not hold.batch and not self._estimator.knows(estimate.model)
        if room < output or unproven:
            blockers = (
                h for h in self._holds if room < output or h.estimate.model == estimate.model
            )
            if any(can_wait_for(hold.place, other.place) for other in blockers):
                return False
            if elsewhere and (room < output or estimate.model in elsewhere):
                return False
        if room < output:
            if room < max(estimate.output, 1):
                need = estimate.input + estimate.output
                error = self.exceeded(f"this request would take about {need} tokens")
                small = replace(hold, estimate=estimate._replace(input=self._smallest))
                error.is_used_up = self._room(small) < max(estimate.output, 1)
                raise error
            output, hold.capped = int(room), True
            hold.request = hold.request._replace(params=params._replace(max_tokens=output))
        hold.tokens, hold.usd = estimate.input + output, self._cost(hold, output)
        self._holds.add(hold)
        self._places[hold.place] += 1
        self._smallest = min(self._smallest or estimate.input, estimate.input)
        self._held_tokens += hold.tokens
        self._held_usd += hold.usd
        return True

    def _room(self, hold: Hold) -> float:
        """How many output tokens are affordable after the input."""
        room, others = math.inf, self._others
        if self.tokens is not None:
            taken = self._tokens + self._held_tokens + others.tokens + others.held_tokens
            room = self.tokens - taken - hold.estimate.input
        if self.usd is not None:
            asking = self._cost(hold, 0)
            per_token = (self._cost(hold, 1000) - asking) / 1000
            left = self.usd - self._usd - self._held_usd - others.usd - others.held_usd - asking
            room = min(room, left / per_token if per_token else math.inf if left >= 0 else 0)
        return room

    def _cost(self, hold: Hold, output: int) -> float:
        if self.usd is None:
            return 0.0
        line = Line(hold.estimate.model, 1, hold.estimate.input, output, batch=hold.batch)
        return cost_of(self.priced(line)) or 0.0
