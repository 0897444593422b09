"""Draw a workflow, a run, or the workflow that some consumer files make.

trueup graph flow.py --prompts      Mermaid, with each prompt's axes
trueup graph last                   a run, coloured by status
trueup graph consumers/             a tree
trueup graph consumers/ --format dot | dot -Tsvg > workflow.svg
"""

from __future__ import annotations

import argparse
from pathlib import Path

from trueup.cli import logs, subjects
from trueup.cli.output import inert
from trueup.cli.workflows import state_at
from trueup.diagrams import LANGUAGES
from trueup.errors import ConfigError, MissingExtra
from trueup.events import drawing
from trueup.events.consumer_file import find
from trueup.events.workflow import Workflow
from trueup.flow.drawing import draw
from trueup.flow.run import run_ids


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    default = "the consumers in this folder, else the last run"
    help = f"{subjects.HELP}. PATH is consumer files, or a folder of them (default: {default})"
    add("subject", nargs="*", metavar="FLOW|RUN|PATH", help=help)
    add("--format", choices=("text", *LANGUAGES), help="default: mermaid, or text for consumers")
    add("--prompts", action="store_true", help="show each node's prompts, axes and variants")


def run(options: argparse.Namespace) -> int:
    words = options.subject
    is_workflow = all(subjects.is_flow(word) or subjects.is_run(word) for word in words)
    if is_workflow and (words or _has_only_runs()):
        profile = subjects.profile_of(words)
        print(inert(draw(profile, options.format or "mermaid", prompts=options.prompts)))
        return 0
    if options.prompts:
        raise ConfigError("--prompts is for a workflow or a run: trueup graph flow.py --prompts")
    consumers = Workflow(logs.consumer_files(words or ["."]))
    print(inert(drawing.draw(consumers, options.format or "text")))
    return 0


def _has_only_runs() -> bool:
    if not run_ids(state_at()):
        return False
    try:
        return next(find([Path()]), None) is None
    except MissingExtra:  # a project with consumers has it
        return True
