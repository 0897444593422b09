"""A progress bar with the spend so far, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trueup.calls.meter import Meter
from trueup.result import Result
from trueup.usage import Usage


class Tally:
    """Counts results. It is turned into text only when the bar is drawn."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.replayed = self.failed = 0

    def add(self, result: Result[Any]) -> None:
        self.meter.add(result.usage)
        self.replayed += result.cached
        self.failed += not result.ok

    def __str__(self) -> str:
        counts = {"replayed": self.replayed, "failed": self.failed}
        facts = [f"{number} {name}" for name, number in counts.items() if number]
        return ", ".join([spend(self.meter.total()), *facts])


def spend(usage: Usage) -> str:
    """Such as ``12,400 tokens, $0.0310``. An unknown cost is left out."""
    cost = usage.cost_usd if usage.lines else None
    return f"{usage.total_tokens:,} tokens" + ("" if cost is None else f", ${cost:.4f}")


@contextmanager
def progress_bar(total: int | None, show: bool | None) -> Iterator[Callable[[Result[Any]], None]]:
    """Gives the function to call with each result. By default it shows only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield lambda result: None
        return
    from rich import progress
    from rich.console import Console

    tally = Tally()
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[tally]}", markup=False),
    )
    # Redirecting standard output would move what the program prints onto standard error.
    redirect = sys.stdout is not None and sys.stdout.isatty()
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=redirect) as bar:
        task = bar.add_task("", total=total, tally=tally)

        def advance(result: Result[Any]) -> None:
            tally.add(result)
            bar.advance(task)

        yield advance
