"""Receipts: claim a key, act, record the outcome. A claim with no outcome waits for a decision."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from trueup import credentials
from trueup.errors import ConfigError, CorruptRecord, StoreError
from trueup.settings import state_folder
from trueup.store.files import FileStore
from trueup.store.protocol import Store
from trueup.store.recording import now
from trueup.store.shelf import store_errors

FORMAT = 1
FOLDER = "receipts/"

# open: free to claim. claimed: begun, with no outcome. done and failed: it has an outcome.
State: TypeAlias = Literal["open", "claimed", "done", "failed"]
Action: TypeAlias = Literal["retry", "done", "fail"]
_RESOLVED: dict[str, State] = {"retry": "open", "done": "done", "fail": "failed"}

_acting: set[str] = set()  # the claims that this process is working on


class Receipt(NamedTuple):
    """``history`` only grows. Each entry has a ``state`` and a ``time``, and the last one holds."""

    key: str
    about: Mapping[str, Any]
    history: tuple[Mapping[str, Any], ...]

    @property
    def state(self) -> State:
        state: State = self.history[-1]["state"]
        return state

    @property
    def outcome(self) -> Any:
        """JSON data. It is ``None`` if ``withheld``."""
        return self.history[-1].get("outcome")

    @property
    def withheld(self) -> bool:
        """The outcome held a credential, so it was not stored."""
        return bool(self.history[-1].get("withheld"))

    @property
    def reason(self) -> str | None:
        """Set if a person decided the state."""
        return self.history[-1].get("reason")

    @property
    def is_running(self) -> bool:
        """Whether the claim's owner is known to be still at work, on this machine."""
        owner = self.history[-1].get("owner")
        if owner is None or owner["host"] != socket.gethostname():
            return False
        if owner["pid"] == os.getpid():
            return owner["claim"] in _acting
        return bool(_started(owner["pid"]) == owner["started"])


class Receipts:
    """Every write is a compare-and-swap, so two processes never own one claim."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @classmethod
    def local(cls, root: Path | None = None) -> Receipts:
        """The receipts in the project's ``.trueup/``, synced to disk."""
        return cls(FileStore(state_folder(root), durable=True, private=True))

    def get(self, key: str) -> Receipt | None:
        return self._read(_name(key))[1]

    def __iter__(self) -> Iterator[Receipt]:
        found = (self._read(name)[1] for name in self.store.names(FOLDER))
        return (receipt for receipt in found if receipt is not None)

    def claim(
        self, key: str, about: Mapping[str, Any], *, after_failure: bool = False
    ) -> Claim | Receipt:
        """A ``Claim`` if the caller may act now, or else the receipt that stands in the way."""
        token, pid = os.urandom(8).hex(), os.getpid()
        owner = {"host": socket.gethostname(), "pid": pid, "started": _started(pid), "claim": token}
        free = ("open", "failed") if after_failure else ("open",)
        while True:
            data, receipt = self._read(_name(key))
            if receipt is not None and receipt.state not in free:
                return receipt
            base = Receipt(key, about, receipt.history if receipt else ())
            _acting.add(token)
            if self._append(data, base, "claimed", owner=owner):
                return Claim(self, key, token)
            _acting.discard(token)

    def resolve(self, key: str, action: Action, reason: str, outcome: Any = None) -> Receipt:
        """Settle a claim that has no outcome. ``retry`` also reopens a failed one."""
        if action not in _RESOLVED:
            raise ConfigError(f"action is {action!r}. Use one of: {', '.join(_RESOLVED)}.")
        while True:
            data, receipt = self._read(_name(key))
            if receipt is None:
                raise ConfigError(f"There is no receipt {key!r} in {self.store}.")
            if receipt.is_running:
                pid = receipt.history[-1]["owner"]["pid"]
                raise ConfigError(f"{key!r} is still running, in process {pid}. Let it end first.")
            if receipt.state != "claimed" and (receipt.state, action) != ("failed", "retry"):
                raise ConfigError(f"{key!r} needs no decision: it is {receipt.state}.")
            facts = {"reason": reason, "outcome": outcome}
            if settled := self._append(data, receipt, _RESOLVED[action], **facts):
                return settled

    def _end(self, key: str, token: str, state: State, outcome: Any) -> None:
        while True:
            data, receipt = self._read(_name(key))
            if receipt is None or receipt.history[-1].get("owner", {}).get("claim") != token:
                raise StoreError(f"The receipt {key!r} was removed or resolved while it ran.")
            if self._append(data, receipt, state, outcome=outcome):
                return

    def _append(
        self, data: bytes | None, receipt: Receipt, state: State, **facts: Any
    ) -> Receipt | None:
        # An altered outcome would come back as a wrong value, so it is kept whole or not at all.
        if credentials.holds_credential(json.dumps(facts.get("outcome")).encode()):
            facts |= {"outcome": None, "withheld": True}
        given = {name: value for name, value in facts.items() if value is not None}
        new = receipt._replace(history=(*receipt.history, {"state": state, "time": now(), **given}))
        document = credentials.scrub_data({"format": FORMAT, **new._asdict()})
        name = _name(receipt.key)
        with store_errors(f"write the receipt {self.store}/{name}"):
            written = self.store.swap(name, data, json.dumps(document).encode() + b"\n")
        return new if written else None

    def _read(self, name: str) -> tuple[bytes | None, Receipt | None]:
        where = f"{self.store}/{name}"
        with store_errors(f"read the receipt {where}"):
            data = self.store.get(name)
        if data is None:
            return None, None
        try:
            document = json.loads(data)
            if document["format"] > FORMAT:
                raise StoreError(f"{where} was written by a newer trueup. Upgrade trueup.")
            receipt = Receipt(document["key"], document["about"], tuple(document["history"]))
            if receipt.state not in ("open", "claimed", "done", "failed"):
                raise ValueError(receipt.state)
        except (ValueError, LookupError, TypeError) as error:
            raise CorruptRecord(
                f"The receipt {where} is damaged, so it is not known whether its work was done. "
                "Restore it, or remove it to let the work run again.",
                path=where,
            ) from error
        return data, receipt


class Claim:
    """The right to act once. Leaving its ``with`` block with no outcome leaves that unknown."""

    def __init__(self, receipts: Receipts, key: str, token: str) -> None:
        self._receipts, self.key, self._token = receipts, key, token

    def done(self, outcome: Any = None) -> None:
        self._receipts._end(self.key, self._token, "done", outcome)

    def failed(self, outcome: Any = None) -> None:
        self._receipts._end(self.key, self._token, "failed", outcome)

    def release(self) -> None:
        """Nothing was done, for certain, so the key may be claimed again."""
        self._receipts._end(self.key, self._token, "open", None)

    def __enter__(self) -> Claim:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            # Other processes would take a claim for running as long as this one lives.
            with suppress(StoreError):  # which also says that the claim has its outcome
                self._receipts._end(self.key, self._token, "claimed", None)
        finally:
            _acting.discard(self._token)


def _name(key: str) -> str:
    digest = sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{FOLDER}{digest[:2]}/{digest}.json"


def _started(pid: int) -> int | None:
    """When a live process began, in seconds after boot. A reused id has another start."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
