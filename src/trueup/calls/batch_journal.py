"""Remembers submitted batches in the store, so that a rerun collects them and pays nothing twice.

An entry is written before its batch is submitted. One with no batch id is therefore a
submission of unknown outcome, and the provider is asked about it before anything is sent again.
"""

from __future__ import annotations

import copy
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from trueup.calls.events import log
from trueup.calls.io import IO
from trueup.errors import CorruptRecord, ProviderError, StoreError, TrueupError
from trueup.messages import Reply, Request, Route
from trueup.store import shelf
from trueup.store.protocol import Store

if TYPE_CHECKING:
    from trueup.transports.protocol import BatchAPI

T = TypeVar("T")
Outcome: TypeAlias = Reply | TrueupError

FORMAT = 1
FIRST_POLL = 0.2
MAX_POLL = 60.0
MAX_OUTAGE = 3600.0
KEPT_FOR = 29 * 86400  # the shortest time for which a provider keeps a batch's results


class Item(NamedTuple):
    key: str  # of the call's recording
    request: Request


class Entry(NamedTuple):
    """``items`` maps each request's name to its call's key."""

    token: str
    since: float
    items: dict[str, str]
    batch: str | None = None
    format: int = FORMAT

    def id_of(self, name: str) -> str:
        return f"{self.token}-{name}"


