"""How often an experiment's intervals hold the truth: python bench/intervals.py [TRIALS]"""

import math
import random
import sys

from trueup.evals.statistics import difference, estimate


def passes(rate, gain, seeds=1):
    """Examples differ in how hard they are, and in how much the change helps them."""
    spread = min(rate - max(0, -gain), 1 - rate - max(0, gain)) / 2

    def draw(rng):
        base = rate + rng.uniform(-spread, spread)
        chances = base, base + gain + rng.uniform(-spread, spread)
        return [sum(rng.random() < chance for _ in range(seeds)) / seeds for chance in chances]

    return draw, rate, gain


def graded(gain):
    def draw(rng):
        base = rng.betavariate(2, 2) * 0.6 + 0.15
        return base, base + gain + rng.uniform(-0.1, 0.1)

    return draw, 0.45, gain


def skewed():
    return lambda rng: (rng.betavariate(5, 1), rng.betavariate(7, 1)), 5 / 6, 7 / 8 - 5 / 6


WORLDS = {
    "pass or fail, 50% and 50%": passes(0.5, 0),
    "pass or fail, 60% and 75%": passes(0.6, 0.15),
    "pass or fail, 90% and 95%": passes(0.9, 0.05),
    "5 seeds, 50% and 60%": passes(0.5, 0.1, 5),
    "continuous": graded(0.05),
    "continuous, skewed": skewed(),
}


def coverage(trials="1000"):
    sizes, trials = (10, 20, 50, 200), int(trials)
    error = math.sqrt(0.95 * 0.05 / trials)
    print(f"Intervals that hold the true difference / mean, of {trials} (±{error:.1%})")
    print(f"{'examples':28}", *(f"{size:>13}" for size in sizes))
    for name, (draw, mean, gain) in WORLDS.items():
        rng, row = random.Random(name), []
        for size in sizes:
            gaps = means = 0
            for _ in range(trials):
                columns = zip(*(draw(rng) for _ in range(size)), strict=True)
                old, new = (dict(enumerate(column)) for column in columns)
                gap, score = difference(new, old), estimate(list(old.values()))
                gaps += gap.low <= gain <= gap.high
                means += score.low <= mean <= score.high
            row.append(f"{gaps / trials:.1%} / {means / trials:.1%}")
        print(f"{name:28}", *row, flush=True)


if __name__ == "__main__":
    coverage(*sys.argv[1:])
