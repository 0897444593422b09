"""Measures CPU time and peak memory at a usual size, and at ten times that.

python bench/growth.py [--quick] [--json] [WORD...]     the cases whose names hold a WORD

Each figure comes from a process of its own, forked before any work was done. It first runs the
case at a tiny size, so that the baseline holds the imports. The model is a script. Linux only.
Exits with 1 if a case grew faster than its job.
"""

import argparse
import gc
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from growth_cases import CASES

from trueup import (
    Usage,
)
from trueup.usage import Line

FACTOR = 10
TOLERATED = 15  # caches and the garbage collector make linear work cost a little more at scale
TINY = 3
LEAST_SECONDS, LEAST_MIB = 0.005, 2.0  # less is noise or fits in freed memory, and counts as this


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def fill(folder, given, n):
    os.chdir(folder)
    Path("pyproject.toml").touch()
    if given:
        given(n)


def folder_for(scratch, given, n):
    """A copy of what ``given`` makes, which is made once."""
    made = scratch / f"{given and given.__name__}-{n}"
    if not made.exists():
        made.mkdir()
        in_a_new_process(fill, made, given, n)
    return shutil.copytree(made, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True)


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, n, practice, folder):
    prepare = CASES[name][0]
    os.chdir(practice)
    prepare(TINY)()
    os.chdir(folder)
    work = prepare(n)
    gc.collect()
    gc.freeze()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    baseline, start = mebibytes("VmRSS"), time.process_time()
    work()
    return time.process_time() - start, mebibytes("VmHWM") - baseline


def sample(scratch, name, n):
    folders = [folder_for(scratch, CASES[name][2], size) for size in (TINY, n)]
    figures = in_a_new_process(measure, name, n, *folders)
    for folder in folders:
        shutil.rmtree(folder)
    return figures


def growth(scratch, name, n):
    """A case that seems to grow too fast is measured again, since noise only ever adds."""
    small = large = (float("inf"),) * 2
    for _ in range(3):
        small = tuple(map(min, small, sample(scratch, name, n)))
        large = tuple(map(min, large, sample(scratch, name, n * FACTOR)))
        figures = zip(small, large, (LEAST_SECONDS, LEAST_MIB), strict=True)
        cpu, memory = (max(after, least) / max(before, least) for before, after, least in figures)
        if is_linear := max(cpu, memory) <= TOLERATED:
            break
    return {
        "case": name,
        "sizes": [n, n * FACTOR],
        "cpu_ms": [round(each[0] * 1000, 1) for each in (small, large)],
        "peak_mib": [round(each[1], 1) for each in (small, large)],
        "cpu_ratio": round(cpu, 1),
        "memory_ratio": round(memory, 1),
        "linear": is_linear,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--quick", action="store_true", help="start from a fifth of the usual size")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each case")
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    _ = Usage.of([Line("openai/gpt-5", 1, 1, 1)]).cost_usd  # the prices take a second to load
    if not options.json:
        print(f"{'':44}{'size':>7}{'CPU ms':>17}{'ratio':>7}{'peak MiB':>15}{'ratio':>7}")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            usual = CASES[name][1]
            n = max(usual // 5, TINY + 1) if options.quick else usual
            rows.append(row := growth(Path(scratch), name, n))
            line = "{:44}{:7}{:8.1f}{:9.1f}{:7.1f}{:8.1f}{:7.1f}{:7.1f}".format(
                name, n, *row["cpu_ms"], row["cpu_ratio"], *row["peak_mib"], row["memory_ratio"]
            )
            line += "" if row["linear"] else "  faster than the job"
            print(json.dumps(row) if options.json else line, flush=True)
    return 0 if all(row["linear"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
