"""Carry on a pending, failed or killed run. Finished work is kept.

Exit status: 0 done, 75 pending, 1 failed, 2 the workflow has changed, 9 damaged state.
"""

from __future__ import annotations

import argparse

from trueup.cli import standing, workflows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflows.add_flow(parser)
    parser.add_argument("run_id", nargs="?", default="last", help="default: the workflow's last")
    workflows.add_workers(parser)


def run(options: argparse.Namespace) -> int:
    dag = workflows.load_dag(options)
    run_id = workflows.find_run(dag.state, options.run_id, dag.name).run_id
    return standing.carry_out(dag, options, lambda: dag.resume(run_id, workers=options.workers))
