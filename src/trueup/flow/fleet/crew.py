"""An executor as maps and grids use it: it takes batches, and gives back their first outcomes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing, contextmanager
from pathlib import Path
from queue import Queue
from typing import Any, NamedTuple, TypeAlias, TypeVar

from trueup.calls.options import count
from trueup.calls.visit import current_visit
from trueup.errors import ConfigError, TrueupError
from trueup.flow.pace import SLICE, Pace
from trueup.flow.threads import DaemonThreads
from trueup.store.protocol import Store

T = TypeVar("T")
R = TypeVar("R")

Work: TypeAlias = Callable[[Any, Sequence[T]], list[R]]

WORKERS = 8
_SALT = os.urandom(8).hex()


class FleetError(ConfigError):
    """The work cannot be sent to the workers, or one of them cannot be trusted with it."""

    kind = "fleet"
    run_id: str | None = None


class ClusterLost(TrueupError):
    """The scheduler cannot be reached, or has dropped the work."""

    kind = "cluster_lost"
    run_id: str | None = None


class WorkerLost(TrueupError):
    """Each worker that tried one item died."""

    kind = "worker_lost"


class Cargo(NamedTuple):
    """``things`` go to each worker once. It may do without ``spare``, a store under ``root``."""

    things: Sequence[object]
    root: Path
    spare: Store | None = None


class Crew:
    """The threads or processes of this machine. ``home`` is for work that must stay here."""

    is_remote = False
    has_strays = False  # calls were made on a worker, outside any item

    def __init__(self, executor: Executor | None, workers: int | None) -> None:
        self.workers = workers
        self.home = DaemonThreads(workers or WORKERS)
        self.executor = executor or self.home
        self.is_own = executor is None and not self.is_remote

    @property
    def capacity(self) -> int:
        """How many batches to have out at once."""
        return self.workers or WORKERS

    def pace(self) -> Pace:
        return Pace()

    def share(self, *things: object) -> None:
        """Say that many batches will refer to these."""

    def submit(
        self, work: Work[T, R], common: object, items: list[T], lost: Callable[[T, WorkerLost], R]
    ) -> Future[list[R]]:
        """``work(common, items)``. ``lost`` gives the outcome of an item that kills its workers."""
        return self.executor.submit(work, common, items)

    def wait(self, back: Queue[T], timeout: float | None = None) -> T:
        """The next of ``back``. Raises ``Empty`` when it is time to look around.

        No ``SimpleQueue``, whose timeout a signal can turn into none before Python 3.13.
        """
        return back.get(timeout=timeout)

    def close(self) -> None:
        self.home.shutdown()


def check_means(executor: object, workers: int | None) -> None:
    if workers is not None:
        count("workers", workers, 1)
    if executor is not None and not hasattr(executor, "submit"):
        raise ConfigError(f"executor must be an Executor, not {executor!r:.60}.")


@contextmanager
def open_crew(
    executor: Executor | None, workers: int | None, cargo: Callable[[], Cargo]
) -> Iterator[Crew]:
    """Raises ``FleetError`` before any work is handed out, if a worker is unfit for it."""
    if "distributed" in sys.modules and executor is not None:
        from trueup.flow.fleet import on_dask

        if found := on_dask.client_of(executor):
            with closing(on_dask.DaskCrew(*found, workers)) as remote:
                remote.embark(cargo())
                yield remote
            return
    with closing(Crew(executor, workers)) as crew:
        yield crew


def in_turn(items: Sequence[T]) -> Iterator[T]:
    """The first items of a batch: at least one, and as many as prove quick."""
    visit = current_visit.get()
    if visit is None or visit.items is not items:  # else it is a batch within an item
        visit = None
    deadline = time.monotonic() + (visit.seconds if visit else SLICE)
    for index, item in enumerate(items):
        if visit:
            visit.begin(index)
        yield item
        if time.monotonic() > deadline or (visit and visit.is_over):
            return


def here() -> tuple[int, str]:
    """Tells this process from every other. Two containers often have the same process ids."""
    return os.getpid(), _SALT
