"""Print the profile of a workflow or of a run, as JSON. The same state gives the same bytes.

trueup profile                  the last run; no code of the project is imported
trueup profile RUN
trueup profile flow.py          the workflow as it is declared now
trueup profile flow.py last     that workflow's last run
"""

from __future__ import annotations

import argparse
import json

from trueup.cli import subjects
from trueup.cli.output import inert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subjects.add_subject(parser)


def run(options: argparse.Namespace) -> int:
    print(inert(json.dumps(subjects.profile_of(options.subject), ensure_ascii=False, indent=2)))
    return 0
