"""A run's append-only history, and the lease that lets one process at a time add to it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from pydantic_core import to_json

from trueup import credentials
from trueup.calls.events import log
from trueup.errors import ConfigError, StoreError
from trueup.evidence import FULL, EvidencePolicy
from trueup.flow.entries import Entry
from trueup.flow.retention import retained
from trueup.flow.state import Folder, State, is_secret
from trueup.flow.values import digest
from trueup.store.receipts import Claim, Receipt, Receipts

# Each entry is written at once, until they come faster than this. Then they go in batches, and
# a kill can cost the last few a second run of their bodies, in which calls replay.
BURST = 64
WRITES_PER_SECOND = 20
POLL = 0.05
_LEASE = "lease"


class Journal:
    """``unfinished`` has, in full, the last entries that ``evidence`` may have cut down."""

    def __init__(self, state: State, run_id: str, evidence: EvidencePolicy = FULL) -> None:
        self.evidence = evidence
        self.unfinished: dict[str, Entry] = {}
        self.state, self.run_id = state, run_id
        self.folder = f"logs/{run_id}/"
        self.summary = f"{self.folder}summary.json"
        self._synced = f"{self.folder}synced.json"
        self.segments = 0
        self.unwritten: list[Entry] = []
        self._leases = Receipts(Folder(state.store, self.folder))
        self._credit, self._credited = float(BURST), time.monotonic()

    def __iter__(self) -> Iterator[Entry]:
        """Every entry, oldest first. Afterwards ``flush`` adds to the end."""
        known = (self.state.read(self.summary) or {}).get("segments", 0)
        known = max(known, self.state.read(self._synced) or 0)
        names = (name.removeprefix(self.folder) for name in self.state.names(f"{self.folder}0"))
        known = max([known, *(int(name[:8]) + 1 for name in names if name[:8].isdecimal())])
        for number in count():
            if (entries := self.state.read(self._segment(number))) is None:
                if number < known:
                    raise self.state.damaged(self._segment(number), "it is missing")
                self.segments = number
                return
            yield from entries

    def may_write(self) -> bool:
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._credited) * WRITES_PER_SECOND, BURST)
        self._credited = now
        return self._credit >= 1

    def flush(self) -> None:
        if not self.unwritten:
            return
        entries = self.unwritten
        if self.evidence != FULL:
            for entry in entries:
                self.unfinished.pop(entry["target"], None)
                if entry["status"] != "done":
                    self.unfinished[entry["target"]] = entry
            entries = [retained(entry, self.evidence) for entry in entries]
        body = to_json(entries)
        document = list(map(_withheld, entries)) if credentials.holds_credential(body) else body
        if not self.state.create(self._segment(self.segments), document):
            raise StoreError(f"Another process has taken over the run {self.run_id}.")
        self.segments += 1
        self.unwritten = []
        ended = sum(entry["status"] != "running" for entry in entries)
        self._credit = max(self._credit - max(ended, 1), 0)

    def sync(self, segments: int) -> None:
        """Bring the first segments to disk, so that what an effect rests on outlasts a power cut.

        Computed again, it could come out otherwise, and the effect pass for a new one.
        """

        def extended(synced: int | None) -> int:
            for number in range(synced or 0, segments):
                self.state.sync(self._segment(number))
            return max(synced or 0, segments)

        self.state.update(self._synced, extended, durable=True)

    def holder(self) -> Receipt | None:
        """The lease, if it was taken and not given back."""
        lease = self._leases.get(_LEASE)
        return lease if lease is not None and lease.state == "claimed" else None

    def is_whole(self) -> bool:
        """Once it has been read: whether each attempt that began last was seen to its end."""
        summary = None if self.holder() else self.state.read(self.summary)
        if summary is None or summary["status"] == "interrupted":
            return False
        return bool(summary["segments"] == self.segments)

    @contextmanager
    def lease(self) -> Iterator[bool]:
        """Hold the run, once no live process does. Gives whether it had to wait for one."""
        waited = False
        while not isinstance(claim := self._leases.claim(_LEASE, {}), Claim):
            if not claim.is_running:
                with suppress(ConfigError):  # another process got there first
                    self._leases.resolve(_LEASE, "retry", "its process died")
                continue
            if not waited:
                log.warning("Waiting for %s, which is running %s.", claim.owner, self.run_id)
            waited = True
            time.sleep(POLL)
        with claim:
            try:
                yield waited
            finally:
                with suppress(StoreError):  # a lease that nobody holds is taken over
                    claim.release()

    def _segment(self, number: int) -> str:
        return f"{self.folder}{number:08d}.json"


def _withheld(entry: Entry) -> Entry:
    if not is_secret(entry.get("value")):
        return entry
    entry = entry.copy()
    entry["withheld"] = digest(entry.pop("value"))
    return entry