class Journal:
    def __init__(self, io: IO, store: Store, route: Route, api: BatchAPI, retries: int) -> None:
        self.io, self.store, self.api, self.retries = io, store, api, retries
        self.folder = f"batches/{_digest(route)}/"
        self.collected: dict[str, set[str]] = {}  # item names, by the entry's name in the store

    async def outcomes(self, items: Mapping[str, Item]) -> AsyncIterator[tuple[str, Outcome]]:
        """Every item's outcome. All batches are started before any is waited for."""
        left = dict(items)
        try:
            entries = await self.start(items)
            delay = FIRST_POLL
            while entries:
                for place, entry in list(entries.items()):
                    if (results := await self.results(place, entry)) is None:
                        continue
                    del entries[place]
                    for name in entry.items:
                        if left.pop(name, None):
                            self.collected.setdefault(place, set()).add(name)
                            yield name, results.get(entry.id_of(name)) or _lost(entry)
                if entries:
                    await self.io.sleep(delay)
                    delay = min(delay * 1.5, MAX_POLL)
        except TrueupError as error:
            try:
                entries = await self.io.offload(self.load)
                pending = {name for entry in entries.values() for name in entry.items}
            except StoreError:
                pending = set(left)
            for name in left:
                final = copy.copy(error)
                if isinstance(final, ProviderError):
                    final.retryable, final.is_pending = False, name in pending
                yield name, final

    async def start(self, items: Mapping[str, Item]) -> dict[str, Entry]:
        """Submit the items that no batch holds yet. Returns the entries that hold any."""
        for refusals in range(self.retries + 1):
            entries, fresh = {}, dict(items)
            for place, entry in (await self.io.offload(self.load)).items():
                if entry.items.keys() & fresh.keys() and (
                    known := await self.settled(place, entry)
                ):
                    entries[place] = known
                    for name in entry.items:
                        fresh.pop(name, None)
            try:
                # Ids of the real length, for the size of each batch.
                sized = [(f"{_token()}-{name}", item.request) for name, item in fresh.items()]
                for ids in self.api.split(sized):
                    group = {name: fresh[name] for name in (id_.partition("-")[2] for id_ in ids)}
                    place = f"{self.folder}{_digest(sorted(group))}.json"
                    entries[place] = await self.submit(place, group)
            except ProviderError as error:
                if not error.retryable or refusals == self.retries:
                    raise
                await self.io.sleep(_pause(error, refusals))
            else:
                break
        return entries

    async def submit(self, place: str, items: Mapping[str, Item]) -> Entry:
        entry = Entry(_token(), time.time(), {name: item.key for name, item in items.items()})
        if not await self.swap(place, None, entry):
            raise ProviderError("Another process is submitting the same batch.", kind="timeout")
        requests = [(entry.id_of(name), item.request) for name, item in items.items()]
        try:
            batch = await self.io.offload(self.api.submit, entry.token, requests)
        except TrueupError as error:
            if not isinstance(error, ProviderError) or 400 <= (error.status or 0) < 500:
                await self.swap(place, entry, None)  # refused, so there is no batch
            raise
        log.info("submitted the batch %s of %d requests", batch, len(requests))
        await self.swap(place, entry, started := entry._replace(batch=batch))
        return started

    async def settled(self, place: str, entry: Entry) -> Entry | None:
        """The entry with its batch id, or ``None`` if its submission started no batch."""
        if entry.batch is not None:
            return entry
        ids = [entry.id_of(name) for name in entry.items]
        batch = await self.patiently(self.api.find, entry.token, ids, entry.since)
        found = None if batch is None else entry._replace(batch=batch)
        await self.swap(place, entry, found)
        return found

    async def results(self, place: str, entry: Entry) -> dict[str, Outcome] | None:
        def fetch(batch: str) -> dict[str, Outcome] | None:
            rows = self.api.results(batch)
            return None if rows is None else dict(rows)

        try:
            return await self.patiently(fetch, entry.batch, outage=MAX_OUTAGE)
        except ProviderError as error:
            if error.kind != "not_found":
                raise
            if time.time() - entry.since > KEPT_FOR:
                return {}
            raise ProviderError(
                f"The provider does not know the batch {entry.batch}. Is the key from another "
                f"project? To submit its requests again, remove {self.store}/{place}.",
                kind="not_found",
                status=error.status,
            ) from error

    async def patiently(self, ask: Callable[..., T], *arguments: Any, outage: float = 0) -> T:
        """Waits for as long as the provider says to, and through ``outage`` seconds of failures."""
        failures, deadline = 0, time.monotonic() + outage
        while True:
            try:
                return await self.io.offload(ask, *arguments)
            except ProviderError as error:
                failures += error.retry_after is None
                if not error.retryable or (failures > self.retries and time.monotonic() > deadline):
                    raise
                log.info("waiting for the batch service: %s", error)
                await self.io.sleep(_pause(error, min(failures, 10)))

    async def forget_collected(self) -> None:
        """Once all calls have ended, keep only what another run still has to collect."""
        try:
            for place, entry in (await self.io.offload(self.load)).items():
                if place in self.collected:
                    owed = await self.io.offload(self.owed, entry, self.collected[place])
                    await self.swap(place, entry, entry._replace(items=owed) if owed else None)
        except StoreError as error:  # the results matter more than the tidying
            log.warning("%s", error)

    def owed(self, entry: Entry, collected: set[str]) -> dict[str, str]:
        return {
            name: key
            for name, key in entry.items.items()
            if name not in collected and shelf.read(self.store, key) is None
        }

    def load(self) -> dict[str, Entry]:
        entries = {}
        with shelf.store_errors(f"read {self.store}/{self.folder}"):
            found = {place: self.store.get(place) for place in self.store.names(self.folder)}
        for place, data in found.items():
            try:
                if data is not None:
                    entries[place] = Entry(**json.loads(data))
            except (ValueError, TypeError) as error:
                where = f"{self.store}/{place}"
                raise CorruptRecord(
                    f"{where}, the note of a submitted batch, is damaged. Removing it lets its "
                    "requests be submitted, and paid for, again.",
                    path=where,
                ) from error
        return entries

    async def swap(self, place: str, old: Entry | None, new: Entry | None) -> bool:
        before, after = (entry and json.dumps(entry._asdict()).encode() for entry in (old, new))
        with shelf.store_errors(f"write {self.store}/{place}"):
            return await self.io.offload(self.store.swap, place, before or None, after or None)


def _token() -> str:
    return os.urandom(8).hex()


def _digest(value: Sequence[object]) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:24]


def _pause(error: ProviderError, failures: int) -> float:
    return min(
        FIRST_POLL * 2**failures if error.retry_after is None else error.retry_after, MAX_POLL
    )


def _lost(entry: Entry) -> ProviderError:
    return ProviderError(f"The batch {entry.batch} has no result for it.", kind="bad_response")
