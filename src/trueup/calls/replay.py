"""What the store has for a step: a recorded answer, a recorded failure, or why it has none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from trueup.attempts import Attempt
from trueup.calls.io import IO
from trueup.calls.loop import Contract
from trueup.calls.modes import NO_LIVE_VARIABLE, Mode, live_is_forbidden
from trueup.calls.scope import Scope
from trueup.errors import (
    CacheMiss,
    InvalidReply,
    Refused,
    RepairExhausted,
    StoreError,
    TrueupError,
    Truncated,
)
from trueup.evidence import FULL, EvidencePolicy
from trueup.result import Failed, Ok, Result
from trueup.store import shelf
from trueup.store.files import FileStore
from trueup.store.key import Key
from trueup.store.protocol import Store
from trueup.store.recording import Exchange, decode, first_answer
from trueup.usage import Usage

T = TypeVar("T")

RECORDED_FAILURES = {error.kind: error for error in (RepairExhausted, Truncated, Refused)}


class Replayable(Generic[T]):
    """The half of a step that only reads. ``keys`` are tried in order; the first names the step."""

    store: Store | None
    mode: Mode
    keys: Sequence[Key]
    contract: Contract[T]
    evidence: EvidencePolicy = FULL

    scope: Scope | None = None
    recorded: Exchange | None = None  # what its recording holds, or would hold
    accepted: str | None = None  # the text behind the value that was returned
    _rejected: dict[str, InvalidReply] | None = None  # recorded answers that fail today's checks
    _obsolete = False  # a recorded failure that today's checks would not have had

    def restore(self, result: Result[T], key: Key, exchange: Exchange) -> None:
        """Fill in a replayed result from what was recorded with it."""

    def recorded_error(self, kind: str, message: str) -> TrueupError:
        return RECORDED_FAILURES.get(kind, TrueupError)(message)

    async def still_fails(self, exchange: Exchange) -> bool:
        """Whether today's checks would also have rejected a failed exchange."""
        return True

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
