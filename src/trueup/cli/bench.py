"""Run an experiment, and print how its variants compare. It picks no winner.

The file sets variants, examples and metric, and may set seeds. Recorded calls replay, so a
second run pays only for what is missing.

  trueup bench experiment.py --seeds 3 --usd 2 -o report.json --html report.html

Exit status: 0 every cell was run, 75 some are missing, 2 the experiment or its metric cannot work.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from trueup.calls.budget import Budget
from trueup.cli import standing, workflows
from trueup.cli.output import print_json
from trueup.errors import ConfigError
from trueup.evals import bench

NEEDED = ("variants", "examples", "metric")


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
        found = vars(workflows.load_module(options.experiment))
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
        print(report)
    if options.output:
        _write(options.output, json.dumps(report.as_dict(), indent=2, ensure_ascii=False) + "\n")
    if options.html:
        from trueup.report.experiment import experiment_page

        _write(options.html, experiment_page(report, Path(options.experiment).name))
    for name, summary in report.variants.items():
        is_scored = any(cell.variant == name and cell.status == "scored" for cell in report.cells)
        if summary.metric_failures and not is_scored:
            raise ConfigError(f"The metric failed on every output of {name!r}. See the notes.")
    return 0 if report.is_complete else standing.EXIT["pending"]


def _same(file: Path, other: str | Path) -> bool:
    return file.resolve() == Path(other).resolve()


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. A rerun replays.") from None
