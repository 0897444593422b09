"""The report of an experiment. It states what was measured, and picks no winner."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, median
from typing import Any

from pydantic_core import to_json

from trueup import credentials
from trueup.errors import TRANSIENT_KINDS
from trueup.evals.cells import Cell, Seed, Status
from trueup.evals.examples import Example
from trueup.evals.statistics import CONFIDENCE, FEW, Difference, Estimate, difference, estimate
from trueup.evals.subjects import Variant
from trueup.evals.text import as_text
from trueup.usage import Usage, merged

FORMAT = 1


@dataclass(frozen=True)
class Summary:
    """One variant. Failures are counted by kind. ``usage`` and ``cost_usd`` are the subject's.

    They total its ``cells`` that are not missing. ``latency`` is the median of a cell's.
    """

    name: str
    hypothesis: str
    incumbent: bool
    score: Estimate | None
    difference: Difference | None
    cells: int
    subject_failures: Mapping[str, int]
    metric_failures: Mapping[str, int]
    missing: Mapping[str, int]
    usage: Usage
    metric_usage: Usage
    latency: float | None
    latency_p95: float | None
    seconds: float | None = field(compare=False)  # the median of a cell's, in this run

    @property
    def cost_usd(self) -> float | None:
        return self.usage.cost_usd


@dataclass(frozen=True)
class Report:
    """Equal for a run and its replay, apart from ``usage``: what this run spent and saved."""

    variants: Mapping[str, Summary]
    cells: Sequence[Cell] = field(repr=False)
    examples: Mapping[str, Any] = field(repr=False)
    seeds: Sequence[Seed]
    disagreements: Sequence[str]  # ids of examples, the widest gap between variants first
    notes: Sequence[str]
    usage: Usage = field(compare=False)

    def __str__(self) -> str:
        return as_text(self)

    @property
    def is_complete(self) -> bool:
        return not any(summary.missing for summary in self.variants.values())

    def as_dict(self) -> dict[str, Any]:
        """JSON data with no credential. Only ``this_run`` differs between a run and its replay."""
        summaries = self.variants.values()
        data = {
            "format": FORMAT,
            "confidence": CONFIDENCE,
            "complete": self.is_complete,
            "seeds": self.seeds,
            "variants": [_data(summary) for summary in summaries],
            "notes": self.notes,
            "disagreements": self.disagreements,
            "examples": self.examples,
            "cells": [_data(cell) for cell in self.cells],
            "this_run": {
                "usage": _plain(self.usage),
                "saved": _plain(self.usage.saved),
                "seconds": {summary.name: summary.seconds for summary in summaries},
            },
        }
        text = to_json(data, inf_nan_mode="null")
        plain: dict[str, Any] = json.loads(text)
        return credentials.scrub_data(plain) if credentials.holds_credential(text) else plain


def summarise(
    variants: Sequence[Variant],
    incumbent: Variant,
    examples: Sequence[Example],
    seeds: Sequence[Seed],
    cells: Sequence[Cell],
    usage: Usage,
) -> Report:
    own: dict[str, list[Cell]] = {variant.name: [] for variant in variants}
    for cell in cells:
        own[cell.variant].append(cell)
    groups = {example.id: example.group for example in examples}
    scores = {name: by_example(each, groups) for name, each in own.items()}
    summaries = {}
    for variant in variants:
        name, is_incumbent = variant.name, variant is incumbent
        ran = [cell for cell in own[name] if cell.status != "missing"]
        waits = sorted(cell.latency for cell in ran if cell.latency is not None)
        summaries[name] = Summary(
            name,
            variant.hypothesis,
            is_incumbent,
            estimate(list(scores[name].values())),
            None if is_incumbent else difference(scores[name], scores[incumbent.name]),
            len(ran),
            _kinds(own[name], "subject_failed"),
            _kinds(own[name], "metric_failed"),
            _kinds(own[name], "missing"),
            _total(cell.usage for cell in ran),
            _total(cell.metric_usage for cell in ran),
            round(median(waits), 4) if waits else None,
            waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
            median(cell.seconds for cell in ran) if ran else None,
        )
    in_order = [cell for each in own.values() for cell in each]
    data = {example.id: example.data for example in examples}
    notes = list(_notes(list(summaries.values()), in_order, groups))
    return Report(summaries, in_order, data, seeds, _disputed(scores, groups), notes, usage)


def by_example(cells: Iterable[Cell], groups: Mapping[str, str]) -> dict[str, float]:
    """The mean score of each example that has one."""
    scores = defaultdict(list)
    for cell in cells:
        if cell.score is not None:
            scores[groups[cell.example_id]].append(cell.score)
    return {group: fmean(each) for group, each in scores.items()}


def _disputed(scores: Mapping[str, Mapping[str, float]], groups: Mapping[str, str]) -> list[str]:
    gaps = {}
    for group in groups.values():
        found = [own[group] for own in scores.values() if group in own]
        if found and (gap := round(max(found) - min(found), 9)):
            gaps[group] = gap
    return sorted(gaps, key=lambda group: -gaps[group])


def _notes(
    summaries: Sequence[Summary], cells: Sequence[Cell], groups: Mapping[str, str]
) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    first: dict[tuple[Status, str], Cell] = {}
    counts: Counter[tuple[Status, str]] = Counter()
    for cell in cells:
        if cell.error is not None:
            first.setdefault(cause := (cell.status, cell.error.kind), cell)
            counts[cause] += 1
    fates = {
        "subject_failed": "scored 0, as the subject failed",
        "metric_failed": "left out, as the metric failed",
        "missing": "missing",
    }
    for (status, kind), cell in first.items():
        is_outage = kind in TRANSIENT_KINDS and status != "subject_failed"
        again = " A rerun tries them again." * is_outage
        message = cell.error.message.partition("\n")[0] if cell.error else ""
        yield (
            f"{counts[status, kind]} of {len(cells)} cells {fates[status]} ({kind}).{again} "
            f"The first is {cell.variant} on {cell.example_id}: {message}"
        )
    distinct = len(set(groups.values()))
    if any(each.score and each.score.examples < distinct for each in summaries):
        yield "Some means leave examples out. Compare variants by their paired difference."
    if distinct < len(groups):
        yield f"Examples that are exact copies count once, which leaves {distinct}."
    if distinct < FEW:
        yield f"With fewer than {FEW} examples, the intervals are kept wide."
    if any(status == "subject_failed" for status, _ in first) and any(
        (cell.score or 0) < 0 for cell in cells
    ):
        yield "Some scores are negative, so a failure's 0 counts as better than they are."
    compared = [each.difference for each in summaries if each.difference]
    if len(compared) > 1 and not all(each.within_noise for each in compared):
        yield (
            f"Each of the {len(compared)} comparisons passes the noise by chance 1 time in 20. "
            "Confirm a choice on new examples."
        )


def _kinds(cells: Iterable[Cell], status: Status) -> dict[str, int]:
    return dict(Counter(cell.error.kind for cell in cells if cell.error and cell.status == status))


def _total(usages: Iterable[Usage]) -> Usage:
    return Usage.of(merged([line for usage in usages for line in usage.lines]))


def _data(record: Cell | Summary) -> dict[str, Any]:
    data = {name: _plain(value) for name, value in vars(record).items() if name != "seconds"}
    if isinstance(record, Cell) and record.error:
        data["error"] = record.error._asdict()
    return data


def _plain(value: object) -> object:
    if isinstance(value, Usage):
        return value.as_dict() if value.lines else None
    if isinstance(value, Difference):
        return asdict(value) | {"within_noise": value.within_noise}
    return value
