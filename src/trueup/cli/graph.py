"""Draw the workflow that some consumer files make.

trueup graph consumers/
trueup graph consumers/ --format mermaid
trueup graph consumers/ --format dot | dot -Tsvg > workflow.svg
"""

from __future__ import annotations

import argparse

from trueup.cli import logs
from trueup.cli.output import inert
from trueup.events.drawing import FORMATS, draw
from trueup.events.workflow import Workflow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    logs.add_consumers(parser, "consumer files, or folders of them (default: this folder)")
    parser.add_argument("--format", choices=FORMATS, default="text")


def run(options: argparse.Namespace) -> int:
    print(inert(draw(Workflow(logs.consumer_files(options.consumers or ["."])), options.format)))
    return 0
