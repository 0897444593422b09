"""Replay, or else run live and record: the part that every kind of step shares."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from trueup import credentials
from trueup.calls.events import log
from trueup.calls.fleet import caught_up
from trueup.calls.flights import FLIGHTS
from trueup.calls.io import IO, place_of
from trueup.calls.replay import RECORDED_FAILURES as RECORDED_FAILURES, Replayable
from trueup.errors import (
    ProviderError,
    RecordingWarning,
    StoreError,
)
from trueup.result import Failed, Result
from trueup.store import shelf
from trueup.store.address import Unreachable, database_of
from trueup.store.files import FileStore
from trueup.store.key import Key
from trueup.store.protocol import Store
from trueup.store.recording import Exchange
from trueup.store.writing import exchanges_in, leaks, merged, write, write_late

T = TypeVar("T")
R = TypeVar("R")

_LOST = "The same call will not replay it."
_KEPT = "It will be once the server is back, if this process still runs."


class Live(NamedTuple, Generic[T]):
    """What a live run gave, and the exchange to record under ``key``, if there is one."""

    result: Result[T]
    key: Key | None = None
    exchange: Exchange | None = None


class Step(Replayable[T]):
    """A subclass says how to run ``live``.

    Failures come back as results. What is raised comes from the user's own code.
    """

    max_repairs: int
    has_looked = False  # whoever runs it has just found nothing to replay
    seconds: float | None = None  # that its requests took, if it times them itself

    async def live(self, io: IO) -> Live[T]:
        raise NotImplementedError

    def would_fail_like(self, leader: Step[Any]) -> bool:
        """Whether a provider's error to an equal step would have come to this one too."""
        return False

    async def run(self, io: IO) -> Result[T]:
        store = self.store
        if store is None or self.mode == "off":
            if self.mode == "replay":
                return self._miss()
            result = (await self._timed(io)).result
            return result if store is None else await caught_up(io, store, result)
        if not self.has_looked and (found := await self.replay(io)) is not None:
            return found
        if self.mode == "replay":
            return self._miss()
        database = database_of(store)
        where = str(store) if database or isinstance(store, FileStore) else id(store)
        name = io.batch and io, where, self.keys[0].digest
        while not isinstance(joined := FLIGHTS.join(name, place_of(io), io.leads), bool):
            if (shared := await self._share(await io.wait(joined))) is not None:
                return shared
        outcome = None
        try:
            places = (shelf.locate(store, key.digest) for key in self.keys)
            if database and any(place in database.backlog for place in places):
                await io.offload(database.backlog.catch_up)
            # An equal call may have landed between the first look and now.
            if (found := await self.replay(io)) is not None:
                return found
            live = await self._timed(io)
            if live.key is not None and live.exchange is not None:
                live = await self._record(io, store, live.result, live.key, live.exchange)
            outcome, self.recorded = (self, live), live.exchange
        finally:
            if joined:
                FLIGHTS.land(name, outcome)
        return await caught_up(io, store, live.result) if database else live.result

    async def _timed(self, io: IO) -> Live[T]:
        start = time.monotonic()
        live = await self.live(io)
        if self.scope is None or live.exchange is None:
            return live
        seconds = time.monotonic() - start if self.seconds is None else self.seconds
        details = {**(live.exchange.details or {}), "seconds": round(seconds, 3)}
        self.recorded = live.exchange._replace(details=details)
        return live._replace(exchange=self.recorded)

    async def _share(self, outcome: tuple[Step[Any], Live[Any]] | None) -> Result[T] | None:
        """The leader's outcome, if it would have been this step's too."""
        if outcome is None:
            return None
        leader, (result, key, exchange) = outcome
        if key is None or exchange is None:
            alike = isinstance(result.error, ProviderError) and self.would_fail_like(leader)
            return Failed(copy.copy(result.error)) if alike and result.error else None
        if all(key.digest != own.digest for own in self.keys):  # a fallback that is not ours
            return None
        if exchange.failure is None:
            return await self._answer(key, exchange)
        if leader.contract == self.contract and leader.max_repairs >= self.max_repairs:
            return self._failure(key, exchange, *exchange.failure)
        return None

    async def _record(
        self, io: IO, store: Store, result: Result[T], key: Key, exchange: Exchange
    ) -> Live[T]:
        """Compare and swap. If another process recorded an answer first, that one is returned."""
        mine = Live(result, key, exchange)
        name, where = shelf.name_of(key.digest), shelf.locate(store, key.digest)
        if leaks(exchange):
            return unrecorded(mine, where, "it holds a credential")
        old, others = None, list[Exchange]()
        while True:
            replaced = None
            for other in others:
                accepted = self.accepted
                if (winner := await self._answer(key, other)) is None:
                    continue
                if self.mode != "refresh":
                    winner.cached, winner.usage = False, result.usage
                    return Live(winner, key, other)
                self.accepted, replaced = accepted, other
                break
            try:
                exchanges = merged(others, exchange, replaced)
                if await self._on_store(io, write, store, key, exchanges, self.evidence, old):
                    return mine
                before, old = old, await self._on_store(io, store.get, name)
                if old == before:
                    raise StoreError("the store declined the write")
                others = exchanges_in(old, key, where)
            except Exception as error:  # whatever the store does, the answer has been paid for
                if isinstance(error, Unreachable) and self._record_later(store, key, exchange):
                    return unrecorded(mine, where, str(error).rstrip("."), _KEPT)
                return unrecorded(mine, where, str(error))
            except BaseException:  # Ctrl-C or a cancellation, perhaps in the wait for a server
                self._record_later(store, key, exchange)
                raise

    def _record_later(self, store: Store, key: Key, exchange: Exchange) -> bool:
        """Whether the store is a shared one, which then takes the write over."""
        if (database := database_of(store)) is not None:
            work = partial(write_late, store, key, exchange, self.evidence, self.mode == "refresh")
            database.backlog.add(shelf.locate(store, key.digest), work)
        return database is not None

    async def _on_store(self, io: IO, work: Callable[..., R], *arguments: Any) -> R:
        # A local file takes less time than a hand-over to a thread.
        local = type(self.store) is FileStore
        return work(*arguments) if local else await io.offload(work, *arguments)


def unrecorded(live: Live[T], where: str, cause: str, so: str = _LOST) -> Live[T]:
    message = credentials.scrub(f"The outcome was not recorded in {where}: {cause}. {so}")
    try:
        warnings.warn(message, RecordingWarning, stacklevel=2)
    except RecordingWarning:  # warnings are errors here, and raising would lose the answer
        log.error(message)
    return live
