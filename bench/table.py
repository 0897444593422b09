"""From the figures of a race to the rows of the table. Every figure is a cost: less is better."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

COLUMNS = ("Work", "trueup, ms", "Best peer, ms", "Ratio", "Target", "Verdict")


class Missing(Exception):
    """A contestant, or something that it needs, is not installed."""


class Behind(Exception):
    """A contestant was stopped for taking far longer than the others."""


def is_floor(name: str) -> bool:
    return name.startswith("floor/")


def is_peer(name: str) -> bool:
    return not name.startswith("trueup") and not is_floor(name)


@dataclass
class Row:
    """``verdict`` is met, missed, no target, not measured (something is absent) or failed."""

    work: str
    verdict: str
    ours: float | None = None
    peer: str | None = None
    theirs: float | None = None
    ratio: float | None = None
    target: float | None = None
    note: str = ""
    figures: dict[str, object] = field(default_factory=dict)  # each contestant's, by round

    def cells(self) -> tuple[str, ...]:
        return (
            self.work,
            _number(self.ours),
            f"{self.peer} {_number(self.theirs)}" if self.peer else "",
            "" if self.ratio is None else f"{_number(self.ratio)}x",
            "" if self.target is None else f"{self.target:.2g}x",
            f"{self.verdict}: {self.note}" if self.note else self.verdict,
        )


def compared(
    work: str, ours: float, peer: str | None, theirs: float | None, target: float | None
) -> Row:
    ratio = None if theirs is None else theirs / ours
    met = ratio is not None and target is not None and ratio >= target
    verdict = "no target" if target is None else "met" if met else "missed"
    return Row(work, verdict, ours, peer, theirs, ratio, target)


class Race:
    def __init__(self) -> None:
        self.samples: dict[str, list[dict[str, float]]] = {}
        self.problems: dict[str, Exception] = {}

    def finishers(self) -> list[str]:
        return [name for name in self.samples if name not in self.problems]

    def median(self, name: str, cost: str = "ms") -> float:
        return statistics.median(sample[cost] for sample in self.samples[name])

    def row(
        self,
        work: str,
        target: float | None,
        ours: str = "trueup",
        cost: str = "ms",
        against: Collection[str] = (),
        limit: float | None = None,
    ) -> Row:
        """``ours`` beside a ``limit``, or the best of ``against``, or else the best peer.

        A target is neither met nor missed while one of those is absent or has failed.
        """
        rivals = against or [name for name in self.samples | self.problems if is_peer(name)]
        costs = {name: self.median(name, cost) for name in self.finishers() if name in rivals}
        costs = costs if limit is None else {"the limit": limit}
        best = min(costs, key=costs.__getitem__, default=None)
        if problem := self.problems.get(ours):
            verdict = "not measured" if isinstance(problem, Missing) else "failed"
            row = Row(work, verdict, target=target, note=str(problem))
        else:
            row = compared(work, self.median(ours, cost), best, costs.get(best), target)
            absent = [name for name in rivals if name in self.problems]
            absent = [n for n in absent if not best or not isinstance(self.problems[n], Behind)]
            if absent and limit is None:
                row.verdict, row.note = "not measured", f"{absent[0]}: {self.problems[absent[0]]}"
        row.figures = self.samples | {name: str(why) for name, why in self.problems.items()}
        return row


def markdown(rows: Iterable[Row]) -> str:
    lines = [COLUMNS, *([_plain(cell) for cell in row.cells()] for row in rows)]
    lines.insert(1, ["---"] * len(COLUMNS))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def aligned(rows: Iterable[Row]) -> str:
    lines = [COLUMNS, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _plain(cell: str) -> str:
    return " ".join(cell.split()).replace("|", r"\|")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
