"""Run an experiment, and print how its variants compare. It picks no winner.

The file sets variants, examples and metric, and may set seeds. Recorded calls replay, so a
second run pays only for what is missing.

  trueup bench experiment.py --seeds 3 --usd 2 -o report.json --html report.html

Exit status: 0 every cell was run, 75 some are missing, 2 the experiment cannot work.
"""

from __future__ import annotations

import argparse
import json
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path

from trueup.calls.budget import Budget
from trueup.calls.progress import spend
from trueup.cli import workflows
from trueup.cli.output import counted, inert, one_line, print_json, print_table
from trueup.errors import ConfigError
from trueup.evals import Report, Summary, bench

NEEDED = ("variants", "examples", "metric")
COLUMNS = "variant", "score [95%]", "difference [95%]", "", "cost/cell", "latency"
FAILURES = "failed", "metric failed", "missing"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("experiment", help="experiment.py or a module")
    add("--seeds", type=int, metavar="N", help="samples of each variant on each example")
    add("--usd", type=float, metavar="DOLLARS", help="spend no more than this")
    add("--tokens", type=int, metavar="N", help="spend no more tokens than this")
    add("-o", "--output", type=Path, metavar="FILE", help="write the report as JSON")
    add("--html", type=Path, metavar="FILE", help="write the report as a page")
    workflows.add_workers(parser)
    workflows.add_json(parser)


def run(options: argparse.Namespace) -> int:
    for file, suffixes in ((options.output, (".json",)), (options.html, (".html", ".htm"))):
        if file and file.suffix.lower() not in suffixes:  # a slip would replace the experiment
            raise ConfigError(f"The name of the report {file} must end in {suffixes[0]}.")
        if file and (file.is_dir() or not os.access(file.parent, os.W_OK)):
            raise ConfigError(f"Cannot write {file}. Name a file in a folder that exists.")
    if options.experiment.endswith(".py") and not os.path.isfile(options.experiment):
        raise ConfigError(f"There is no file {options.experiment}. See `trueup docs experiments`.")
    is_capped = options.usd is not None or options.tokens is not None
    budget = Budget(options.usd, options.tokens) if is_capped else None
    with workflows.user_output(options):
        found = vars(workflows._module(options.experiment))
        if absent := [name for name in NEEDED if name not in found]:
            raise ConfigError(f"{options.experiment} must set {' and '.join(absent)}.")
        variants, examples, metric = (found[name] for name in NEEDED)
        if isinstance(examples, str | Path) and options.output and _same(options.output, examples):
            raise ConfigError(f"{examples} holds the examples. Give the report another name.")
        seeds = found.get("seeds", 1) if options.seeds is None else options.seeds
        report = bench(variants, examples, metric, seeds, workers=options.workers, budget=budget)
    if options.json:
        print_json(report.as_dict())
    else:
        _show(report)
    if options.output:
        _write(options.output, json.dumps(report.as_dict(), indent=2, ensure_ascii=False) + "\n")
    if options.html:
        from trueup.report.experiment import experiment_page

        _write(options.html, experiment_page(report, Path(options.experiment).name))
    return 0 if report.is_complete else workflows.EXIT["pending"]


def _same(file: Path, other: str | Path) -> bool:
    return file.resolve() == Path(other).resolve()


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. A rerun replays.") from None


def _show(report: Report) -> None:
    summaries, usage = list(report.variants.values()), report.usage
    in_dollars = all(summary.cost_usd is not None for summary in summaries)
    rows = [[*COLUMNS, *FAILURES], *(_row(summary, in_dollars) for summary in summaries)]
    used = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    print_table([row[index] for index in used] for row in rows)
    sizes = f"{counted(len(report.examples), 'example')}, {counted(len(report.seeds), 'seed')}"
    print(f"\n{sizes}. Requests: {usage.requests} sent ({spend(usage)}), ", end="")
    print(f"{usage.saved.requests} replayed.")
    for note in report.notes:
        print(inert(textwrap.fill(note, 100, subsequent_indent="  ")))


def _row(summary: Summary, in_dollars: bool) -> list[str]:
    score, gap, cells = summary.score, summary.difference, summary.cells
    row = [one_line(summary.name, 40), "none", "incumbent" * summary.incumbent, "", "", ""]
    if score is not None:
        row[1] = f"{score.mean:.3f} [{score.low:.3f}, {score.high:.3f}]"
    if gap is not None:
        row[2] = f"{gap.mean:+.3f} [{gap.low:+.3f}, {gap.high:+.3f}]"
        row[3] = "within noise" if gap.within_noise else "higher" if gap.mean > 0 else "lower"
    if cells:
        usd, tokens = (summary.cost_usd or 0) / cells, summary.usage.total_tokens / cells
        row[4] = f"${usd:.{6 if usd else 0}f}" if in_dollars else f"{tokens:,.0f} tokens"
        row[5] = f"{summary.seconds if summary.latency is None else summary.latency:.2f} s"
    failures = summary.subject_failures, summary.metric_failures, summary.missing
    return [*row, *map(_total, failures)]


def _total(kinds: Mapping[str, int]) -> str:
    return str(sum(kinds.values()) or "")
