"""Replay, or else run live and record: the part that every kind of step shares."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from trueup import credentials
from trueup.attempts import Attempt
from trueup.calls.events import log
from trueup.calls.fleet import caught_up
from trueup.calls.flights import FLIGHTS
from trueup.calls.io import IO, place_of
from trueup.calls.loop import Contract
from trueup.calls.modes import NO_LIVE_VARIABLE, Mode, live_is_forbidden
from trueup.calls.scope import Scope
from trueup.errors import (
    CacheMiss,
    InvalidReply,
    ProviderError,
    RecordingWarning,
    Refused,
    RepairExhausted,
    StoreError,
    TrueupError,
    Truncated,
)
from trueup.evidence import FULL, EvidencePolicy
from trueup.result import Failed, Ok, Result
from trueup.store import shelf
from trueup.store.address import Unreachable, database_of
from trueup.store.files import FileStore
from trueup.store.key import Key
from trueup.store.protocol import Store
from trueup.store.recording import Exchange, decode, first_answer
from trueup.store.writing import exchanges_in, leaks, merged, write, write_late
from trueup.usage import Usage

T = TypeVar("T")
R = TypeVar("R")

RECORDED_FAILURES = {error.kind: error for error in (RepairExhausted, Truncated, Refused)}
_LOST = "The same call will not replay it."
_KEPT = "It will be once the server is back, if this process still runs."


class Live(NamedTuple, Generic[T]):
    """What a live run gave, and the exchange to record under ``key``, if there is one."""

    result: Result[T]
    key: Key | None = None
    exchange: Exchange | None = None


class Step(Generic[T]):
    """A subclass says how to run ``live``. ``keys`` are tried in order; the first names the step.

    Failures come back as results. What is raised comes from the user's own code.
    """

    store: Store | None
    mode: Mode
    keys: Sequence[Key]
    contract: Contract[T]
    max_repairs: int
    evidence: EvidencePolicy = FULL

    scope: Scope | None = None
    recorded: Exchange | None = None  # what its recording holds, or would hold
    seconds: float | None = None  # that its requests took, if it times them itself
    accepted: str | None = None  # the text behind the value that was returned
    _rejected: dict[str, InvalidReply] | None = None  # recorded answers that fail today's checks
    _obsolete = False  # a recorded failure that today's checks would not have had

    async def live(self, io: IO) -> Live[T]:
        raise NotImplementedError

    def restore(self, result: Result[T], key: Key, exchange: Exchange) -> None:
        """Fill in a replayed result from what was recorded with it."""

    def recorded_error(self, kind: str, message: str) -> TrueupError:
        return RECORDED_FAILURES.get(kind, TrueupError)(message)

    def would_fail_like(self, leader: Step[Any]) -> bool:
        """Whether a provider's error to an equal step would have come to this one too."""
        return False

    async def still_fails(self, exchange: Exchange) -> bool:
        """Whether today's checks would also have rejected a failed exchange."""
        return True

    async def run(self, io: IO) -> Result[T]:
        store = self.store
        if store is None or self.mode == "off":
            if self.mode == "replay":
                return self._miss()
            result = (await self._timed(io)).result
            return result if store is None else await caught_up(io, store, result)
        if (found := await self.replay(io)) is not None:
            return found
        if self.mode == "replay":
            return self._miss()
        database = database_of(store)
        flight = (
            io.batch and io,
            str(store) if database or isinstance(store, FileStore) else id(store),
        )
        name = *flight, self.keys[0].digest
        while not isinstance(joined := FLIGHTS.join(name, place_of(io), io.leads), bool):
            if (shared := await self._share(await io.wait(joined))) is not None:
                return shared
        outcome = None
        try:
            if database and any(
                shelf.locate(store, k.digest) in database.backlog for k in self.keys
            ):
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

    def _stands(self, kind: str) -> bool:
        """Trying an experiment's failures again would raise its scores with each rerun."""
        return self.mode == "replay" or (self.scope is not None and kind != "budget")

    async def replay(self, io: IO) -> Result[T] | None:
        """What the store has for this step, as far as the mode allows."""
        store = self.store
        if store is None or self.mode in ("off", "refresh"):
            return None
        failure = None
        for key in self.keys:
            try:
                if type(store) is FileStore:
                    data = shelf.read(store, key.digest)
                else:
                    data = await io.offload(shelf.read, store, key.digest)
            except StoreError as error:
                return Failed(error)
            if data is None:
                continue
            first = first_answer(data, key.digest)
            if first and (found := await self._answer(key, first, data)) is not None:
                return found
            try:
                recording = decode(data, key.digest, shelf.locate(store, key.digest))
            except StoreError as error:
                return Failed(error)
            for exchange in recording.exchanges:
                if found := await self._answer(key, exchange):
                    return found
                if exchange.failure and self._stands(exchange.failure[0]) and failure is None:
                    self._obsolete = not await self.still_fails(exchange)
                    if not self._obsolete:
                        failure = self._failure(key, exchange, *exchange.failure)
        return failure

    async def _answer(self, key: Key, exchange: Exchange, data: bytes = b"") -> Ok[T] | None:
        """A recorded answer, if today's validators accept it."""
        text = exchange.accepted
        if text is None or (self._rejected and text in self._rejected):
            return None
        try:
            value = await self.contract.check(self.contract.reread(text))
        except InvalidReply as rejection:
            self._rejected = {**(self._rejected or {}), text: rejection}
            return None
        return self.replayed(value, key, exchange, data)

    def replayed(self, value: T, key: Key, exchange: Exchange, data: bytes) -> Ok[T]:
        """``data`` is the recording, if ``exchange`` is its first answer without the attempts."""
        self.accepted = exchange.accepted
        attempts = partial(_first_attempts, data, key.digest) if data else exchange.attempts
        result = Ok(value, attempts, Usage.of((), exchange.usage))
        self._mark(result, key, exchange)
        return result

    def _failure(self, key: Key, exchange: Exchange, kind: str, message: str) -> Failed[T]:
        error = self.recorded_error(kind, message)
        result: Failed[T] = Failed(error, exchange.attempts, Usage.of((), exchange.usage))
        self._mark(result, key, exchange)
        return result

    def _mark(self, result: Result[T], key: Key, exchange: Exchange) -> None:
        result.cached = True
        result.key = key.digest
        self.recorded = exchange
        self.restore(result, key, exchange)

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
                if isinstance(error, Unreachable) and (database := database_of(store)):
                    late = store, key, exchange, self.evidence, self.mode == "refresh"
                    database.backlog.add(where, partial(write_late, *late))
                    return unrecorded(mine, where, str(error).rstrip("."), _KEPT)
                return unrecorded(mine, where, str(error))

    async def _on_store(self, io: IO, work: Callable[..., R], *arguments: Any) -> R:
        # A local file takes less time than a hand-over to a thread.
        local = type(self.store) is FileStore
        return work(*arguments) if local else await io.offload(work, *arguments)

    def _miss(self) -> Failed[T]:
        from trueup.store.nearest import explain_miss

        store, key = self.store, self.keys[0] if self.keys else None
        why = f"{NO_LIVE_VARIABLE} forbids live requests" if live_is_forbidden() else None
        why = why or "the mode is replay"
        if store is None or key is None:
            return Failed(
                CacheMiss(f"Nothing was sent: {why}, and there is no cache_dir or store.")
            )
        diff: str | Callable[[], str] = lambda: explain_miss(store, key, self.evidence)  # noqa: E731
        if self._obsolete:
            diff = f"The failure in {shelf.locate(store, key.digest)} would pass today's checks."
        if self._rejected:
            diff = (
                f"The answer in {shelf.locate(store, key.digest)} is rejected by today's checks:\n"
                f"{next(iter(self._rejected.values()))}"
            )
        message = (
            f"No recording fits this call ({key.digest[:12]}), and {why}. "
            "Record it with the mode auto, or with `pytest --llm-record`."
        )
        return Failed(CacheMiss(message, key=key.digest, diff=diff))


def _first_attempts(data: bytes, key: str) -> tuple[Attempt, ...]:
    return decode(data, key, key).exchanges[0].attempts


def unrecorded(live: Live[T], where: str, cause: str, so: str = _LOST) -> Live[T]:
    message = credentials.scrub(f"The outcome was not recorded in {where}: {cause}. {so}")
    try:
        warnings.warn(message, RecordingWarning, stacklevel=2)
    except RecordingWarning:  # warnings are errors here, and raising would lose the answer
        log.error(message)
    return live
