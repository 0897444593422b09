"""Append an event, and print its id once it is on disk. The payload is JSON on standard input.

  trueup dispatch --type review.requested < payload.json
  trueup dispatch --type doc.received '{"path": "a.pdf"}' --id a.pdf
  jq -c '.[]' issues.json | trueup dispatch --type issue.opened --lines

Inside a consumer's step, the event joins that step's thread. See `trueup docs events`.
"""

from __future__ import annotations

import argparse
import os
import stat
import sys

from trueup.cli.logs import add_log, say, warn_if_large
from trueup.events.envelope import MAX_LINE, read_input, refuse
from trueup.events.writing import cause_in, inherited_cause, joined, new_events, open_log

_MAX_LINES = 256 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("payload", nargs="?", help="JSON, in place of standard input; with neither, it is {}")
    add("-t", "--type", required=True, help="a dotted name, such as doc.received")
    add("--id", help="an idempotency key: if the log has it, nothing is added")
    add("--thread", metavar="ID", help="the thread to join (default: a new one)")
    add("--parent", metavar="ID", help="the event that caused this one")
    add("--source", metavar="NAME", help="who is sending it")
    add("--lines", action="store_true", help="one event for each line of JSON")
    add_log(parser)


def run(options: argparse.Namespace) -> int:
    if options.lines and options.id:
        refuse("--id names one event, so it does not go with --lines.")
    payloads, log = _payloads(options), open_log(options.log)
    source = options.source or os.environ.get("TRUEUP_CONSUMER") or "cli"
    cause = inherited_cause(options.thread)
    if options.id is None and options.parent is None:
        events = new = new_events(options.type, payloads, cause, source)
        log.append(joined(events))
    else:
        from trueup.events.journal import Journal

        with Journal(log) as journal:
            if options.parent is not None:
                cause = cause_in(journal, options.parent, options.thread)
            events = new_events(options.type, payloads, cause, source, options.id)
            new = journal.append_new(events)
    sys.stdout.write("".join(f"{event.id}\n" for event in events))
    if len(new) < len(events):
        say(f"trueup: the log already has the event {options.id}, so nothing was added")
    if any(event.meta for event in new):
        say("trueup: warning: the payload held a credential, which is [redacted] in the log")
    warn_if_large(log)
    return 0


def _payloads(options: argparse.Namespace) -> list[object]:
    # Indented JSON shrinks, so the limit on the input is looser than that on the event.
    data, source, limit = b"", "standard input", _MAX_LINES if options.lines else 4 * MAX_LINE
    if options.payload not in (None, "-"):
        data, source = os.fsencode(options.payload), "the payload argument"
    elif sys.stdin is not None and (options.payload or not sys.stdin.isatty()):
        data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        refuse(
            f"The input is larger than {limit >> 20} MiB, and the limit for an event is "
            f"{MAX_LINE >> 20} MiB. Put the data in a file, and send its path."
        )
    if (payloads := read_input(data, source, lines=options.lines)) or options.lines:
        return payloads
    # An empty file is a failed export. An empty pipe may be one too, or just what CI hands over.
    mode = 0 if sys.stdin is None else os.fstat(0).st_mode
    if options.payload is not None or stat.S_ISREG(mode):
        refuse(f"There is no JSON in {source}. For an event with no payload, give '{{}}'.")
    if stat.S_ISFIFO(mode):
        print("trueup: warning: standard input was empty, so the payload is {}", file=sys.stderr)
    return [{}]
