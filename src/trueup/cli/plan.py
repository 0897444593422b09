"""Forecast a run, with no request, effect or write.

REPLAYED and NEW count calls; a body is followed as far as its first new call. UNKNOWN counts
the nodes and items that cannot be looked at until something before them has run.
"""

from __future__ import annotations

import argparse

from trueup.cli import workflows
from trueup.cli.output import one_line, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflows.add_flow(parser)
    workflows.add_scope(parser)


def run(options: argparse.Namespace) -> int:
    dag = workflows.load_dag(options)
    with workflows.user_output(options):
        plan = dag.plan(options.target, force=options.force, params=dict(options.param))
    totals = {"replayed": plan.replayed, "new": plan.new, "unknown": plan.unknown}
    if options.json:
        nodes = {name: node._asdict() for name, node in plan.nodes.items()}
        details = {"nodes": nodes, "new_targets": plan.new_targets, "failures": plan.failures}
        print_json(totals | details)
    else:
        rows = [(name, *node[:3], one_line(node.note, 120)) for name, node in plan.nodes.items()]
        heading = "NODE", "REPLAYED", "NEW", "UNKNOWN", ""
        print_table([heading, *rows, ("(all)", *totals.values(), "")])
    return 1 if plan.failures else 0
