"""Send failed events round again, to the consumer that failed and to no other.

  trueup redrive ID                      a failed reply, or the event that it answers
  trueup redrive --consumer classifier   all of that consumer's failures
  trueup redrive --kind rate_limit

A failure of the kind outcome_unknown may have had its effect already. It is redriven only if
you name its id, or that kind. `trueup status` lists the failures.
"""

from __future__ import annotations

import argparse

from trueup.cli import logs
from trueup.cli.output import counted, inert
from trueup.errors import ConfigError
from trueup.events.journal import Journal
from trueup.events.status import redrive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="a failed reply, or the event that it answers")
    add("--consumer", metavar="NAME", help="only this consumer's failures")
    add("--kind", help="only failures of this kind")
    add("--all", action="store_true", help="every consumer's failures")
    add("--dismiss", action="store_true", help="settle them without running them again")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    if not (options.ids or options.consumer or options.kind or options.all):
        raise ConfigError("Name an event's id, or give --consumer, --kind or --all.")
    with Journal(logs.log_of(options, must_exist=True)) as journal:
        failures = redrive(journal, options.ids, options.consumer, options.kind, options.dismiss)
    for event in failures:
        print(inert(f"{event.id}  {event.source}  {logs.gist(event, 100)}"))
    logs.say(
        f"{'Dismissed' if options.dismiss else 'Redrove'} {counted(len(failures), 'failure')}."
    )
    return 0
