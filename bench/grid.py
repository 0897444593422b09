"""What an experiment costs beyond its subjects, and how often its intervals hold the truth.

python bench/grid.py [cpu | coverage [TRIALS]]
"""

import contextlib
import math
import random
import sys
import tempfile
import time

from trueup import LLMCaller
from trueup.evals import Prompted, Variant, bench
from trueup.evals.statistics import difference, estimate
from trueup.testing import ScriptedTransport

CELLS = 10_000


def noisy(example, ctx):
    return int(ctx.id[:8], 16) / 16**8


def timed(work):
    start = time.process_time()
    work()
    return (time.process_time() - start) / CELLS * 1000


def cpu():
    print(f"CPU for each of {CELLS:,} cells, with the statistics and the JSON report")
    for variants, seeds in ((2, 1), (4, 5), (50, 2)):
        examples = [{"text": f"Message {n}."} for n in range(CELLS // variants // seeds)]
        grid = [Variant(f"v{n}", noisy) for n in range(variants)], examples, lambda _, out: out
        each = timed(lambda: bench(*grid, seeds, progress=False).as_dict())  # noqa: B023
        print(f"{each:.3f} ms  {variants} functions, {len(examples)} examples, {seeds} seeds")
    caller = LLMCaller(ScriptedTransport(lambda request: "1"))
    examples = [{"text": f"Message {n}."} for n in range(CELLS // 2)]
    grid = [Variant(name, Prompted(caller, "{{text}}", int)) for name in "ab"], examples
    for what in ("made and recorded", "replayed"):
        each = timed(lambda: bench(*grid, lambda _, out: out, progress=False).as_dict())
        print(f"{each:.3f} ms  2 prompts, the call included: {what}")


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
    name, *arguments = sys.argv[1:] or ["cpu"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        {"cpu": cpu, "coverage": coverage}[name](*arguments)
