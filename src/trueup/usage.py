"""What requests cost, in tokens and dollars."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Line(NamedTuple):
    """Requests to one model that are priced alike. Input and output include their details."""

    model: str | None = None
    requests: int = 1
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    unknown: int = 0
    cost_usd: float | None = None  # as reported or agreed; otherwise the price list decides
    batch: bool = False


def merged(lines: Sequence[Line]) -> Sequence[Line]:
    """The same totals in one line for each group, however many requests there were."""
    if len(lines) < 2:
        return lines
    groups: defaultdict[tuple[Any, ...], list[Line]] = defaultdict(list)
    for line in lines:
        # Long prompts cost more per token, from thresholds that are whole thousands. So lines
        # of one size can be summed and still priced exactly.
        model, requests, tokens, _, _, _, _, unknown, cost, batch = line
        size = (tokens - 1) // (requests * 1000) if requests else 0
        groups[model, size, cost is None, batch, unknown > 0].append(line)
    return [_total(group) if len(group) > 1 else group[0] for group in groups.values()]


def _total(group: list[Line]) -> Line:
    models, *counts, costs, batch = zip(*group, strict=True)
    cost = None if costs[0] is None else sum(costs)
    return Line._make([models[0], *map(sum, counts), cost, batch[0]])


class Usage:
    """What was spent. ``saved`` holds, apart, what replay did not have to spend.

    ``input_tokens`` includes the cached and cache-write tokens, and ``output_tokens`` includes
    the reasoning tokens. The constructor describes one request, and usages add with ``+``.
    """

    __slots__ = ("lines", "saved_lines")

    def __init__(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cached_tokens: int = 0,
        cache_write_tokens: int = 0,
        reasoning_tokens: int = 0,
        cost_usd: float | None = None,
    ) -> None:
        counts = input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens
        self.lines: tuple[Line, ...] = (Line(None, 1, *counts, 0, cost_usd),)
        self.saved_lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, lines: Iterable[Line], saved: Iterable[Line] = ()) -> Usage:
        usage = cls.__new__(cls)
        usage.lines, usage.saved_lines = tuple(lines), tuple(saved)
        return usage

    @property
    def saved(self) -> Usage:
        return Usage.of(self.saved_lines)

    @property
    def requests(self) -> int:
        return sum(line.requests for line in self.lines)

    @property
    def unknown(self) -> int:
        """How many of the requests reported no usage. The other figures leave them out."""
        return sum(line.unknown for line in self.lines)

    @property
    def input_tokens(self) -> int:
        return sum(line.input_tokens for line in self.lines)

    @property
    def output_tokens(self) -> int:
        return sum(line.output_tokens for line in self.lines)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cached_tokens(self) -> int:
        return sum(line.cached_tokens for line in self.lines)

    @property
    def cache_write_tokens(self) -> int:
        return sum(line.cache_write_tokens for line in self.lines)

    @property
    def reasoning_tokens(self) -> int:
        return sum(line.reasoning_tokens for line in self.lines)

    @property
    def cost_usd(self) -> float | None:
        """``None`` if any reply has no known price, or no request reported its usage."""
        from trueup.prices import cost_of

        if self.lines and self.unknown == self.requests:
            return None
        total = 0.0
        for line in self.lines:
            if (cost := cost_of(line)) is None:
                return None
            total += cost
        return total

    def as_dict(self) -> dict[str, Any]:
        """The totals of what was spent, as JSON data."""
        return {name: getattr(self, name) for name in (*_COUNTS, "cost_usd")}

    def __add__(self, other: Usage) -> Usage:
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage.of(
            merged(self.lines + other.lines), merged(self.saved_lines + other.saved_lines)
        )

    def __radd__(self, other: int) -> Usage:
        return self if other == 0 else NotImplemented  # lets sum() start from 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Usage) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return Usage.of, (self.lines, self.saved_lines)

    def __repr__(self) -> str:
        fields = [f"{name}={count}" for name in _COUNTS if (count := getattr(self, name))]
        if self.saved_lines:
            fields.append(f"saved={self.saved!r}")
        return f"Usage({', '.join(fields)})"

    def _identity(self) -> tuple[frozenset[Line], ...]:
        return frozenset(merged(self.lines)), frozenset(merged(self.saved_lines))


_COUNTS = Line._fields[1:8]
NO_USAGE = Usage.of(())
UNREPORTED = Line(unknown=1)  # a reply came with no usage, so its cost cannot be known
FAILED = Line(unknown=1, cost_usd=0.0)  # no reply came; providers do not bill for errors
