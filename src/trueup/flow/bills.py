"""Usage that has been priced, in a form that can be summed even where a price is unknown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from trueup.prices import cost_of
from trueup.usage import Line


class Bill(NamedTuple):
    """``priced_usd`` leaves out the ``unpriced`` requests. Those ``unanswered`` got an error."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    priced_usd: float = 0.0
    unpriced: int = 0
    unanswered: int = 0

    @classmethod
    def of(cls, lines: Iterable[Line]) -> Bill:
        return total(map(_priced, lines))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Bill:
        return cls._make(data[name] for name in cls._fields)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float | None:
        """Unknown where ``Usage.cost_usd`` is."""
        return None if self.unpriced or 0 < self.requests == self.unanswered else self.priced_usd

    def less(self, *parts: Bill) -> Bill:
        return total([self, *(Bill._make(-figure for figure in part) for part in parts)])

    def as_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "cost_usd": self.cost_usd}

    def __str__(self) -> str:
        """Such as ``1,240 tokens, $0.0031``."""
        cost = f"${self.priced_usd:.4f}"
        if self.cost_usd is None:
            cost = f"at least {cost}" if self.priced_usd else "cost unknown"
        return f"{self.tokens:,} tokens, {cost}"


def total(bills: Iterable[Bill]) -> Bill:
    found = list(bills)
    if len(found) < 2:
        return found[0] if found else Bill()
    *counts, usd, unpriced, unanswered = map(sum, zip(*found, strict=True))
    return Bill._make([*counts, round(usd, 10) or 0.0, unpriced, unanswered])


def is_unanswered(line: Line) -> bool:
    return line.unknown > 0 and line.cost_usd == 0


@lru_cache(maxsize=1 << 15)  # the price list is slow, and a report meets each line several times
def _priced(line: Line) -> Bill:
    cost = cost_of(line)
    tokens = line.input_tokens, line.output_tokens, line.cached_tokens, line.reasoning_tokens
    unpriced, unanswered = line.requests * (cost is None), line.requests * is_unanswered(line)
    return Bill(line.requests, *tokens, cost or 0.0, unpriced, unanswered)
