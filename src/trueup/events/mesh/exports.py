"""Sends the site's lines to its stream. The log is the outbox, and sending twice is harmless."""

from __future__ import annotations

import asyncio
import gzip
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from trueup.events.archive import event_in, segments
from trueup.events.errors import BadEvent
from trueup.events.lines import CHUNK, Mark
from trueup.events.mesh import streams, wire
from trueup.events.mesh.link import Link, Lost
from trueup.events.mesh.progress import Memo, report
from trueup.events.reading import IDLE_POLL, POLL

if TYPE_CHECKING:
    from pathlib import Path

    from trueup.events.envelope import Event
    from trueup.events.journal import Journal
    from trueup.events.mesh.membership import Member

FROM_ARCHIVE = "Trueup-Archive"
_WINDOW = 128  # messages in flight; one connection keeps them in order


def unsent_from(journal: Journal, saved: Iterable[int] | None) -> Mark:
    """A saved mark if it still holds, or else the start of the log."""
    if saved and (mark := Mark(*saved)).holds(journal.log, *journal.log.end()):
        return mark
    return Mark(journal.mark.generation)


class Exporter:
    def __init__(self, journal: Journal, member: Member, link: Link, epoch: str) -> None:
        self._journal, self._member, self._link, self._epoch = journal, member, link, epoch
        self._memo = Memo(journal.log, member, "sent")
        saved = self._memo.load()
        saved = saved if saved.get("epoch") == epoch else {}
        self._mark = saved.get("mark")
        self._segments: list[str] = saved.get("segments", [])
        self._proof: str | None = saved.get("proof")  # the last subject that was stored
        self._is_refill: bool = saved.get("refill", True)

    async def run(self) -> None:
        link, journal = self._link, self._journal
        if self._proof and not await link.stored(streams.out(link.site), self._proof):
            await streams.renew(link)
            raise Lost("The server has lost messages that it had confirmed. Sending all again.")
        while True:
            await asyncio.to_thread(journal.catch_up)
            era, mark = journal.era, unsent_from(journal, self._mark)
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
            end, pause = journal.log.end(), POLL
            if (step := await asyncio.to_thread(more)) is None:
                return
            await self._send(step[0])
            is_idle = step[1] == mark
            self._mark = mark = step[1]
            self._is_refill &= mark.offset < journal.mark.offset
            self._memo.save(
                epoch=self._epoch,
                mark=mark,
                segments=self._segments,
                proof=self._proof,
                refill=self._is_refill,
            )
            while is_idle and journal.log.end() == end:
                await asyncio.sleep(pause := min(pause * 1.25, IDLE_POLL))

    async def _send_segment(self, path: Path) -> None:
        """What was archived before it was sent, or before the server lost it, still goes out."""
        try:
            with gzip.open(path) as file:
                while lines := await asyncio.to_thread(self._read, file):
                    events = filter(None, map(event_in, lines))
                    await self._send(events, {FROM_ARCHIVE: self._member.log})
        except (gzip.BadGzipFile, EOFError, zlib.error, FileNotFoundError) as error:
            await asyncio.to_thread(report, self._journal, [wire.skipped(path.name, error)])

    @staticmethod
    def _read(file: gzip.GzipFile) -> list[bytes]:
        return file.readlines(CHUNK)

    async def _send(self, events: Iterable[Event], headers: dict[str, str] | None = None) -> None:
        link, messages, refused = self._link, [], []
        for event in events:
            try:
                if wire.leaves(event, link.site):
                    messages.append((wire.subject_of(link.site, event), wire.body(event)))
            except BadEvent as error:
                refused.append(wire.skipped(f"the event {event.id!r}, which stays here", error))
        for start in range(0, len(messages), _WINDOW):
            if self._is_refill:
                await streams.refilling(link)
            window = messages[start : start + _WINDOW]
            sending = (link.publish(subject, data, headers) for subject, data in window)
            results = await asyncio.gather(*sending, return_exceptions=True)
            for (subject, _), result in zip(window, results, strict=True):
                if isinstance(result, BaseException):
                    raise result
                if result or self._proof is None:
                    self._proof = subject
        if refused:
            await asyncio.to_thread(report, self._journal, refused)
