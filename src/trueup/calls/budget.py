"""``Budget``: a cap on spending that holds however many calls run at once."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from trueup.calls.copies import OnePerProcess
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

ROOM_FOR_A_REPLY = 16_384  # set aside when there is no max_tokens; Anthropic requests send it
TYPICAL_REPLY = 1024  # for a lost reply, when no other has been seen


@dataclass(eq=False, slots=True)
class Hold:
    """What is set aside for one request. If ``capped``, its max_tokens is what the budget had."""

    request: Request
    estimate: Estimate
    place: Place
    batch: bool
    tokens: int = 0
    usd: float = 0.0
    capped: bool = False


class Budget(OnePerProcess, ForkSafe):
    """The most that all callers sharing this may spend, in dollars, tokens or both.

    Each request sets aside the most it is likely to take, and waits while that does not fit
    beside the others in flight. If it does not fit alone, it raises ``BudgetExceeded``.
    ``price`` is a ``Price`` for every model, or one for each ``provider/name``.
    """

    def __init__(
        self,
        usd: float | None = None,
        tokens: int | None = None,
        price: Price | Mapping[str, Price] | None = None,
    ) -> None:
        if usd is None and tokens is None:
            raise ConfigError("A Budget needs usd=, tokens= or both.")
        self.usd = None if usd is None else non_negative("usd", usd)
        self.tokens = None if tokens is None else count("tokens", tokens)
        prices = price.values() if isinstance(price, Mapping) else [price or Price(0, 0)]
        if not all(isinstance(each, Price) for each in prices):
            raise ConfigError("price must be a Price(input=, output=), or a dict of them by model.")
        self.price = price
        self.spent_usd = 0.0
        self.spent_tokens = 0
        self._estimator = Estimator()
        self._smallest = 0  # the input of the smallest request so far
        self._line = Turnstile(1)  # only the first in line is woken when there is room
        super().__init__()
        self._be_known()

    def _arguments(self) -> tuple[object, ...]:
        return self.usd, self.tokens, self.price

    def __getstate__(self) -> None:
        return None

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._holds: set[Hold] = set()
        self._places: Counter[Place] = Counter()  # of the holds
        self._held_tokens, self._held_usd = 0, 0.0
        self._change: Future[None] | None = None

    def __repr__(self) -> str:
        return f"Budget(usd={self.usd}, tokens={self.tokens})"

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
        try:
            while True:
                with self._lock:
                    hold = Hold(request, self._estimator.estimate(request), place, io.batch)
                    if self._admit(hold):
                        return hold
                    change = self._change = self._change or promise()
                await io.wait(change)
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
            self.spent_tokens += tokens
            self.spent_usd += usd
            if hold in self._holds:  # unless it was made before a fork
                self._holds.remove(hold)
                self._places -= Counter([hold.place])
                self._held_tokens -= hold.tokens
                self._held_usd = self._held_usd - hold.usd if self._holds else 0.0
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
            self.spent_tokens += usage.total_tokens - in_place_of.total_tokens
            self.spent_usd += (new or 0.0) - (old or 0.0)
        return new is not None

    @property
    def is_used_up(self) -> bool:
        caps = (self.spent_usd, self.usd), (self.spent_tokens, self.tokens)
        return any(cap is not None and spent >= cap for spent, cap in caps)

    def priced(self, line: Line) -> Line:
        """The line with its cost, if this budget was given the model's price."""
        price = self.price.get(line.model or "") if isinstance(self.price, Mapping) else self.price
        if price is None or line.cost_usd is not None or line.unknown:
            return line
        return line._replace(cost_usd=price.cost_of(line))

    def exceeded(self, why: str) -> BudgetExceeded:
        spent = [f"${self.spent_usd:.4f} of ${self.usd:g}"] if self.usd is not None else []
        if self.tokens is not None:
            spent.append(f"{self.spent_tokens} of {self.tokens} tokens")
        return BudgetExceeded(
            f"The budget does not allow it ({' and '.join(spent)} spent): {why}. "
            "Raise it to go on; recorded calls replay for free."
        )

    def _admit(self, hold: Hold) -> bool:
        """Set the request's share aside, or return ``False`` if it has to wait for others."""
        estimate, params = hold.estimate, hold.request.params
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
        room = math.inf
        if self.tokens is not None:
            room = self.tokens - self.spent_tokens - self._held_tokens - hold.estimate.input
        if self.usd is not None:
            asking = self._cost(hold, 0)
            per_token = (self._cost(hold, 1000) - asking) / 1000
            left = self.usd - self.spent_usd - self._held_usd - asking
            room = min(room, left / per_token if per_token else math.inf if left >= 0 else 0)
        return room

    def _cost(self, hold: Hold, output: int) -> float:
        if self.usd is None:
            return 0.0
        line = Line(hold.estimate.model, 1, hold.estimate.input, output, batch=hold.batch)
        return cost_of(self.priced(line)) or 0.0
