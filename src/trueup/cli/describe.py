"""Describe a workflow or a run in Markdown: its graph, nodes, policies, prompts and spend.

trueup describe flow.py > FLOW.md           the workflow as it is declared now
trueup describe >> "$GITHUB_STEP_SUMMARY"   the last run
"""

from __future__ import annotations

import argparse

from trueup.cli import subjects
from trueup.cli.output import inert
from trueup.flow.markdown import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subjects.add_subject(parser)


def run(options: argparse.Namespace) -> int:
    print(inert(describe(subjects.profile_of(options.subject))))
    return 0
