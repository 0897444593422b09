"""CPU for each cell of an experiment, with the statistics and the JSON report."""

import contextlib
import time
from functools import partial

from lab import check

from trueup import LLMCaller
from trueup.evals import Prompted, Variant, bench
from trueup.testing import ScriptedTransport

LIMIT_MS = 1.0


def noisy(example, ctx):
    return int(ctx.id[:8], 16) / 16**8


def measure(subjects, cells, seeds=1):
    variants = [Variant(f"v{number}", subject) for number, subject in enumerate(subjects)]
    examples = [{"text": f"Message {n}."} for n in range(cells // len(subjects) // seeds)]
    start = time.process_time()
    report = bench(variants, examples, lambda _, output: output, seeds, progress=False)
    report.as_dict()
    spent = time.process_time() - start
    check(sum(cell.score is not None for cell in report.cells), cells, "the number of scores")
    return {"ms": spent / cells * 1000, "requests": report.usage.requests}


def prompted(cells):
    subjects = [Prompted(LLMCaller(ScriptedTransport(lambda request: "1")), "{{text}}", int)] * 2
    first, again = measure(subjects, cells), measure(subjects, cells)
    check(again["requests"], 0, "the number of requests on replay")
    return {**first, "replayed_ms": again["ms"]}


def rows(lab):
    cells = lab.pick(100, 10_000)
    name = f"Experiment of {cells:,} cells, per cell"
    with contextlib.chdir(lab.folder()):
        for variants, seeds in (2, 1), (50, 2):
            race = lab.race({"trueup": partial(measure, [noisy] * variants, cells, seeds)}, 1)
            yield race.row(f"{name}, {variants} variants", 1, limit=LIMIT_MS)
        race = lab.race({"trueup": partial(prompted, cells)}, 1)
        yield race.row(f"{name}, with a recorded call", None)
        yield race.row(f"{name}, with a replayed call", None, cost="replayed_ms")
