"""Show each consumer's lag and failures.

  pending  events that it owes an outcome: its lag
  started  those of them that are running, or were cut short
  waiting  events in joins and windows that are still open
  failed   failures that nobody has redriven; the exit status is 1 if there are any

The log knows every consumer that has run on it. Name consumer files to see others too.
In a mesh, it also shows the connections, the backlog each way, and any conflicts.
"""

from __future__ import annotations

import argparse
import json
from typing import Any

from trueup.cli import logs
from trueup.cli.output import counted, inert, print_json, print_table
from trueup.events.file import FileLog
from trueup.events.journal import Journal
from trueup.events.mesh.membership import membership
from trueup.events.status import status

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    logs.add_consumers(parser, "consumer files, or folders of them")
    parser.add_argument("--json", action="store_true", help="one line of JSON for each consumer")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    wanted = [file.spec.subscription for file in logs.consumer_files(options.consumers)]
    with Journal(logs.log_of(options, must_exist=True)) as journal:
        found = status(journal, wanted)
        mesh = _mesh(journal)
    failures = [event for each in found for event in each.failures]
    if options.json:
        for each in found:
            listed = [{"id": e.id, "event": e.parent, **(e.error or {})} for e in each.failures]
            print_json({**each._asdict(), "failed": len(listed), "failures": listed})
    elif not found:
        print("No consumer has run on this log. To see what one would get: trueup status FILE")
    else:
        rows = [
            (*each[:4], each.done, len(each.failures), (each.oldest or "")[:19]) for each in found
        ]
        head = "consumer", "pending", "started", "waiting", "done", "failed", "oldest pending (UTC)"
        print_table([head, *rows])
    if failures and not options.json:
        latest = sorted(failures, key=lambda event: event.time)[-_SHOWN:]
        print(f"\nFailures{f' (the latest {_SHOWN}; --json has all)' * (len(failures) > _SHOWN)}:")
        for event in latest:
            print(inert(f"{event.id}  {event.source}  {logs.gist(event, 200)}"))
        print("To run one again: trueup redrive ID")
    if mesh and options.json:
        print_json({"mesh": mesh})
    elif mesh:
        print(inert("\n".join(_described(mesh))))
    return int(bool(failures))


def _mesh(journal: Journal) -> Any:
    if membership(journal) is None:
        return None
    from trueup.events.mesh.health import health

    log: Any = journal.log
    return health(journal) if isinstance(log, FileLog) else json.loads(log.request("GET", "/mesh"))


def _described(mesh: dict[str, Any]) -> list[str]:
    state = mesh["problem"] or f"connected to {mesh['server']}"
    lines = [
        f"\nMesh: the site {mesh['site']}, log {mesh['log'][:8]}: {state}",
        f"  {counted(mesh['unsent'], 'line')} to send, {mesh['waiting']} waiting for parents",
    ]
    for site, peer in mesh["peers"].items():
        state = f"{peer['behind']} to import" if peer["connected"] else "out of reach"
        lines.append(f"  {site}: {state}{f'. {why}' if (why := peer['problem']) else ''}")
    lines += [f"  {name} runs at {place}" for name, place in mesh["homes"].items()]
    for kind in ("conflicts", "skipped"):
        if found := mesh[kind]:
            lines.append(f"  {kind}: {len(found)}")
            lines += [f"    {each['message']}" for each in found[-_SHOWN:]]
    return lines
