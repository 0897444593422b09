"""Poll a shell command, and dispatch an event for what is new in its output.

  trueup watch "git diff HEAD" --type ci.diff --interval 30s
  trueup watch "find inbox -name '*.pdf'" --type doc.received --split paths --once

--split  payload         an event when
  whole  {text}          the output differs from the previous poll's
  paths  {path}          a file's path, size and time are new, and stable for a second
  lines  {text}          a line was not in the previous poll
  json   the value       an item, or a line of JSON, was not in the previous poll
  auto   tries json, then paths (if every line names a file), then whole

A failing command dispatches watch.failed, and with --once the exit status is 1.
"""

from __future__ import annotations

import argparse

from trueup.agents.control import Cancel
from trueup.cli import logs
from trueup.errors import ConfigError
from trueup.events.watch import SPLITS, Watch, watch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", help="it is run by /bin/sh")
    add("-t", "--type", required=True, help="the type of the events")
    add("--interval", type=logs.duration, default="30s", metavar="TIME", help="default: 30s")
    add("--once", action="store_true", help="poll once and exit, as for cron or CI")
    add("--split", choices=SPLITS, default="auto", help="what makes one event (default: auto)")
    add("--ok-exit", type=int, action="append", metavar="N", help="a status that is no failure")
    add("--timeout", type=logs.duration, default="10m", metavar="TIME", help="default: 10m")
    add("--name", help="keeps what was seen when you edit the command (default: type and command)")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    if not (options.interval and options.timeout):
        raise ConfigError("--interval and --timeout must be more than 0.")
    name, ok = options.name, (0, *(options.ok_exit or ()))
    what = Watch(options.command, options.type, name, options.split, ok, options.timeout)
    interval, cancel = None if options.once else options.interval, Cancel()
    log, stop = logs.log_of(options), logs.stop_on_signals(cancel.cancel)
    is_sound = watch(log, what, interval, stop, cancel, lambda event: print(event.id, flush=True))
    return int(options.once and not is_sound)
