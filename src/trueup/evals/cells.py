"""One variant on one example with one seed. ``run_cells`` is all that an executor is handed."""

from __future__ import annotations

import copy
import inspect
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, ParamSpec, SupportsFloat, TypeAlias, TypeVar

from pydantic_core import from_json

from trueup import credentials
from trueup.calls.many import DOOMING
from trueup.calls.scope import current_scope
from trueup.calls.visit import current_visit
from trueup.errors import (
    TRANSIENT_KINDS,
    CacheMiss,
    ConfigError,
    ProviderError,
    StoreError,
    TrueupError,
)
from trueup.evals.ledger import Ledger, Shared
from trueup.flow.fleet.crew import WorkerLost, in_turn
from trueup.flow.threads import SharedLoop
from trueup.prompts.material import clip, json_text
from trueup.prompts.template import PromptError
from trueup.usage import NO_USAGE, Usage

P = ParamSpec("P")
T = TypeVar("T")

Seed: TypeAlias = int | str
Status: TypeAlias = Literal["scored", "subject_failed", "metric_failed", "missing"]
Subject: TypeAlias = Callable[[Any, "CellContext"], Any]
Metric: TypeAlias = Callable[[Any, Any], Any]

MAX_MESSAGE = 1000
MAX_SCORE = 1e100  # the statistics sum squares, which must stay finite
_NOT_ASKED = frozenset({"budget", "cache_miss", "cancelled"})
_DOOMING = DOOMING | {"cli_missing", "cli_version"}
UNANSWERED = TRANSIENT_KINDS | _DOOMING


@dataclass(frozen=True)
class Judgment:
    """A score, best kept from 0 to 1, and what a person or a reflecting model should know."""

    score: float
    feedback: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.score, SupportsFloat) or not math.isfinite(self.score):
            raise ValueError(f"A score must be a finite number, not {self.score!r:.60}.")
        if abs(float(self.score)) > MAX_SCORE:
            raise ValueError(f"A score must lie within ±{MAX_SCORE}, not {self.score!r:.60}.")
        object.__setattr__(self, "score", float(self.score))
        object.__setattr__(self, "feedback", _storable(str(self.feedback or "")))


@dataclass(frozen=True)
class CellContext:
    """The ``ctx`` of a subject. Calls need nothing from it: they belong to the cell as it is."""

    id: str
    variant: str
    example_id: str
    seed: Seed

    def carry(self, function: Callable[P, T]) -> Callable[P, T]:
        """``function``, whose calls belong to this cell even on a thread of the subject's own."""
        context = copy_context()
        return lambda *arguments, **options: context.copy().run(function, *arguments, **options)


class Failure(NamedTuple):
    """Why a cell has no score of its own."""

    kind: str
    message: str


@dataclass(frozen=True)
class Cell:
    """``score`` is 0 if the subject failed, and ``None`` if the metric did or it is missing.

    ``usage`` and ``latency`` are those of the subject's calls when they were made, so a replay
    leaves them as they were. ``seconds`` is what the subject took in this run.
    """

    id: str
    variant: str
    example_id: str
    seed: Seed
    status: Status
    score: float | None
    feedback: str = ""
    output: Any = None  # as JSON data
    error: Failure | None = None
    usage: Usage = NO_USAGE
    metric_usage: Usage = NO_USAGE
    latency: float | None = None
    seconds: float = field(default=0.0, compare=False)


class Job(NamedTuple):
    ctx: CellContext
    subject: Subject
    metric: Metric
    example: Any


class Standing(NamedTuple):
    """Why a variant, or under ``None`` the metric, may only replay. ``exhausted`` stops all."""

    shared: Shared
    halts: dict[str | None, Failure]
    exhausted: Failure | None


class Outcome(NamedTuple):
    """``halts`` are failures that each further request of the subject, or the metric, would be."""

    cell: Cell
    spent: Usage
    uncharged: Usage
    halts: tuple[Failure | None, Failure | None] = None, None
    seconds: float = 0.0


class NoVerdict(TrueupError):
    """Raised by a metric for a cell that cannot be scored until another has been run."""

    kind = "no_rival"


def run_cells(standing: Standing, jobs: Sequence[Job]) -> list[Outcome]:
    """The outcomes of the first jobs, up to one that changes the standing."""
    outcomes = []
    for job in in_turn(jobs):
        outcomes.append(outcome := _run_cell(standing, job))
        if any(outcome.halts):
            break
    return outcomes


