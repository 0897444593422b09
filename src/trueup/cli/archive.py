"""Move finished threads into a compressed file in LOG.archive/. Read one with zcat.

A thread is finished if no consumer owes it an outcome, and it has no failure that awaits a
redrive. The log keeps its ids, so nothing runs twice. Writers and consumers can keep running.

The log knows every consumer that has run on it. Name the files of those that have yet to.
"""

from __future__ import annotations

import argparse
import json
from typing import Any

from trueup.cli import logs
from trueup.cli.output import counted
from trueup.events.archive import Archived, archive
from trueup.events.file import FileLog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    logs.add_consumers(parser, "consumer files, or folders of them")
    idle = "how long a thread must have been idle (default: 7d)"
    add("--older-than", type=logs.duration, default="7d", metavar="TIME", help=idle)
    add("--failed", action="store_true", help="also threads with failures")
    add("--ignore", action="append", default=[], metavar="NAME", help="a consumer that is retired")
    add("--dry-run", action="store_true", help="only count")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    wanted = [file.spec.subscription for file in logs.consumer_files(options.consumers)]
    log: Any = logs.log_of(options, must_exist=True)
    given = {name: vars(options)[name] for name in ("older_than", "failed", "dry_run")}
    given["ignored"] = options.ignore
    if isinstance(log, FileLog):
        result = archive(log, from_files=wanted, **given)
    else:
        body = json.dumps({**given, "from_files": [each.as_data() for each in wanted]})
        result = Archived(*json.loads(log.request("POST", "/archive", body.encode())))
    where = f" ({counted(result.lines, 'line')}) to {result.segment}" if result.segment else ""
    verb = "Would move" if options.dry_run else "Moved"
    print(f"{verb} {counted(result.threads, 'thread')}{where}.")
    if result.recent or result.unfinished:
        print(
            f"Kept {result.recent} newer than --older-than, and {result.unfinished} with pending "
            "or failed events (see `trueup status`)."
        )
    return 0
