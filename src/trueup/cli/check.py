"""Find faults in consumer files, without running any.

It reports bad configuration, cycles, events that nobody emits or handles, enum values that no
filter takes, and template fields that cannot exist. The exit status is 1 if there is an error.

  trueup check consumers/
  trueup check --schema > consumer.schema.json    the file's JSON Schema, for editors
"""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path

from trueup.cli import logs
from trueup.cli.output import counted, inert, print_json
from trueup.errors import ConfigError
from trueup.events.analysis import analyse
from trueup.events.config import SCHEMA
from trueup.events.consumer_file import load_all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    logs.add_consumers(parser, "consumer files, or folders of them (default: this folder)")
    add("--strict", action="store_true", help="warnings fail too")
    add("--json", action="store_true", help="one line of JSON for each finding")
    add("--schema", action="store_true", help="print the JSON Schema of a consumer file")


def run(options: argparse.Namespace) -> int:
    if options.schema:
        print(SCHEMA.read_text("utf-8"), end="")
        return 0
    paths = options.consumers or ["."]
    files, findings = load_all(map(Path, paths))
    if not files and not findings:
        raise ConfigError(f"There are no consumer files in {', '.join(paths)}.")
    findings += analyse(files, is_whole=not findings)
    for finding in sorted(findings):
        print_json(finding._asdict()) if options.json else print(inert(str(finding)))
    levels = Counter(finding.level for finding in findings)
    totals = f"{counted(levels['error'], 'error')}, {counted(levels['warning'], 'warning')}"
    logs.say(f"{counted(len(files), 'consumer')} loaded: {totals}")
    return int(bool(levels["error"] or (options.strict and levels["warning"])))
