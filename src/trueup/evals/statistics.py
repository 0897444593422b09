"""Means and paired differences with 95% intervals. The unit is the example, never the cell.

Examples are resampled with random weights (the Bayesian bootstrap), beside half an example at
each extreme. Without those, a few scores of 0 and 1 give intervals that are far too narrow. For
such scores the interval of a mean is then Jeffreys'. Other scores do not fix their spread by
their mean, so their intervals are widened a little, as Student's are.
"""

from __future__ import annotations

import math
import random
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import mul
from statistics import NormalDist, fmean

CONFIDENCE = 0.95
DRAWS = 2000
MAX_RESAMPLED = 100  # distinct values; with more, the resampled mean is as good as normal
WIDENING = 1.2  # Student's 97.5% point is about 1.96 * (1 + 1.2 / n)
FEW = 10
_PLACES = 12  # what lies beyond is rounding, and must not tell equal scores apart


@dataclass(frozen=True)
class Estimate:
    """A mean over ``examples`` examples, and its 95% interval."""

    mean: float
    low: float
    high: float
    examples: int


@dataclass(frozen=True)
class Difference(Estimate):
    """The mean of one variant's score less another's, on the examples that both have."""

    better: int
    worse: int

    @property
    def within_noise(self) -> bool:
        return self.low <= 0 <= self.high


def estimate(scores: Sequence[float]) -> Estimate | None:
    """``scores`` has one for each example."""
    if not scores:
        return None
    mean, (floor, ceiling) = fmean(scores), _scale(scores)
    ends = floor, ceiling
    if len(scores) >= FEW and (reach := _reach(scores, mean)):
        ends = max(mean - reach, floor), min(mean + reach, ceiling)
    return Estimate(*_interval(scores, ends, widen=not set(scores) <= {0, 1}), len(scores))


def difference(scores: Mapping[str, float], base: Mapping[str, float]) -> Difference | None:
    """Each maps examples to scores."""
    gaps = [round(score - base[name], _PLACES) for name, score in scores.items() if name in base]
    if not gaps:
        return None
    # Among coarse scores, a few wins and no loss do not show that losses are impossible.
    centre = fmean(gaps) if len(set(gaps)) > len(gaps) / 2 else 0.0
    reach = _reach(gaps, centre)
    if len(gaps) < FEW or not reach:
        floor, ceiling = _scale([*scores.values(), *base.values()])
        centre, reach = 0.0, ceiling - floor
    counts = len(gaps), sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    return Difference(*_interval(gaps, (centre - reach, centre + reach), widen=True), *counts)


def _scale(scores: Sequence[float]) -> tuple[float, float]:
    return min(0.0, *scores), max(1.0, *scores)


def _reach(values: Sequence[float], centre: float) -> float:
    return round(max(max(values) - centre, centre - min(values)), _PLACES)


def _interval(
    values: Sequence[float], ends: tuple[float, float], *, widen: bool
) -> tuple[float, float, float]:
    counts = Counter(round(value, _PLACES) for value in values)
    points, weights = zip(*sorted(counts.items()), *((end, 0.5) for end in ends), strict=True)
    sigmas = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * (1 + widen * WIDENING / len(values))
    if len(counts) > MAX_RESAMPLED:
        centre = fmean(points, weights)
        spread = fmean([(point - centre) ** 2 for point in points], weights)
        margin = sigmas * math.sqrt(spread / len(values))
        low, high = centre - margin, centre + margin
    else:
        draws = zip(*map(_weights, weights, range(len(weights))), strict=True)
        means = sorted(sum(map(mul, draw, points)) / sum(draw) for draw in draws)
        beyond = int(NormalDist().cdf(-sigmas) * DRAWS)
        low, high = means[beyond], means[-1 - beyond]
    mean = round(fmean(values), _PLACES)
    return mean, min(round(low, 6), mean), max(round(high, 6), mean)


@lru_cache(maxsize=512)
def _weights(examples: float, place: int) -> Sequence[float]:
    """The summed random weights of so many examples with one value, in each draw."""
    draw = random.Random(f"{examples} {place}").gammavariate
    return array("d", [draw(examples, 1.0) for _ in range(DRAWS)])