def lost(job: Job, error: WorkerLost) -> Outcome:
    ctx = job.ctx
    names = ctx.id, ctx.variant, ctx.example_id, ctx.seed
    return Outcome(Cell(*names, "missing", None, error=_failure(error)), NO_USAGE, NO_USAGE)


def _run_cell(standing: Standing, job: Job) -> Outcome:
    ctx, start, visit = job.ctx, time.perf_counter(), current_visit.get()
    halt, metric_halt = (standing.halts.get(of, standing.exhausted) for of in (ctx.variant, None))
    own = Ledger(standing.shared, (ctx.variant, ctx.seed), live=halt is None)
    # With no variant in its key, equal outputs get one judgment.
    judge = Ledger(standing.shared, (None, ctx.seed), live=metric_halt is None)
    output, error = within(own, job.subject, copy.deepcopy(job.example), ctx)
    seconds = time.perf_counter() - start
    if inspect.isgenerator(output) or inspect.isasyncgen(output):
        # Its work would be done in the metric, and be counted as the metric's.
        error = ConfigError("The subject returned a generator. Return a list or a text.")
    status: Status
    score, feedback, data, failure = None, "", None, None
    # A subject that caught such an error has still not had its chance.
    lacks = visit.lacks if visit else None
    if hindrance := next(filter(_is_hindrance, [*own.errors, lacks, error]), None):
        status, failure = "missing", _failure(hindrance, halt)
    elif error is not None:
        status, score, failure = "subject_failed", 0.0, _failure(error)
    else:
        data = as_data(output)
        judgment, error = within(judge, job.metric, copy.deepcopy(job.example), output)
        error = next(filter(_is_hindrance, judge.errors), error)
        if error is None and not isinstance(judgment, Judgment):
            judgment, error = within(judge, Judgment, judgment)
        if error is None:
            status, score, feedback = "scored", judgment.score, judgment.feedback
        else:
            failure = _failure(error, metric_halt)
            is_missing = failure.kind in _NOT_ASKED or isinstance(error, NoVerdict)
            status = "missing" if is_missing else "metric_failed"
    names = ctx.id, ctx.variant, ctx.example_id, ctx.seed
    costs = own.cost, judge.cost, own.latency, seconds
    cell = Cell(*names, status, score, feedback, data, failure, *costs)
    halts = _halt(own), _halt(judge)
    paid = own.spent + judge.spent, own.uncharged + judge.uncharged
    return Outcome(cell, *paid, halts, time.perf_counter() - start)


def within(
    ledger: Ledger, function: Callable[..., Any], *arguments: Any
) -> tuple[Any, Exception | None]:
    """The value of a ``def`` or ``async def`` function, or else its error."""
    token = current_scope.set(ledger)
    try:
        value = function(*arguments)
        if inspect.iscoroutine(value):
            with closing(SharedLoop()) as loop:
                value = loop.run(value)
    except Exception as error:  # the user's code can raise anything
        return None, error
    finally:
        current_scope.reset(token)
    return value, None


def as_data(value: object) -> Any:
    """A copy as JSON data. What has no such form is only named, since a repr holds addresses."""
    try:
        return from_json(json_text(value))
    except (PromptError, ValueError):
        return _storable(value) if isinstance(value, str) else f"<{type(value).__name__}>"


def _is_hindrance(error: Exception | None) -> bool:
    """Whether it comes from the set-up, and says nothing of the subject's quality."""
    if isinstance(error, ConfigError | StoreError):
        return True
    if isinstance(error, ProviderError) and error.kind in TRANSIENT_KINDS:
        return True
    return isinstance(error, TrueupError) and error.kind in _NOT_ASKED | _DOOMING


def _halt(ledger: Ledger) -> Failure | None:
    return next((_failure(error) for error in ledger.errors if error.kind in _DOOMING), None)


def _failure(error: Exception, halt: Failure | None = None) -> Failure:
    if isinstance(error, CacheMiss):  # its diff would read the whole store, for each cell
        return halt or Failure(error.kind, error.args[0])
    kind = error.kind if isinstance(error, TrueupError) else type(error).__name__
    return Failure(kind, clip(_storable(credentials.scrub(str(error))), MAX_MESSAGE))


def _storable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
