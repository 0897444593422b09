"""Brings every site's events into the log: each id once, and each event after its parent."""

from __future__ import annotations

import asyncio
import math
import os
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from trueup.events.ids import derived
from trueup.events.journal import logger
from trueup.events.lines import Mark
from trueup.events.mesh import wire
from trueup.events.mesh.link import GATHER, SECOND, Link, Lost, Puller
from trueup.events.mesh.progress import Memo, report
from trueup.events.mesh.streams import ALL

if TYPE_CHECKING:
    from nats.aio.msg import Msg

    from trueup.events.envelope import Event
    from trueup.events.journal import Journal
    from trueup.events.mesh.membership import Member

PARENT_WAIT = 60.0
_MAX_HELD = 64 << 20  # bytes of events that wait for their parents
_BATCH = 512


class _Arrival(NamedTuple):
    event: Event
    line: bytes
    queue: tuple[str, str]  # its origin and thread
    since: float


class Importer:
    """``seen`` is how far each site's own stream has been read."""

    def __init__(self, journal: Journal, member: Member, link: Link, epoch: str) -> None:
        self._journal, self._link, self._epoch = journal, link, epoch
        self._own_archive = derived(*member)
        self._memo = Memo(journal.log, member, "read")
        self._last: tuple[int, str] = 0, ""
        self._held: list[_Arrival] = []
        self._bytes = 0
        self.seen: dict[str, int] = {}
        self.waiting = 0

    async def run(self) -> None:
        link, journal, saved = self._link, self._journal, self._memo.load()
        await asyncio.to_thread(journal.catch_up)
        self._era = journal.era
        if saved.get("epoch") == self._epoch and Mark(*saved["proof"]).holds(
            journal.log, *journal.log.end()
        ):
            number, subject = saved["last"]
            if number and (there := await link.stored(ALL, number)) and there.subject == subject:
                self._last, self.seen = (number, subject), saved["seen"]
        name, puller, expected = os.urandom(8).hex(), Puller(link, ALL), 1
        config = {
            "name": name,
            "ack_policy": "none",
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self._last[0] + 1,
            "inactive_threshold": 60 * SECOND,
            "mem_storage": True,
        }
        await link.api(f"CONSUMER.CREATE.{ALL}.{name}", {"stream_name": ALL, "config": config})
        while True:
            messages = await puller.pull(name, _BATCH) or await puller.pull(name, 1, wait=1)
            for message in messages:
                if message.metadata.sequence.consumer != expected:
                    raise Lost("A message from the server went missing.")
                expected += 1
            await asyncio.to_thread(self._take, messages)
            if messages and not messages[-1].metadata.num_pending:
                await asyncio.sleep(GATHER)

    def _take(self, messages: list[Msg]) -> None:
        journal, now = self._journal, time.monotonic()
        journal.catch_up()
        if journal.era != self._era:
            raise Lost("The log was replaced. Reading the stream again.")
        if not (messages or self._held):
            return
        reports, seen = [], dict(self.seen)
        for message in messages:
            site, headers = message.subject.split(".")[1], message.headers or {}
            self._last = message.metadata.sequence.stream, message.subject
            if source := re.match(r"\S+ (\d{1,20})", headers.get("Nats-Stream-Source", "")):
                seen[site] = int(source[1])
            if headers.get(wire.FROM_ARCHIVE) == self._own_archive:
                continue
            try:
                answered = headers.get(wire.ANSWERED, "")
                event, line = wire.received(message.subject, message.data, answered)
            except ValueError as error:
                digest = derived(message.subject, message.data)[:12]
                reports.append(wire.skipped(f"a message ({digest}) from the site {site}", error))
                continue
            self._held.append(_Arrival(event, line, (site, event.thread), now))
            self._bytes += len(line)
        # In a backlog, a parent is most likely just further on.
        has_backlog = bool(messages and messages[-1].metadata.num_pending >= _BATCH)
        ready = self._release(overdue=-math.inf)
        if self._held and not has_backlog:
            ready += self._release(overdue=now - PARENT_WAIT)
        report(journal, reports + self._append(ready))
        self.waiting, self.seen = len(self._held), seen
        journal.catch_up()
        if not self._held and journal.era == self._era:  # a restart must read again what waits
            self._memo.save(epoch=self._epoch, last=self._last, seen=seen, proof=journal.mark)

    def _release(self, overdue: float) -> list[_Arrival]:
        """Those that can go in. One that waits holds back only its origin's part of its thread."""
        ids = [id for each in self._held for id in (each.event.id, each.event.parent) if id]
        known = {None, "", *self._journal.places(ids)}
        ready: list[_Arrival] = []
        while True:
            held, blocked = [], set()
            for arrival in self._held:
                event = arrival.event
                is_orphan = event.parent not in known and event.id not in known
                can_wait = arrival.since > overdue and self._bytes <= _MAX_HELD
                if arrival.queue in blocked or (is_orphan and can_wait):
                    blocked.add(arrival.queue)
                    held.append(arrival)
                    continue
                if is_orphan:
                    logger.warning("%r goes in without its parent %r", event.id, event.parent)
                ready.append(arrival)
                known.add(event.id)
                self._bytes -= len(arrival.line)
            if len(held) == len(self._held):
                return ready
            self._held = held

    def _append(self, ready: list[_Arrival]) -> list[Event]:
        """Returns the reports on those whose ids already meant something else."""
        journal = self._journal
        known = journal.places([arrival.event.id for arrival in ready])
        firsts = {a.event.id: a for a in reversed(ready) if a.event.id not in known}
        fresh = [arrival for arrival in ready if firsts.get(arrival.event.id) is arrival]
        new = journal.append_new([a.event for a in fresh], [a.line for a in fresh]) if fresh else []
        journal.catch_up()
        added = set(map(id, new))
        repeats = (arrival.event for arrival in ready if id(arrival.event) not in added)
        pairs = ((journal.get(event.id), event) for event in repeats)
        return [found for kept, other in pairs if kept and (found := wire.conflict(kept, other))]
