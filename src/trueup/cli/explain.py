"""Say whether a node or item would replay, and what has changed since it last ran.

trueup explain flow.py extract@T-17
"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from trueup.cli import workflows
from trueup.cli.output import inert, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflows.add_flow(parser)
    parser.add_argument("target", metavar="NODE[@ITEM]", help="the node or item to explain")
    workflows.add_params(parser)


def run(options: argparse.Namespace) -> int:
    dag = workflows.load_dag(options)
    with workflows.user_output(options):
        explanation = dag.explain(options.target, params=dict(options.param))
    if options.json:
        print_json(asdict(explanation))
    else:
        print(inert(str(explanation)))
    return 0
