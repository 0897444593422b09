"""Show which results differ between two runs, and the difference in cost.

With no runs named, it compares the last with the one before it.
"""

from __future__ import annotations

import argparse

from trueup.calls.progress import spend
from trueup.cli import workflows
from trueup.cli.output import inert, print_json, print_table
from trueup.errors import ConfigError
from trueup.flow import compare
from trueup.flow.run import runs_of

MAX_SHOWN = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "first", nargs="?", metavar="RUN", help="default: the run before the second"
    )
    parser.add_argument("second", nargs="?", default="last", metavar="RUN", help="default: last")
    workflows.add_state(parser)


def run(options: argparse.Namespace) -> int:
    state = workflows.load_state(options)
    first = workflows.find_run(state, options.first) if options.first else None
    second = workflows.find_run(state, options.second, first.flow if first else None)
    first = first or next(
        (r for r in runs_of(state, second.flow) if r.run_id < second.run_id), None
    )
    if first is None:
        raise ConfigError(f"{second.flow!r} has only one run, so there is nothing to compare.")
    diff = compare.diff(first, second)
    groups = {"changed": diff.changed, "added": diff.added, "removed": diff.removed}
    if options.json:
        sides = [
            {"run_id": one.run_id, "spent": spent.as_dict(), "whole": whole.as_dict()}
            for one, spent, whole in zip((first, second), diff.spent, diff.whole, strict=True)
        ]
        totals = {"unchanged": diff.unchanged, "tokens": diff.tokens, "cost_usd": diff.cost_usd}
        print_json({**groups, **totals, "runs": sides})
        return 0
    for label, targets in groups.items():
        for target in targets[:MAX_SHOWN]:
            print(inert(f"{label:8} {target}"))
        if len(targets) > MAX_SHOWN:
            print(f"{label:8} and {len(targets) - MAX_SHOWN} more; --json lists them all")
    print(f"{diff.unchanged} unchanged\n")
    cost = "" if diff.cost_usd is None else f", {diff.cost_usd:+.4f} USD"
    print_table(
        [
            ("RUN", "SPENT", "WITH NO REPLAY"),
            (first.run_id, spend(diff.spent[0]), spend(diff.whole[0])),
            (second.run_id, spend(diff.spent[1]), spend(diff.whole[1])),
            ("difference", f"{diff.tokens:+,} tokens{cost}", ""),
        ]
    )
    return 0
