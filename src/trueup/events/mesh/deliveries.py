"""A sharing process's side of NATS, on a thread of its own so that heartbeats go on in a step.

A delivery only says where to look. The site's stream, which takes each id once, decides who starts
a job and what its outcome is, so a lost acknowledgement or a second delivery repeats nothing.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from trueup.errors import ConfigError
from trueup.events.errors import LogError
from trueup.events.ids import derived
from trueup.events.inbox import Inbox, Job
from trueup.events.journal import logger
from trueup.events.mesh import streams, wire
from trueup.events.mesh.homes import PATIENCE, Home
from trueup.events.mesh.housing import hear_moves
from trueup.events.mesh.link import RETRY, SECOND, Link, Lost, Puller, Server, connected
from trueup.events.mesh.streams import ALL
from trueup.events.reading import IDLE_POLL, POLL

if TYPE_CHECKING:
    from nats.aio.msg import Msg

    from trueup.events.envelope import Event
    from trueup.events.journal import Journal
    from trueup.events.spec import Spec

T = TypeVar("T")

LEASE = 5.0  # a delivery goes to another after this much silence, and its job after as much again
_TURN = 1.0  # seconds in one bucket, before the others get theirs
_GLANCE = 0.003  # a pull that does not wait at all would hang on a bucket that another holds
_WRITER = "Trueup-Writer"


class Deliveries:
    """Jobs appear in ``ready``, and stay this process's until they are released."""

    def __init__(self, server: Server, home: Home, journal: Journal, spec: Spec) -> None:
        self._server, self._home, self._journal, self._spec = server, home, journal, spec
        self._site = home.site
        self._inbox = Inbox(journal, spec.subscription)
        self._writer = os.urandom(16).hex()
        self._roll_call = f"trueup.{home.site}.{derived(spec.name)}"
        self._held: dict[str, asyncio.Event] = {}
        self._link: Link | None = None
        self._buckets: list[str] = []
        self.has_missed = False  # an event was in the stream, and did not come to the log
        self.ready: deque[Job] = deque()
        self.on_ready: Callable[[], object] = lambda: None
        self.failure: BaseException | None = None

    def __enter__(self) -> Deliveries:
        started: Future[None] = Future()

        async def main() -> None:
            self._loop, self._task = asyncio.get_running_loop(), asyncio.create_task(self._run())
            started.set_result(None)
            await asyncio.wait([self._task])
            self.failure = None if self._task.cancelled() else self._task.exception()

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), daemon=True)
        self._thread.start()
        started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        while self._thread.is_alive():
            self._soon(self._task.cancel)
            self._thread.join(5)

    def _soon(self, call: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has ended, and ``failure`` says why
            self._loop.call_soon_threadsafe(call)

    def release(self, job: Job) -> None:
        self._soon(lambda: self._held.pop(job.key).set())

    def commit(self, events: Sequence[Event], stop: threading.Event) -> dict[str, Event]:
        """Store these for the whole site. Returns, by id, those that another stored first."""
        messages = [(wire.subject_of(self._site, event), wire.body(event)) for event in events]

        async def store(link: Link) -> dict[str, Event]:
            others = {}
            for subject, data in messages:
                if not await link.publish(subject, data, {_WRITER: self._writer}):
                    first = await link.stored(streams.out(self._site), subject)
                    if first is None:
                        raise Lost("The stream was made anew.")
                    if self._writer.encode() not in first.headers or first.data != data:
                        event = _event(subject, first.data)
                        others[event.id] = event
            return others

        return self._with_link(store, stop)

    def is_drained(self, stop: threading.Event) -> bool:
        """Whether every bucket is empty, and no process holds a delivery."""

        async def look(link: Link) -> bool:
            for name in self._buckets:
                info = await link.api(f"CONSUMER.INFO.{ALL}.{name}")
                if info is None or info["num_pending"] or info["num_ack_pending"]:
                    return False
            return True

        return self._with_link(look, stop)

    def _with_link(
        self, work: Callable[[Link], Coroutine[Any, Any, T]], stop: threading.Event
    ) -> T:
        began = time.monotonic()
        while self.failure is None:
            if (link := self._link) is not None:
                future = asyncio.run_coroutine_threadsafe(work(link), self._loop)
                while self._link is link and not future.done():
                    wait([future], IDLE_POLL)
                if not future.cancel():
                    with suppress(Lost, OSError, CancelledError, self._server.nats.errors.Error):
                        return future.result()
            if time.monotonic() - began > (LEASE if stop.is_set() else PATIENCE):
                raise LogError(f"Cannot use the streams at {self._server.url}. Is it running?")
            time.sleep(IDLE_POLL)
        raise self.failure

    async def _run(self) -> None:
        problem, has_connected = None, False
        while True:
            try:
                async with connected(self._server, self._site) as link:
                    has_connected = True
                    await link.until_lost(self._session(link))
            except (Lost, ConfigError) as error:
                if isinstance(error, ConfigError) and not has_connected:
                    raise
                if str(error) != problem:
                    logger.warning("%s: %s", self._spec.name, problem := str(error))
            await asyncio.sleep(RETRY)

    async def _session(self, link: Link) -> None:
        async def answer(call: Msg) -> None:
            if call.data.decode(errors="replace") in self._held:
                await call.respond(b"")

        await link.client.subscribe(self._roll_call, cb=answer)
        await hear_moves(link, self._journal, self._spec.name, has_left=lambda _: False)
        if move := await streams.claimed(link, self._site, self._home.next_id):  # it came earlier
            await asyncio.to_thread(self._journal.append_new, [move.as_wish()])
        epoch, _ = await streams.head(link, ALL)
        while not await streams.is_filled(link, self._site):
            await asyncio.sleep(RETRY)
        # With the epoch in its name, an old acknowledgement cannot settle another message.
        group = (
            f"{self._spec.name.replace('.', '_')}_{derived(self._spec.subscription, epoch)[:12]}"
        )
        self._buckets = [f"{group}_{number}" for number in range(wire.BUCKETS)]
        for number, name in enumerate(self._buckets):
            config = {
                "durable_name": name,
                "filter_subject": f"ev.*.{number}.*",
                "ack_policy": "explicit",
                "max_ack_pending": 1,
                "ack_wait": int(LEASE * SECOND),
                "inactive_threshold": 7 * 86400 * SECOND,
            }
            await link.api(f"CONSUMER.CREATE.{ALL}.{name}", {"stream_name": ALL, "config": config})
        self._link = link
        try:
            running = iter([*self._held.values()])  # from before this connection
            lanes = range(min(self._spec.concurrency, wire.BUCKETS))
            await link.until_lost(*(self._lane(link, next(running, None)) for _ in lanes))
        finally:
            self._link = None

    async def _lane(self, link: Link, freed: asyncio.Event | None) -> None:
        """Takes one delivery at a time, so that no work waits here while another process idles."""
        if freed is not None:
            await freed.wait()
        puller, buckets, log = Puller(link, ALL), self._buckets, self._journal.log
        pause, misses = POLL, 0
        for turn in count(os.urandom(1)[0]):
            name, until = buckets[turn % len(buckets)], time.monotonic() + _TURN
            misses += 1
            while time.monotonic() < until and (found := await puller.pull(name, 1, _GLANCE)):
                pause, misses = POLL, 0
                await self._hold(link, found[0])
            if misses >= len(buckets):  # rest, until the log shows that something has happened
                end, until = await asyncio.to_thread(log.end), time.monotonic() + pause
                pause, misses = min(pause * 2, 1), 0
                while time.monotonic() < until:
                    await asyncio.sleep(min(pause, IDLE_POLL))
                    if await asyncio.to_thread(log.end) != end:
                        pause, until = POLL, 0

    async def _hold(self, link: Link, message: Msg) -> None:
        async def beat() -> None:
            with suppress(self._server.nats.errors.Error):
                while True:
                    await asyncio.sleep(LEASE / 5)
                    await message.in_progress()

        heart, is_settled = asyncio.create_task(beat()), False
        try:
            is_settled = await self._see_to(link, message)
        finally:
            heart.cancel()
            if link.client.is_connected:
                await (message.ack_sync(PATIENCE) if is_settled else message.nak(RETRY))

    async def _see_to(self, link: Link, message: Msg) -> bool:
        """Returns once the event needs nothing more, or False if it is better left to another."""
        try:
            event, _ = wire.received(message.subject, message.data)
        except ValueError:
            return True  # the daemon reports it
        if not self._inbox.may_want(event):
            return True
        heard = time.monotonic()
        while (jobs := await asyncio.to_thread(self._jobs, event.id)) != []:
            if jobs is None:
                if time.monotonic() - heard > LEASE:
                    if not self.has_missed:
                        logger.warning(
                            "%s: this log is behind. Is its daemon running?", self._spec.name
                        )
                    self.has_missed = True
                    return False
                await asyncio.sleep(2 * POLL)
            elif held := self._held.get((job := jobs[0]).key):
                await held.wait()
            elif records := await self._records(link, job):
                await asyncio.to_thread(self._journal.append_new, records)
                heard = time.monotonic()
            elif job.attempt and await self._is_running(link, job):
                return False
            elif job.key not in self._held and (
                not job.attempt or time.monotonic() - heard > LEASE
            ):
                self._held[job.key] = asyncio.Event()
                self.ready.append(job)
                self.on_ready()
                await self._held[job.key].wait()
        return True

    def _jobs(self, id: str) -> list[Job] | None:
        """What the log says is owed for an event, or ``None`` if it has yet to arrive there."""
        self._journal.catch_up()
        if (event := self._journal.settled_by(id)) is None:
            return None
        return self._inbox.jobs_for(event) if event.id == id else []

    async def _records(self, link: Link, job: Job) -> list[Event]:
        """A reply, a later start or an attempt's end, which the site has and this log lacks."""
        ids = [f"{job.start_id}.failed"] * job.is_open + [f"{job.key}.{job.attempt + 1}"]
        subjects = [wire.subject(self._site, id, None) for id in ids]
        subjects.append(wire.subject(self._site, job.key, job.thread))
        found = await asyncio.gather(*(link.stored(streams.out(self._site), s) for s in subjects))
        return [_event(each.subject, each.data) for each in found if each]

    async def _is_running(self, link: Link, job: Job) -> bool:
        """After a server's restart, a job's process may well be alive without its delivery."""
        try:
            await link.client.request(self._roll_call, job.key.encode(), RETRY)
        except TimeoutError:
            return False
        return True


def _event(subject: str, data: bytes) -> Event:
    try:
        return wire.received(subject, data)[0]
    except ValueError as error:
        raise LogError(f"The message on {subject} is damaged: {error}. Purge it.") from None
