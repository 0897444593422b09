"""A log read as events: by id, by thread, or in order, with each id counted once."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from trueup.events.envelope import ARCHIVED, STARTED, Event, encode
from trueup.events.errors import LogReplaced
from trueup.events.ids import other_keys
from trueup.events.index import SHIFT, Index, Place, Rows
from trueup.events.lines import Mark, parse, read_lines
from trueup.events.writing import joined

if TYPE_CHECKING:
    from trueup.events.protocol import Log

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("trueup.events")

MAX_UNSTORED = 8 << 20  # bytes of the log whose rows may wait in memory
MAX_PARSED = 6 << 20  # bytes of the log whose events wait for a reader
_LENGTH = (1 << SHIFT) - 1


def _steady(method: Callable[Concatenate[Journal, P], T]) -> Callable[Concatenate[Journal, P], T]:
    """One thread at a time, and again from the start if the log is replaced meanwhile."""

    @wraps(method)
    def steady(self: Journal, /, *arguments: P.args, **named: P.kwargs) -> T:
        with self._lock:
            failures = 0
            while True:
                try:
                    if self._is_stale:
                        self._reopen()
                    return method(self, *arguments, **named)
                except LogReplaced:
                    self._is_stale = True
                    if (failures := failures + 1) > 10:
                        raise

    return steady


class Journal:
    """Knows the log up to ``mark``, where ``catch_up`` left it. Its memory does not grow.

    ``era`` changes when the log has been replaced, and then older marks mean nothing.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.era = 0
        self.mark = Mark(-1)
        self._lock = threading.RLock()
        self._is_stale = True
        self._opened: Index | None = None
        self._written: dict[bytes, Event] = {}

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._opened is not None:
                self.store()
                self._opened.close()
            self._opened, self._is_stale = None, True

    def _reopen(self) -> None:
        if self._opened is not None:
            self._opened.close()
        self._opened = self._index = index = Index(self.log.state)
        while not index.mark.holds(self.log, *(end := self.log.end())):
            index.restart(end[0])
        self.era += 1
        self.mark, self._size, self._rows = index.mark, -1, Rows()
        self._parsed: dict[Mark, tuple[list[Event], Mark]] = {}
        self._parsed_size = 0
        self._advance()
        self._is_stale = False

    @_steady
    def catch_up(self) -> None:
        self._advance()

    def _advance(self) -> None:
        generation, size = self.log.end()
        if (generation, size) == (self.mark.generation, self._size):
            return
        if not self.mark.holds(self.log, generation, size):
            raise LogReplaced(f"{self.log.address} keeps being replaced.")
        while self.mark.offset < size:
            lines, after = read_lines(self.log, self.mark, size)
            if not lines:
                break
            events = self._take(lines)
            if self._parsed_size < MAX_PARSED:  # the oldest stay, since a reader needs them first
                self._parsed[self.mark] = events, after
                self._parsed_size += after.offset - self.mark.offset
            self.mark = after
            if after.offset - self._index.mark.offset > MAX_UNSTORED:
                self._store()
        self._size = size
        self._written.clear()

    def _take(self, lines: list[bytes]) -> list[Event]:
        """Add the lines that follow ``mark`` to the rows, and return their new events."""
        rows, written, offset = self._rows, self._written, self.mark.offset
        found: list[tuple[Place, Event]] = []
        for number, line in enumerate(lines, self.mark.lines + 1):
            place = offset << SHIFT | len(line)
            offset += len(line) + 1
            try:
                if event := written.get(line) or parse(line):
                    found.append((place, event))
            except ValueError as error:
                rows.damage.append((place, number, str(error)))
        stored = self._index.places([event.id for _, event in found])
        ids, threads, events = rows.ids, rows.threads, []
        for place, event in found:
            if event.id in ids or event.id in stored:
                continue
            ids[event.id] = place
            events.append(event)
            meta, thread = event.meta, event.thread
            if thread != event.id or meta:
                runs = event.type == STARTED and meta.get("attempt") == 1
                row = thread, place, int(runs), _cost(event) if "usage" in meta else 0.0
                threads.setdefault(thread, []).append(row)
            if "members" in meta or event.type == ARCHIVED:
                for key in other_keys(event):
                    ids.setdefault(key, place)
        return events

    def store(self, least: int = 0) -> None:
        """Write to the index what is only in memory, if that covers ``least`` bytes of the log."""
        with self._lock:
            try:
                if not self._is_stale and self.mark.offset - self._index.mark.offset >= least:
                    self._store()
            except LogReplaced:
                self._is_stale = True

    def _store(self) -> None:
        if self.mark != self._index.mark and self._index.add(self._rows, self.mark):
            self._rows = Rows()

    @_steady
    def places(self, ids: Sequence[str]) -> dict[str, Place]:
        """Those of the ids that the log has, or had before it was archived."""
        recent = self._rows.ids
        return {id: recent[id] for id in ids if id in recent} | self._index.places(ids)

    @_steady
    def settled_by(self, key: str) -> Event | None:
        """The event with this id, or the one that stands for it."""
        place = self.places([key]).get(key)
        return None if place is None else self._at(place)

    def get(self, id: str) -> Event | None:
        event = self.settled_by(id)
        return event if event is not None and event.id == id else None

    def _at(self, place: Place) -> Event | None:
        try:
            return parse(self.log.read(self.mark.generation, place >> SHIFT, place & _LENGTH))
        except ValueError:  # edited in place, in a way that the mark does not show
            self._index.restart(self.mark.generation)
            raise LogReplaced(f"{self.log.address} is being edited.") from None

    @_steady
    def thread(self, thread: str, until: Callable[[Event], object] | None = None) -> list[Event]:
        """A thread's events in order. With ``until``, only from the last one that it accepts."""
        places = {*self._index.thread(thread), *self.places([thread]).values()}
        places.update(row[1] for row in self._rows.threads.get(thread, ()))
        events = []
        for place in sorted(places, reverse=True):
            if (event := self._at(place)) and event.thread == thread:
                events.append(event)
                if until is not None and until(event):
                    break
        return events[::-1]

    @_steady
    def totals(self, threads: Iterable[str]) -> dict[str, tuple[int, float]]:
        """The runs and the dollars of those threads that have any."""
        threads = list(set(threads))
        totals = {thread: (runs, cost) for thread, runs, cost in self._index.totals(threads)}
        for thread in self._rows.threads.keys() & threads:
            runs, cost = totals.get(thread, (0, 0.0))
            rows = self._rows.threads[thread]
            totals[thread] = runs + sum(r[2] for r in rows), cost + sum(r[3] for r in rows)
        return totals

    def ancestors(self, event: Event) -> Iterator[Event]:
        """From the parent up. An event with no parent descends from its thread's first."""
        seen = {event.id}
        while (id := event.parent or event.thread) not in seen and (above := self.get(id)):
            seen.add(id)
            yield (event := above)

    @_steady
    def scan(
        self, era: int, mark: Mark, needles: Sequence[bytes] = (), report: bool = True
    ) -> tuple[list[Event], Mark] | None:
        """Some of the events after ``mark``, or ``None`` if ``era`` has passed.

        Lines that hold none of the needles may be passed over unparsed.
        """
        if era != self.era:
            return None
        if mark.offset >= self.mark.offset:
            return [], mark
        events, after = self._parsed.get(mark) or self._search(mark, needles)
        while self._parsed and (oldest := next(iter(self._parsed))).offset < after.offset:
            self._parsed_size -= self._parsed.pop(oldest)[1].offset - oldest.offset
        if report:
            for _, line, cause in self.damage(mark.offset, after.offset):
                logger.warning("%s:%d: skipped this line: %s", self.log.address, line, cause)
        return events, after

    def _search(self, mark: Mark, needles: Sequence[bytes]) -> tuple[list[Event], Mark]:
        stops = (start.offset for start in self._parsed if start.offset > mark.offset)
        lines, after = read_lines(self.log, mark, next(stops, self.mark.offset))
        if not lines:
            raise LogReplaced(f"{self.log.address} was cut short.")
        found, offset = [], mark.offset
        is_wanted = re.compile(b"|".join(map(re.escape, needles))).search
        for line in lines:
            if is_wanted(line):
                try:
                    if event := parse(line):
                        found.append((offset << SHIFT | len(line), event))
                except ValueError:
                    pass  # the index has the cause
            offset += len(line) + 1
        first = self.places([event.id for _, event in found])
        return [event for place, event in found if first.get(event.id) == place], after

    @_steady
    def damage(self, start: int, stop: int) -> list[tuple[Place, int, str]]:
        """The lines between two offsets that are not events, with their numbers and causes."""
        low, high = start << SHIFT, stop << SHIFT
        recent = [row for row in self._rows.damage if low <= row[0] < high]
        return self._index.damage(low, high) + recent

    def events(self, needles: Sequence[bytes] = (), report: bool = False) -> Iterator[Event]:
        """Every event up to now. Raises ``LogReplaced`` if the log is replaced meanwhile."""
        self.catch_up()
        era, mark, end = self.era, Mark(self.mark.generation), self.mark.offset
        while mark.offset < end:
            if (step := self.scan(era, mark, needles, report)) is None:
                raise LogReplaced(f"{self.log.address} was replaced while it was read. Try again.")
            events, mark = step
            yield from events

    def expect(self, events: Iterable[Event], lines: Iterable[bytes]) -> None:
        """Spare the parsing of lines that this process is about to append."""
        with self._lock:
            self._written.update(zip(lines, events, strict=True))

    def append_new(
        self, events: Sequence[Event], lines: Sequence[bytes] = (), keeps_up: bool = False
    ) -> list[Event]:
        """Append those of the events whose ids are not in the log, and return them.

        If the caller ``keeps_up`` with the log, the guard alone covers what follows ``mark``.
        """
        encoded = dict(zip(events, lines or map(encode, events), strict=True))
        while True:
            with self._lock:
                if not keeps_up:
                    self.catch_up()
                known = self.places([event.id for event in events])
                mark = self.mark
            new = [event for event in events if event.id not in known]
            # Even with nothing new it syncs: the first writer of an id may have died before that.
            guard = mark.generation, mark.offset, [event.id for event in new]
            if self.log.append(joined(new, [encoded[event] for event in new]), guard):
                return new
            keeps_up = False


def _cost(event: Event) -> float:
    cost = event.meta["usage"].get("cost_usd")
    return float(cost) if type(cost) in (int, float) and 0 < cost < 1e12 else 0.0
