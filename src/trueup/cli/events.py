"""Print the log: as JSON lines when piped, and on a terminal as text, with a thread as a tree.

  trueup events --type 'doc.*' --follow
  trueup events --thread ID
  trueup events --type invoice.extracted | jq .payload

Starts, rejected attempts and other bookkeeping are left out, unless you add --all.
"""

from __future__ import annotations

import argparse
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator

from trueup.cli import logs
from trueup.cli.output import inert
from trueup.errors import ConfigError
from trueup.events import reading
from trueup.events.envelope import Event

_MAX_INDENT = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-t", "--type", action="append", default=[], help="a type, where * is any text; repeatable")
    add("--thread", metavar="ID", help="only the thread that has this event")
    add("-f", "--follow", action="store_true", help="then wait for more")
    add("--all", action="store_true", help="include the bookkeeping")
    add("--format", choices=("json", "text"), help="default: text on a terminal, else json")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    log = logs.log_of(options, must_exist=not options.follow)
    is_text = options.format == "text" or (options.format is None and sys.stdout.isatty())
    width = shutil.get_terminal_size((160, 0)).columns
    batches = reading.read(
        log, options.type, options.thread, everything=options.all, follow=options.follow
    )
    for number, batch in enumerate(batches):
        is_thread = options.thread is not None and number == 0
        if is_thread and not (batch or options.follow or options.type):
            raise ConfigError(f"There is no event or thread {options.thread!r} in {log.address}.")
        if not is_text:
            text = reading.as_lines(batch)
        else:
            rows = _tree(batch) if is_thread else (("", event) for event in batch)
            text = "".join(f"{_row(indent, event, width)}\n" for indent, event in rows)
        print(inert(text), end="", flush=True)
    return 0


def _row(indent: str, event: Event, width: int) -> str:
    by = f" by {event.source}" if event.is_outcome else ""
    head = f"{event.time[:19].replace('T', ' ')}  {indent}{event.type}{by}  {event.id}"
    return f"{head}  {logs.gist(event, max(width - len(head) - 2, 60))}".rstrip()


def _tree(events: list[Event]) -> Iterator[tuple[str, Event]]:
    """Each event under its parent or, if that is not shown, under the thread's first."""
    children: defaultdict[str | None, list[Event]] = defaultdict(list)
    placed: set[str] = set()
    for event in events:
        above = next((id for id in (event.parent, event.thread) if id in placed), None)
        children[above].append(event)
        placed.add(event.id)
    stack = [("", "", event) for event in reversed(children[None])]
    while stack:
        head, indent, event = stack.pop()
        yield head, event
        indent, below = indent[-_MAX_INDENT:], children[event.id]
        for child in reversed(below):
            corner, rail = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            stack.append((indent + corner, indent + rail, child))
