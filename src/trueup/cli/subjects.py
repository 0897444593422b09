"""What profile, describe, graph, trace and report look at: a workflow, its runs, or both."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from trueup.cli import workflows
from trueup.errors import ConfigError
from trueup.flow import Dag, Run
from trueup.flow.profile import Profile, run_profile
from trueup.store.files import is_url

HELP = (
    "FLOW is flow.py, flow.py:name or module:name, and is imported. RUN is an id, enough of its "
    "start or end, or last"
)


class Subject(NamedTuple):
    dag: Dag | None
    runs: list[Run]


def add_subject(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", nargs="*", metavar="FLOW|RUN", help=HELP)


def is_flow(word: str) -> bool:
    return word.endswith(".py") or (":" in word and word.rpartition(":")[2].isidentifier())


def is_run(word: str) -> bool:
    return word == "last" or bool(re.fullmatch(r"[\da-f-]+", word) and not os.path.exists(word))


def find(words: Sequence[str], *, most: int = 1, needs_run: bool = False) -> Subject:
    """With no words, or with no run where one is needed, that is the last run.

    A URL among the words names the shared store of the runs.
    """
    url, words = next(filter(is_url, words), None), [w for w in words if not is_url(w)]
    flows, ids = [w for w in words if is_flow(w)], [w for w in words if not is_flow(w)]
    if len(flows) > 1 or len(ids) > most:
        runs = "one run" if most == 1 else f"{most} runs"
        raise ConfigError(f"Name at most one workflow and {runs}, not: {' '.join(words)}")
    dag = workflows.dag_to_read(flows[0]) if flows else None
    if not ids and (needs_run or dag is None):
        ids = ["last"]
    state = dag.state if dag and not url else workflows.state_at(url)
    flow = dag.name if dag else None
    return Subject(dag, [workflows.find_run(state, text, flow) for text in ids])


def profile_of(words: Sequence[str], *, needs_run: bool = False) -> Profile:
    dag, runs = find(words, needs_run=needs_run)
    return dag.profile() if dag and not runs else run_profile(runs[0])
