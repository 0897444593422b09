"""Find faults in workflows and consumer files, without running any.

In a workflow it reports a broken graph, faulty prompts, and code that goes past ctx. In consumers
it reports bad configuration, cycles, events that nobody emits or handles, enum values that no
filter takes, and template fields that cannot exist. The exit status is 1 if there is an error.

  trueup check                   the flows under [tool.trueup], and this folder's consumers
  trueup check pyproject.toml    those flows alone
  trueup check flow.py
  trueup check consumers/
  trueup check --schema > consumer.schema.json    the file's JSON Schema, for editors
"""

from __future__ import annotations

import argparse
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trueup.cli import logs
from trueup.cli.output import counted, inert, print_json
from trueup.errors import ConfigError, MissingExtra
from trueup.events.analysis import analyse
from trueup.events.config import SCHEMA
from trueup.events.consumer_file import load_all
from trueup.settings import flow_file, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    logs.add_consumers(parser, "workflows, consumer files or folders (default: this folder)")
    add("--flow", action="append", default=[], help="a workflow, even if a folder has its name")
    add("--strict", action="store_true", help="warnings fail too")
    add("--json", action="store_true", help="one line of JSON for each finding")
    add("--schema", action="store_true", help="print the JSON Schema of a consumer file")


def run(options: argparse.Namespace) -> int:
    if options.schema:
        print(SCHEMA.read_text("utf-8"), end="")
        return 0
    given = options.consumers or ([] if options.flow else ["."])
    named = [*options.flow, *filter(_is_flow, given)]
    paths = [Path(path) for path in given if not _is_flow(path)]
    flows = {*(_placed(flow, Path.cwd()) for flow in named), *_listed(paths)}
    findings: list[Any]
    try:
        files, findings = load_all(path for path in paths if path.name != "pyproject.toml")
    except MissingExtra:
        if not flows or not all(path.is_dir() or path.name == "pyproject.toml" for path in paths):
            raise
        files, findings = [], []  # a project without the extra runs no consumer
    if not files and not findings and not flows:
        raise ConfigError(
            f"There are no consumer files in {', '.join(given)}, and no workflow there is listed. "
            'Name one, or put flows = ["flow.py"] under [tool.trueup].'
        )
    findings += analyse(files, is_whole=not findings)
    loaded = [counted(len(files), "consumer")] if files or findings or not flows else []
    if flows:
        from trueup.cli.guards import findings_of

        findings += findings_of(flows)
        loaded.insert(0, counted(len(flows), "workflow"))
    for finding in sorted(findings):
        print_json(finding._asdict()) if options.json else print(inert(str(finding)))
    levels = Counter(finding.level for finding in findings)
    totals = f"{counted(levels['error'], 'error')}, {counted(levels['warning'], 'warning')}"
    logs.say(f"{' and '.join(loaded)} loaded: {totals}")
    return int(bool(levels["error"] or (options.strict and levels["warning"])))


def _is_flow(path: str) -> bool:
    return bool(flow_file(path) or re.fullmatch(r"[\w.]+:\w+", path))


def _placed(flow: str, root: Path) -> tuple[str, str]:
    """The folder that a workflow is imported from, and its name from anywhere."""
    if flow_file(flow) is None:
        return str(root), flow
    flow = os.path.normpath(root / flow)
    return os.path.dirname(flow), flow


def _listed(paths: list[Path]) -> Iterator[tuple[str, str]]:
    """The listed workflows of each pyproject.toml, and of each folder. Here, all count."""
    for path in paths:
        if path.name == "pyproject.toml" and not path.is_file():
            raise ConfigError(f"There is no file {path}.")
        if path.is_dir() or path.name == "pyproject.toml":
            start = Path(os.path.abspath(path if path.is_dir() else path.parent))
            settings = load_settings(start)
            for folder, flow in (_placed(flow, settings.root) for flow in settings.flows):
                if start in (settings.root, Path.cwd()) or Path(folder).is_relative_to(start):
                    yield folder, flow
