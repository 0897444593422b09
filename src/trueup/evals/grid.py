"""Hands cells to an executor, and keeps the budget and the progress bar."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from queue import Empty, Queue
from typing import Any, NamedTuple

from trueup.calls.budget import Budget
from trueup.calls.copies import share
from trueup.calls.events import CallEvent, listeners
from trueup.calls.meter import Meter
from trueup.calls.progress import progress_bar
from trueup.calls.scope import current_scope
from trueup.errors import ConfigError, TrueupError
from trueup.evals.cells import (
    Cell,
    CellContext,
    Failure,
    Job,
    Metric,
    Outcome,
    Seed,
    Standing,
    lost,
    run_cells,
)
from trueup.evals.examples import Example
from trueup.evals.ledger import Shared
from trueup.evals.subjects import Variant
from trueup.flow.fleet.crew import Cargo, ClusterLost, Crew, FleetError, check_means, open_crew
from trueup.flow.pace import FleetPace
from trueup.flow.state import State
from trueup.flow.values import digest
from trueup.result import Failed, Ok, Result
from trueup.settings import project_root
from trueup.usage import Usage

_METRIC = None  # stands for the metric among the names of variants


class Order(NamedTuple):
    variant: Variant
    example: Example
    seed: Seed
    metric: Metric


class Grid:
    """Runs cells, as many at once as its crew takes."""

    def __init__(self, shared: Shared, crew: Crew, advance: Callable[[Result[Any]], None]) -> None:
        self.shared, self.crew, self.meter = shared, crew, Meter()
        self._advance, self._pace = advance, crew.pace()
        self._strays: set[int] = set()  # calls made meanwhile that belong to no cell
        self._halts: dict[str | None, Failure] = {}
        self._is_charged_late = False

    @property
    def has_strays(self) -> bool:
        return bool(self._strays) or self.crew.has_strays

    def run(self, orders: Iterable[Order]) -> list[Cell]:
        """The cells, in the order asked."""
        queue = deque(enumerate(map(_job, orders)))
        cells: dict[int, Cell] = {}
        out: dict[Future[list[Outcome]], list[tuple[int, Job]]] = {}
        back: Queue[Future[list[Outcome]]] = Queue()
        try:
            while queue or out:
                while queue and len(out) < self.crew.capacity:
                    batch = [queue.popleft() for _ in range(self._size(len(queue)))]
                    standing = Standing(self.shared, dict(self._halts), self.exhausted)
                    future = self.crew.submit(run_cells, standing, [job for _, job in batch], lost)
                    out[future] = batch
                    future.add_done_callback(back.put)
                try:
                    future = self.crew.wait(back)
                except Empty:
                    continue
                batch, outcomes = out.pop(future), _outcomes(future)
                queue.extendleft(reversed(batch[len(outcomes) :]))
                for (index, _), outcome in zip(batch, outcomes, strict=False):
                    cells[index] = self._take(outcome)
                if isinstance(self._pace, FleetPace):
                    self._pace.took([outcome.seconds for outcome in outcomes])
        finally:
            for future in out:
                future.cancel()
        return [cells[index] for index in range(len(cells))]

    def account(self, spent: Usage, uncharged: Usage) -> None:
        """``uncharged`` was spent in another process, or under a caller's own budget."""
        self.meter.add(spent)
        budget = self.shared.budget
        self._is_charged_late |= budget is not None and bool(uncharged.lines)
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
            self._strays.add(event.call_id)

    def _size(self, left: int) -> int:
        """A budget that is charged only between batches needs them small."""
        return (
            1 if self._is_charged_late else min(self._pace.send(left // self.crew.capacity), left)
        )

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


def _job(order: Order) -> Job:
    name, example = order.variant.name, order.example
    ctx = CellContext(digest([name, example.id, order.seed])[:16], name, example.id, order.seed)
    return Job(ctx, order.variant.run, order.metric, example.value)


def _outcomes(future: Future[list[Outcome]]) -> list[Outcome]:
    try:
        return future.result()
    except (FleetError, ClusterLost):
        raise
    except Exception as error:  # the subject's and the metric's own are in the outcome
        raise ConfigError(
            f"The executor could not run a cell: {error!r:.300}. For other processes, "
            "define subjects and metrics at the top of a module, so that they pickle."
        ) from error


@contextmanager
def open_grid(
    functions: list[object],
    total: int,
    workers: int | None,
    executor: Executor | None,
    budget: Budget | None,
    progress: bool | None,
) -> Iterator[Grid]:
    """``functions`` are the subjects and metrics, or what those will be made of.

    Once it is left, as on Ctrl-C, the cells that are still running begin no further call.
    """
    if not isinstance(budget, Budget | None):
        raise ConfigError(f"budget must be a Budget(usd=, tokens=), not {budget!r:.60}.")
    check_means(executor, workers)
    for function in functions:  # of other subjects, only Dask's packing finds the callers
        share(getattr(getattr(function, "caller", None), "store", None), budget)
    shared = Shared(State.local().recordings, budget)
    cargo = partial(Cargo, [shared, *functions], project_root(), shared.store)
    with open_crew(executor, workers, cargo) as crew, progress_bar(total, progress) as advance:
        grid = Grid(shared, crew, advance)
        listeners.append(grid.overhear)
        try:
            yield grid
        finally:
            listeners.remove(grid.overhear)
            shared.is_over = True
