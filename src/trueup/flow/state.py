"""Where workflows keep their state: checksummed JSON documents in any ``Store``.

runs/ID.json             the manifest: graph, parameters, and what the run is bound to
logs/ID/00000000.json    the journal, in numbered segments that are only ever added
logs/ID/summary.json     status and usage when the run was last left
logs/ID/synced.json      how many segments are on disk for certain
logs/ID/effects/         which effect each node or item began at each turn
logs/ID/approvals/       answers to checkpoints
logs/ID/receipts/        which process holds the run
logs/ID/refreshed/       calls that this run has already made afresh
outputs/  effects/       who owns each written path; the effects that may be unsettled
results/  recordings/    results of cached nodes; calls of a caller with no store
carried/                 the transcripts of agent scans
receipts/                effects, shared with agents
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from pydantic_core import from_json, to_json

from trueup import credentials
from trueup.errors import CorruptRecord, StoreError
from trueup.settings import project_root, state_folder
from trueup.store.address import database_of
from trueup.store.files import FileStore
from trueup.store.protocol import Store
from trueup.store.receipts import Receipts
from trueup.store.shelf import store_errors

FORMAT = 1
_HEAD = b'{"format":%d,"checksum":"%08x","body":'
_BODY = len(_HEAD % (FORMAT, 0))


class Folder:
    """The part of a store under one prefix, as a store."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix

    def __str__(self) -> str:
        return f"{self.store}/{self.prefix.rstrip('/')}"

    @property
    def shared_database(self) -> object:
        return database_of(self.store)

    def get(self, name: str) -> bytes | None:
        return self.store.get(self.prefix + name)

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        return self.store.swap(self.prefix + name, old, new)

    def names(self, prefix: str = "") -> Iterator[str]:
        return (name[len(self.prefix) :] for name in self.store.names(self.prefix + prefix))


class State(NamedTuple):
    """``store`` and ``durable`` hold the same entries. A write to ``durable`` is synced."""

    store: Store
    durable: Store
    recordings: Store
    receipts: Receipts

    @classmethod
    def local(cls, start: Path | None = None) -> State:
        """``.trueup/`` in the project that holds ``start``."""
        root = project_root(start)
        folder, receipts = state_folder(root), Receipts.local(root)
        recordings = FileStore(folder / "recordings")
        return cls(FileStore(folder, private=True), receipts.store, recordings, receipts)

    @classmethod
    def on(cls, store: Store, start: Path | None = None) -> State:
        receipts = Receipts.on(store, project_root(start))
        # A fleet has one set of recordings, whether or not the caller names the store itself.
        recordings = store if database_of(store) else Folder(store, "recordings/")
        return cls(store, store, recordings, receipts)

    def adopt_earlier(self) -> None:
        """After a move to a shared store, tell every machine what was done or left unknown here."""
        earlier = self.receipts.earlier
        if earlier is None or not (unknown := set(self.receipts.adopt_earlier())):
            return
        local = State.on(earlier.store)
        for name in local.names("effects/"):
            if keys := unknown.intersection(local.read(name) or ()):
                self.update(name, partial(_with, keys), durable=True)

    def read(self, name: str) -> Any:
        """The document, or ``None``. Raises ``CorruptRecord`` unless it is as it was written."""
        with store_errors(f"read {self.store}/{name}"):
            return self._opened(name, self.store.get(name))

    def create(self, name: str, document: object, *, durable: bool = False) -> bool:
        """``False`` if the name is taken."""
        with store_errors(f"write {self.store}/{name}"):
            return (self.durable if durable else self.store).swap(name, None, _sealed(document))

    def put(self, name: str, document: object) -> None:
        with store_errors(f"write {self.store}/{name}"):
            while not self.store.swap(name, self.store.get(name), _sealed(document)):
                pass

    def update(self, name: str, change: Callable[[Any], object], *, durable: bool = False) -> None:
        """Compare and swap, until ``change`` has been applied to the latest document."""
        store = self.durable if durable else self.store
        while True:
            with store_errors(f"read {store}/{name}"):
                old = store.get(name)
            new = _sealed(change(self._opened(name, old)))
            with store_errors(f"write {store}/{name}"):
                if new == old or store.swap(name, old, new):
                    return

    def sync(self, name: str) -> None:
        if self.durable is not self.store:
            with store_errors(f"write {self.durable}/{name}"):
                self.durable.swap(name, data := self.store.get(name), data)

    def names(self, prefix: str) -> list[str]:
        with store_errors(f"list {self.store}/{prefix}"):
            return sorted(self.store.names(prefix))

    def damaged(self, name: str, cause: str) -> CorruptRecord:
        where = f"{self.store}/{name}"
        return CorruptRecord(
            f"The workflow state in {where} is damaged: {cause}. Restore it, or else remove it "
            "and start a new run, which replays the recorded calls but runs its effects again.",
            path=where,
        )

    def _opened(self, name: str, data: bytes | None) -> Any:
        if data is None:
            return None
        body = data[_BODY:-2]
        if data[:_BODY] == _HEAD % (FORMAT, crc32(body)) and data.endswith(b"}\n"):
            return from_json(body)
        version = data[:20].removeprefix(b'{"format":').partition(b",")[0]
        if version.isdigit() and int(version) > FORMAT:
            raise StoreError(f"{self.store}/{name} was written by a newer trueup. Upgrade trueup.")
        raise self.damaged(name, "its content does not match its checksum")


def _with(keys: set[str], known: list[str] | None) -> list[str]:
    return sorted(keys.union(known or ()))


def sharded(folder: str, digest: str) -> str:
    return f"{folder}/{digest[:2]}/{digest}.json"


def is_secret(data: object) -> bool:
    """Whether JSON data holds a credential. Scrubbed, it would come back as a wrong value."""
    return credentials.holds_credential(to_json(data))


def _sealed(document: object) -> bytes:
    """Bytes are taken as the document's JSON."""
    body = document if isinstance(document, bytes) else to_json(document)
    if credentials.holds_credential(body):
        body = to_json(credentials.scrub_data(from_json(body)))
    return b"%b%b}\n" % (_HEAD % (FORMAT, crc32(body)), body)
