"""Reads events by type and thread, to the end of the log or for ever."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from trueup.events.envelope import BOOKKEEPING, Event, checked_name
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
    patterns = Patterns(checked_name("type", name) for name in types) if types else None
    if thread is not None:
        checked_name("thread", thread)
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
        shown: deque[tuple[str, str]] = deque(maxlen=10_000 if follow else 0)
        if thread is not None:
            mark = journal.mark
            needles = json.dumps(thread, ensure_ascii=False).encode(), b"\\u"
            chosen = [*filter(wanted, journal.thread(thread))]
            shown.extend((event.time, event.id) for event in chosen)
            yield chosen
        for events in _batches(journal, mark, needles, shown if follow else None):
            if chosen := [*filter(wanted, events)]:
                shown.extend((event.time, event.id) for event in chosen)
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
    journal: Journal, mark: Mark, needles: Sequence[bytes], shown: deque[tuple[str, str]] | None
) -> Iterator[list[Event]]:
    """With ``shown``, the times and ids of the latest events given out, it follows the log."""
    era, pause = journal.era, POLL
    repeats: set[str] = set()  # after an archive, these and all that is older have been read
    since = ""
    while True:
        if (step := journal.scan(era, mark, needles)) is None:
            if shown is None:
                raise LogReplaced(f"{journal.log.address} was replaced while it was read.")
            era, mark = journal.era, Mark(journal.mark.generation)
            repeats = {id for _, id in shown}
            since = shown[0][0] if len(shown) == shown.maxlen else ""
            continue
        events, after = step
        if after != mark:
            mark, pause = after, POLL
            yield [event for event in events if event.id not in repeats and event.time > since]
        elif shown is None:
            return
        else:
            repeats, since = set(), ""
            time.sleep(pause)
            pause = min(pause * 1.25, IDLE_POLL)
            journal.catch_up()
