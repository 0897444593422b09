"""List the project's runs, newest first, or show one with what to do next."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import Any

from trueup.calls.progress import spend
from trueup.cli import standing, workflows
from trueup.cli.output import inert, print_json, print_table
from trueup.errors import StoreError
from trueup.flow.entries import node_of, usage_of
from trueup.flow.run import Run, run_ids


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_id", nargs="?", help="an id, enough of its start or end, or last")
    parser.add_argument("-n", type=int, default=20, metavar="N", help="how many (default: 20)")
    workflows.add_state(parser)


def run(options: argparse.Namespace) -> int:
    state = workflows.load_state(options)
    if options.run_id:
        found = workflows.find_run(state, options.run_id)
        if not options.json:
            print_table([("NODE", "STATUS", "ITEMS", "CALLS", "REPLAYED", "SPENT"), *_nodes(found)])
            print()
        standing.show(found, options)
        return 0
    rows = []
    for run_id in run_ids(state)[: max(options.n, 0)]:
        try:
            found = Run(state, run_id)
            rows.append((standing.headline(found), spend(found.usage)))
        except StoreError as error:
            print(inert(str(error)), file=sys.stderr)
    if options.json:
        print_json([facts for facts, _ in rows])
    elif rows:
        cells = ((facts["run_id"], facts["flow"], facts["status"], spent) for facts, spent in rows)
        print_table([("RUN", "FLOW", "STATUS", "SPENT"), *cells])
    else:
        print(inert(f"There are no runs in {state.store}."))
    return 0


def _nodes(found: Run) -> list[tuple[Any, ...]]:
    calls: dict[str, list[Any]] = {name: [] for name in found.manifest["nodes"]}
    for entry in found.history():
        calls[node_of(entry["target"])] += entry.get("calls", [])
    done = Counter(
        node_of(target)
        for target, entry in found.latest.items()
        if "@" in target and entry["status"] == "done"
    )
    rows = []
    for name, own in calls.items():
        last: Any = found.latest.get(name, {"status": "-"})
        items = f"{done[name]}/{len(last['keys'])}" if "keys" in last else ""
        replayed = sum(call["cached"] for call in own)
        rows.append((name, last["status"], items, len(own), replayed, spend(usage_of(own))))
    return rows
