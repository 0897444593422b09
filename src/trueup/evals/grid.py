"""Hands cells to an executor, and keeps the budget and the progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple

from trueup.calls.budget import Budget
from trueup.calls.events import CallEvent, listeners
from trueup.calls.meter import Meter
from trueup.calls.options import count
from trueup.calls.progress import progress_bar
from trueup.calls.scope import current_scope
from trueup.errors import ConfigError, TrueupError
from trueup.evals.cells import Cell, CellContext, Failure, Job, Metric, Outcome, Seed, run_cell
from trueup.evals.examples import Example
from trueup.evals.ledger import Shared
from trueup.evals.subjects import Variant
from trueup.flow.state import State
from trueup.flow.threads import DaemonThreads
from trueup.flow.values import digest
from trueup.result import Failed, Ok, Result
from trueup.usage import Usage

_METRIC = None  # stands for the metric among the names of variants


class Order(NamedTuple):
    variant: Variant
    example: Example
    seed: Seed
    metric: Metric


class Grid:
    """Runs batches of cells, with at most ``workers`` out at once."""

    def __init__(
        self,
        shared: Shared,
        executor: Executor,
        workers: int,
        advance: Callable[[Result[Any]], None],
    ) -> None:
        self.shared, self.meter = shared, Meter()
        self._executor, self._workers, self._advance = executor, workers, advance
        self.strays: set[int] = set()  # calls made meanwhile that belong to no cell
        self._halts: dict[str | None, Failure] = {}

    def run(self, orders: Iterable[Order]) -> list[Cell]:
        """The cells, in the order asked."""
        cells: dict[int, Cell] = {}
        out: dict[Future[Outcome], int] = {}
        back: SimpleQueue[Future[Outcome]] = SimpleQueue()

        def collect() -> None:
            future = back.get()
            try:
                outcome = future.result()
            except Exception as error:  # the subject's and the metric's own are in the outcome
                raise ConfigError(
                    f"The executor could not run a cell: {error!r:.300}. For other processes, "
                    "define subjects and metrics at the top of a module, so that they pickle."
                ) from error
            cells[out.pop(future)] = self._take(outcome)

        try:
            for index, order in enumerate(orders):
                if len(out) == self._workers:
                    collect()
                future = self._executor.submit(run_cell, self._job(order))
                out[future] = index
                future.add_done_callback(back.put)
            while out:
                collect()
        finally:
            for future in out:
                future.cancel()
        return [cells[index] for index in range(len(cells))]

    def account(self, spent: Usage, uncharged: Usage) -> None:
        """``uncharged`` was spent in another process, or under a caller's own budget."""
        self.meter.add(spent)
        budget = self.shared.budget
        if budget is not None and uncharged.lines and not budget.charge(uncharged):
            raise ConfigError(
                f"The price of {uncharged.lines[0].model} is not known, so a dollar budget cannot "
                "hold. Give Budget(usd=..., price=Price(input=..., output=...)), or use tokens=."
            )

    @property
    def exhausted(self) -> Failure | None:
        budget = self.shared.budget
        if budget is None or not budget.is_used_up:
            return None
        return Failure("budget", str(budget.exceeded("it is used up")))

    def overhear(self, event: CallEvent) -> None:
        if event.kind == "done" and current_scope.get() is None:
            self.strays.add(event.call_id)

    def _job(self, order: Order) -> Job:
        name, example = order.variant.name, order.example
        ctx = CellContext(digest([name, example.id, order.seed])[:16], name, example.id, order.seed)
        halts = (self._halts.get(whose, self.exhausted) for whose in (name, _METRIC))
        return Job(ctx, order.variant.run, order.metric, example.value, self.shared, *halts)

    def _take(self, outcome: Outcome) -> Cell:
        cell, spent = outcome.cell, outcome.spent
        self.account(spent, outcome.uncharged)
        for whose, halt in zip((cell.variant, _METRIC), outcome.halts, strict=True):
            if halt is not None:
                self._halts.setdefault(whose, halt)
        result: Result[None] = (
            Failed(TrueupError(), (), spent) if cell.error else Ok(None, (), spent)
        )
        result.cached = bool(spent.saved_lines and not spent.lines)
        self._advance(result)
        return cell


@contextmanager
def open_grid(
    total: int,
    workers: int,
    executor: Executor | None,
    budget: Budget | None,
    progress: bool | None,
) -> Iterator[Grid]:
    """Once it is left, as on Ctrl-C, the cells that are still running begin no further call."""
    if not isinstance(budget, Budget | None):
        raise ConfigError(f"budget must be a Budget(usd=, tokens=), not {budget!r:.60}.")
    if executor is not None and not hasattr(executor, "submit"):
        raise ConfigError(f"executor must be a concurrent.futures.Executor, not {executor!r:.60}.")
    shared = Shared(State.local().recordings, budget)
    threads = DaemonThreads(count("workers", workers, 1))
    with threads, progress_bar(total, progress) as advance:
        grid = Grid(shared, executor or threads, workers, advance)
        listeners.append(grid.overhear)
        try:
            yield grid
        finally:
            listeners.remove(grid.overhear)
            shared.is_over = True
