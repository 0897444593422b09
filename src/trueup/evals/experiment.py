"""``bench``: every variant on every example with every seed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from trueup.calls.budget import Budget
from trueup.calls.options import count
from trueup.errors import ConfigError
from trueup.evals.cells import Cell, Judgment, Metric, NoVerdict, Seed
from trueup.evals.examples import Example, Examples, identified
from trueup.evals.grid import Grid, Order, open_grid
from trueup.evals.judges import TIE, PairwiseJudge
from trueup.evals.subjects import Variant, takes
from trueup.evals.summary import Report, summarise
from trueup.prompts.material import json_text
from trueup.prompts.template import PromptError

ROUND = 8  # cells of the incumbent for each worker, before the others meet them
STRAYS = (
    "Calls were made outside any cell. If they are a subject's, their cost is not counted and "
    "seeds share their recordings: give its threads ctx.carry(function)."
)


def bench(
    variants: Iterable[Variant],
    examples: Examples,
    metric: Metric | PairwiseJudge,
    seeds: int | Iterable[Seed] = 1,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    budget: Budget | None = None,
    progress: bool | None = None,
) -> Report:
    """Score each variant on each example, once for each of ``seeds``: a number of them, or a list.

    Subjects and metrics run again each time, and their calls replay. So to resume after Ctrl-C
    or a spent ``budget``, call it again.
    """
    variants, incumbent = _checked(variants)
    known, seeds = identified(examples), _seeds(seeds)
    if not isinstance(metric, PairwiseJudge):
        check_metric(metric)
    for variant in variants:
        variant.check(known)
    # Variants take turns, so that a budget or an outage meets them all alike.
    places = [(example, seed) for seed in seeds for example in known]
    functions: list[object] = [metric, *(variant.run for variant in variants)]
    total = len(places) * len(variants)
    with open_grid(functions, total, workers, executor, budget, progress) as grid:
        if isinstance(metric, PairwiseJudge):
            size = ROUND * grid.crew.capacity
            rounds = (places[start : start + size] for start in range(0, len(places), size))
            duels = (_duels(grid, variants, incumbent, each, metric) for each in rounds)
            cells = list(chain.from_iterable(duels))
        else:
            cells = grid.run(Order(each, *place, metric) for place in places for each in variants)
    report = summarise(variants, incumbent, known, seeds, cells, grid.meter.total())
    return replace(report, notes=[STRAYS, *report.notes]) if grid.has_strays else report


def check_metric(metric: object) -> None:
    if not takes(metric, 2):
        raise ConfigError(f"A metric is a function (example, output), not {metric!r:.60}.")


def _duels(
    grid: Grid,
    variants: list[Variant],
    incumbent: Variant,
    places: list[tuple[Example, Seed]],
    judge: PairwiseJudge,
) -> list[Cell]:
    rivals = grid.run(Order(incumbent, *place, _level) for place in places)
    duels = (
        Order(variant, *place, partial(_duel, judge, rival))
        for place, rival in zip(places, rivals, strict=True)
        for variant in variants
        if variant is not incumbent
    )
    return rivals + grid.run(duels)


def _level(example: Any, output: Any) -> float:
    json_text(output)  # what is no data would reach the judge as the name of its type
    return TIE


def _duel(judge: PairwiseJudge, rival: Cell, example: Any, output: Any) -> Judgment:
    if rival.status == "missing":
        raise NoVerdict("The incumbent's cell is missing, so there is nothing to compare with.")
    if rival.status == "metric_failed":
        raise PromptError(
            "The incumbent's output is not text or JSON data, so it cannot be judged."
        )
    if rival.status == "subject_failed":  # against its 0, this is the margin of any other win
        return Judgment(TIE, "The incumbent failed.")
    return judge(example, output, rival.output)


def _checked(given: Iterable[Variant]) -> tuple[list[Variant], Variant]:
    variants = list(given) if isinstance(given, Iterable) else []
    if not variants or not all(isinstance(variant, Variant) for variant in variants):
        raise ConfigError("variants must be a list of one Variant(name, subject) or more.")
    ((name, times),) = Counter(variant.name for variant in variants).most_common(1)
    if times > 1:
        raise ConfigError(f"{times} variants are named {name!r}. Give each its own name.")
    incumbents = [variant for variant in variants if variant.incumbent]
    if len(incumbents) > 1:
        names = " and ".join(repr(variant.name) for variant in incumbents)
        raise ConfigError(f"Only one variant can be the incumbent, not {names}.")
    return variants, (incumbents or variants)[0]


def _seeds(given: int | Iterable[Seed]) -> list[Seed]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return list(range(count("seeds", given, 1)))
    seeds = list(given)
    if not seeds or any(type(s) not in (int, str) for s in seeds) or len(set(seeds)) < len(seeds):
        raise ConfigError(f"seeds must be distinct whole numbers or texts, not {seeds!r:.60}.")
    return seeds
