"""Sends the site's lines to its stream. The log is the outbox, and sending twice is harmless."""

from __future__ import annotations

import asyncio
import gzip
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from trueup.events.archive import event_in, segments
from trueup.events.envelope import REDRIVEN, Event
from trueup.events.errors import BadEvent
from trueup.events.ids import derived, member_key, reply_id
from trueup.events.lines import CHUNK, Mark
from trueup.events.mesh import streams, wire
from trueup.events.mesh.link import GATHER, Link, Lost
from trueup.events.mesh.progress import Memo, report
from trueup.events.spec import registered

if TYPE_CHECKING:
    from pathlib import Path

    from trueup.events.journal import Journal
    from trueup.events.mesh.membership import Member

_WINDOW = 128  # messages in flight; one connection keeps them in order


def _unsent_from(journal: Journal, saved: Iterable[int] | None) -> Mark:
    """A saved mark if it still holds, or else the start of the log."""
    if saved and (mark := Mark(*saved)).holds(journal.log, *journal.log.end()):
        return mark
    return Mark(journal.mark.generation)


def unsent(journal: Journal, site: str, saved: Iterable[int] | None) -> Iterator[Event]:
    """The site's events after a saved mark."""
    journal.catch_up()
    era, mark = journal.era, _unsent_from(journal, saved)
    while (step := journal.scan(era, mark, report=False)) and step[1] != mark:
        yield from (event for event in step[0] if wire.leaves(event, site))
        mark = step[1]


def _answered(journal: Journal, events: list[Event]) -> dict[str, list[str]]:
    """Which consumers have given each event an outcome.

    In a log's history, the outcome can be far behind its event, and a consumer of the same name
    at another site would run the event again in between.
    """
    names, keys = registered(journal), []
    for event in events:
        if event.type == REDRIVEN and (failed := journal.get(event.parent or "")):
            anchor, name = failed.meta.get("members", [failed.parent])[0], failed.source
            keys.append((event.id, name, reply_id(name, anchor, event.meta.get("replay", 1))))
        elif event.type[0] != "_":
            for name, (subscription, _) in names.items():
                key = reply_id(name, event.id)
                is_grouped = subscription.join or subscription.window
                if is_grouped and (start := journal.settled_by(member_key(name, event.id))):
                    key = start.id.partition(".")[0]  # the group's outcome, or its archive
                keys.append((event.id, name, key))
    known = journal.places([key for _, _, key in keys])
    found: dict[str, list[str]] = {}
    for id, name, key in keys:
        if key in known:
            found.setdefault(id, []).append(name)
    return found


class Exporter:
    def __init__(self, journal: Journal, member: Member, link: Link, epoch: str) -> None:
        self._journal, self._member, self._link, self._epoch = journal, member, link, epoch
        self._memo = Memo(journal.log, member, "sent")
        saved = self._memo.load()
        self._latest: str | None = saved.get("latest")  # see ``homes.is_whole``
        saved = saved if saved.get("epoch") == epoch else {}
        self._mark = saved.get("mark")
        self._segments: list[str] = saved.get("segments", [])
        self._proof: str | None = saved.get("proof")  # the last subject that was stored
        self._is_refill: bool = saved.get("refill", True)

    def has_sent(self, consumer: str) -> bool:
        """Whether the stream has all of a consumer's records."""
        waiting = unsent(self._journal, self._link.site, self._mark)
        return all(event.meta.get("consumer") != consumer for event in waiting)

    async def run(self) -> None:
        link, journal = self._link, self._journal
        if self._proof and not await link.stored(streams.out(link.site), self._proof):
            await streams.renew(link)
            raise Lost("The server has lost messages that it had confirmed. Sending all again.")
        while True:
            await asyncio.to_thread(journal.catch_up)
            era, mark = journal.era, _unsent_from(journal, self._mark)
            for path in segments(journal.log):
                if path.name not in self._segments:
                    await self._send_segment(path)
                    self._segments.append(path.name)
            await self._follow(era, mark)

    async def _follow(self, era: int, mark: Mark) -> None:
        """Returns when the log has been replaced."""
        journal = self._journal

        def more() -> tuple[list[Event], Mark] | None:
            journal.catch_up()
            return journal.scan(era, mark)

        while True:
            end = journal.log.end()
            if (step := await asyncio.to_thread(more)) is None:
                return
            await self._send(step[0], {})
            await asyncio.to_thread(self._note, step[0])
            is_at_end = step[1] == mark or step[1].offset >= end[1]
            self._mark = mark = step[1]
            self._is_refill &= mark.offset < journal.mark.offset
            self._memo.save(
                epoch=self._epoch,
                mark=mark,
                segments=self._segments,
                proof=self._proof,
                refill=self._is_refill,
                latest=self._latest,
            )
            while is_at_end:
                await asyncio.sleep(GATHER)
                is_at_end = journal.log.end() == end

    def _note(self, sent: list[Event]) -> None:
        """Remember a consumer's latest record, unless the log has yet to get the last one back."""
        ids = [e.id for e in sent if "consumer" in e.meta and wire.leaves(e, self._link.site)]
        if ids and (self._latest is None or self._journal.places([self._latest])):
            self._latest = ids[-1]

    async def _send_segment(self, path: Path) -> None:
        """What was archived before it was sent, or before the server lost it, still goes out."""
        try:
            with gzip.open(path) as file:
                while lines := await asyncio.to_thread(file.readlines, CHUNK):
                    events = [*filter(None, map(event_in, lines))]
                    await self._send(events, {wire.FROM_ARCHIVE: derived(*self._member)})
        except (gzip.BadGzipFile, EOFError, zlib.error, FileNotFoundError) as error:
            await asyncio.to_thread(report, self._journal, [wire.skipped(path.name, error)])

    async def _send(self, events: list[Event], headers: dict[str, str]) -> None:
        link, messages, refused = self._link, [], []
        events = [event for event in events if wire.leaves(event, link.site)]
        names = await asyncio.to_thread(_answered, self._journal, events) if self._is_refill else {}
        for event in events:
            about = {wire.ANSWERED: " ".join(names[event.id])} if event.id in names else {}
            try:
                message = wire.subject_of(link.site, event), wire.body(event), headers | about
                messages.append(message)
            except BadEvent as error:
                refused.append(wire.skipped(f"the event {event.id!r}, which stays here", error))
        for start in range(0, len(messages), _WINDOW):
            if self._is_refill:
                await streams.refilling(link)
            window = messages[start : start + _WINDOW]
            sending = (link.publish(*message) for message in window)
            results = await asyncio.gather(*sending, return_exceptions=True)
            for (subject, *_), result in zip(window, results, strict=True):
                if isinstance(result, BaseException):
                    raise result
                if result or self._proof is None:
                    self._proof = subject
        if refused:
            await asyncio.to_thread(report, self._journal, refused)
