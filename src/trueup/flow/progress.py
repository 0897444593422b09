"""Follows a run: what it spends, and on a terminal a bar for each node."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from trueup.calls.meter import Meter
from trueup.calls.progress import spend
from trueup.flow.entries import CallNote, usage_of
from trueup.flow.job import Outcome
from trueup.flow.scheduler import Watcher
from trueup.flow.spread import Spread

if TYPE_CHECKING:
    from rich.progress import Progress


class Spending(Watcher):
    def __init__(self, meter: Meter) -> None:
        self.meter = meter

    def finished(self, spread: Spread, outcomes: list[Outcome]) -> None:
        if calls := _calls(outcomes):
            self.meter.add(usage := usage_of(calls))
            if outcomes[0].is_uncounted and spread.job.caller is not None:
                spread.job.caller.meter.add(usage)


class _Line:
    """A node's counts. They are turned into text only when the bar is drawn."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.counts = dict.fromkeys(("replayed", "failed", "ambiguous", "paused", "retrying"), 0)

    def __str__(self) -> str:
        usage = self.meter.total()
        facts = [f"{number} {name}" for name, number in self.counts.items() if number]
        return ", ".join([spend(usage), *facts] if usage.lines else facts)


class _Bars(Spending):
    def __init__(self, meter: Meter, bars: Progress) -> None:
        super().__init__(meter)
        self.bars = bars
        self.lines: dict[str, tuple[Any, _Line]] = {}

    def opened(self, spread: Spread) -> None:
        if spread.queue:
            line, total = _Line(), spread.size
            bar = self.bars.add_task(spread.name, total=total, completed=spread.taken, line=line)
            self.lines[spread.name] = bar, line

    def finished(self, spread: Spread, outcomes: list[Outcome]) -> None:
        super().finished(spread, outcomes)
        (bar, line), calls = self.lines[spread.name], _calls(outcomes)
        line.meter.add(usage_of(calls))
        line.counts["replayed"] += sum(call["cached"] for call in calls)
        for outcome in outcomes:
            if (status := outcome.entry["status"]) in line.counts:
                line.counts[status] += 1
        self.bars.update(bar, completed=spread.taken)


def _calls(outcomes: list[Outcome]) -> list[CallNote]:
    return [call for outcome in outcomes for call in outcome.entry.get("calls", ())]


@contextmanager
def watching(meter: Meter, show: bool | None) -> Iterator[Watcher]:
    """By default the bars show only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield Spending(meter)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[line]}", markup=False),
    )
    redirect = sys.stdout is not None and sys.stdout.isatty()
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=redirect) as bar:
        yield _Bars(meter, bar)
