"""Reads events by type and thread, to the end of the log or for ever."""

from __future__ import annotations

import json
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from trueup.events.envelope import BOOKKEEPING, Event
from trueup.events.errors import LogReplaced
from trueup.events.filters import Patterns
from trueup.events.journal import Journal, logger
from trueup.events.lines import Mark

if TYPE_CHECKING:
    from trueup.events.protocol import Log

POLL, IDLE_POLL = 0.005, 0.05


def read(
    log: Log,
    types: Sequence[str] = (),
    thread: str | None = None,
    *,
    everything: bool = False,
    follow: bool = False,
) -> Generator[list[Event], None, None]:
    """Batches of events in order. ``thread`` is the id of any event in it.

    Bookkeeping is left out, unless ``types`` name it or ``everything`` is asked for.
    """
    patterns = Patterns(types) if types else None
    with Journal(log) as journal:
        journal.catch_up()
        if thread is not None and (member := journal.get(thread)):
            thread = member.thread

        def wanted(event: Event) -> bool:
            if thread is not None and event.thread != thread:
                return False
            if patterns is not None:
                return patterns.match(event.type)
            return everything or event.type not in BOOKKEEPING

        mark = Mark(journal.mark.generation)
        needles = patterns.needles if patterns else ()
        if thread is not None:
            mark = journal.mark
            needles = json.dumps(thread, ensure_ascii=False).encode(), b"\\u"
            yield [*filter(wanted, journal.thread(thread))]
        for events in _batches(journal, mark, needles, follow):
            if chosen := [*filter(wanted, events)]:
                yield chosen
        if log.end()[1] > journal.mark.offset and not _grows(journal):
            line = journal.mark.lines + 1
            logger.warning("%s:%d: left out this line: it has no line end", log.address, line)


def as_lines(events: Iterable[Event]) -> str:
    """JSON lines that are themselves a log."""
    lines = (json.dumps(e.as_dict(), ensure_ascii=False, separators=(",", ":")) for e in events)
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace").decode()


def _grows(journal: Journal) -> bool:
    before = journal.mark
    journal.catch_up()
    return journal.mark != before


def _batches(
    journal: Journal, mark: Mark, needles: Sequence[bytes], follow: bool
) -> Iterator[list[Event]]:
    era, pause = journal.era, POLL
    latest = ""  # the time of the newest event that was read
    since = ""  # after an archive, what is no newer than this has been read before
    while True:
        if (step := journal.scan(era, mark, needles)) is None:
            if not follow:
                raise LogReplaced(f"{journal.log.address} was replaced while it was read.")
            era, mark, since = journal.era, Mark(journal.mark.generation), latest
            continue
        events, after = step
        if after != mark:
            mark, pause = after, POLL
            if since:  # order is kept, so all that follows the first new event is new
                first = next((n for n, event in enumerate(events) if event.time > since), None)
                events, since = ([], since) if first is None else (events[first:], "")
            if follow:
                latest = max([latest, *(event.time for event in events)])
            yield events
        elif follow:
            time.sleep(pause)
            pause = min(pause * 1.25, IDLE_POLL)
            journal.catch_up()
        else:
            return
