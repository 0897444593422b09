"""Answer a checkpoint. On the next resume, ctx.checkpoint returns the data.

trueup approve last review
trueup approve last review@T-17 --data '{"ok": false, "note": "too long"}'
"""

from __future__ import annotations

import argparse

from trueup.cli import standing, workflows
from trueup.cli.output import inert, print_json
from trueup.flow import checkpoints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", help="an id, enough of its start or end, or last")
    add("name", nargs="+", help="the checkpoints, as `trueup runs RUN` shows them")
    add("--data", type=workflows.json_argument, default=True, metavar="JSON", help="default: true")
    workflows.add_state(parser)


def run(options: argparse.Namespace) -> int:
    found = workflows.find_run(workflows.load_state(options), options.run_id)
    names = [checkpoints.approve(found, name, options.data) for name in options.name]
    commands = list(standing.next_commands(found, options.flow))
    if options.json:
        answered = {"name": names[0], "names": names, "data": options.data}
        print_json({"run_id": found.run_id, **answered, "next": commands})
    else:
        lines = [f"Answered {name}." for name in names] + [f"Next: {c}" for c in commands[-1:]]
        print(inert("\n".join(lines)))
    return 0
