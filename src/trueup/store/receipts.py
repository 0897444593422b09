"""Receipts: claim a key, act, record the outcome. A claim with no outcome waits for a decision."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from trueup import credentials
from trueup.errors import ConfigError, CorruptRecord, StoreError
from trueup.settings import state_folder
from trueup.store.address import database_of
from trueup.store.claims import Claim as Claim, acting
from trueup.store.files import FileStore
from trueup.store.processes import started
from trueup.store.protocol import Store
from trueup.store.recording import now
from trueup.store.shelf import store_errors

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

FORMAT = 1
FOLDER = "receipts/"
ONCE = "once:"

# open: free to claim. claimed: begun, with no outcome. done and failed: it has an outcome.
State: TypeAlias = Literal["open", "claimed", "done", "failed"]
Action: TypeAlias = Literal["retry", "done", "fail"]
_RESOLVED: dict[str, State] = {"retry": "open", "done": "done", "fail": "failed"}


class Receipt(NamedTuple):
    """``history`` only grows. Each entry has a ``state`` and a ``time``, and the last one holds."""

    key: str
    about: Mapping[str, Any]
    history: tuple[Mapping[str, Any], ...]
    database: Database | None = None  # of a shared store, which knows who is alive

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
        """Whether the owner is known to be still at work. Only a shared store sees other hosts."""
        owner = self.history[-1].get("owner")
        if owner is not None and "process" in owner and self.database is not None:
            presence = self.database.presence
            if owner["process"] == presence.id:
                return owner["claim"] in acting
            return presence.is_alive(owner["process"])
        if owner is None or owner["host"] != socket.gethostname():
            return False
        if owner["pid"] == os.getpid():
            return owner["claim"] in acting
        return bool(started(owner["pid"]) == owner["started"])

    @property
    def owner(self) -> str:
        """The process that holds the claim, for a message."""
        owner = self.history[-1]["owner"]
        return f"process {owner['pid']}" + (f" on {owner['host']}" if "process" in owner else "")


class Receipts:
    """Every write is a compare-and-swap, so two processes never own one claim.

    ``earlier`` are the receipts from before a move to this store. Their ``once=`` keys still hold.
    """

    def __init__(self, store: Store, earlier: Receipts | None = None) -> None:
        self.store, self.earlier = store, earlier
        self.database = database_of(store)

    def __reduce__(self) -> tuple[Any, ...]:
        return Receipts, (self.store,)  # the earlier ones lie on this machine

    @classmethod
    def on(cls, store: Store, root: Path | None = None) -> Receipts:
        """A shared store's receipts follow on from the project's local ones."""
        return cls(store, None if database_of(store) is None else cls.local(root))

    @classmethod
    def local(cls, root: Path | None = None) -> Receipts:
        """The receipts in the project's ``.trueup/``, synced to disk."""
        return cls(FileStore(state_folder(root), durable=True, private=True))

    def get(self, key: str) -> Receipt | None:
        return self._latest(key)[1]

    def adopt(self, receipt: Receipt) -> None:
        """Take over a receipt of another store, unless the key has been acted on here."""
        while True:
            data, own = self._read(_name(receipt.key))
            known = own.history if own else ()
            news = tuple(entry for entry in receipt.history if entry not in known)
            is_behind = known == receipt.history[: len(known)] or known[-1]["state"] == "open"
            if not (news and is_behind):
                return
            if self._write(data, receipt._replace(history=known + news)):
                return

    def adopt_earlier(self) -> list[str]:
        """Bring over what other machines must know. Returns the keys whose outcome is unknown."""
        if self.earlier is None or not (local := list(self.earlier)):
            return []
        with store_errors(f"list {self.store}/{FOLDER}"):
            wanted = {_name(receipt.key) for receipt in local}
            present = wanted.intersection(self.store.names(FOLDER))
        unknown = [receipt for receipt in local if receipt.state == "claimed"]
        once = [r for r in local if r.key.startswith(ONCE) and _name(r.key) not in present]
        for receipt in (*once, *unknown):
            self.adopt(receipt)
        return [receipt.key for receipt in unknown]

    def __iter__(self) -> Iterator[Receipt]:
        found = (self._read(name)[1] for name in self.store.names(FOLDER))
        return (receipt for receipt in found if receipt is not None)

    def claim(
        self, key: str, about: Mapping[str, Any], *, after_failure: bool = False
    ) -> Claim | Receipt:
        """A ``Claim`` if the caller may act now, or else the receipt that stands in the way."""
        token, pid = os.urandom(8).hex(), os.getpid()
        owner = {"host": socket.gethostname(), "pid": pid, "started": started(pid), "claim": token}
        if self.database is not None:
            owner["process"] = self.database.presence.id
        free = ("open", "failed") if after_failure else ("open",)
        while True:
            data, receipt = self._latest(key)
            if receipt is not None and receipt.state not in free:
                return receipt
            base = Receipt(key, about, receipt.history if receipt else ())
            claim = Claim(self, key, token)
            try:
                if self._append(data, base, "claimed", owner=owner):
                    return claim
            except BaseException:  # it may have been written, and nobody would act on it
                claim.release_soon()
                raise
            claim.let_go()

    def resolve(self, key: str, action: Action, reason: str, outcome: Any = None) -> Receipt:
        """Settle a claim that has no outcome. ``retry`` also reopens a failed one."""
        if action not in _RESOLVED:
            raise ConfigError(f"action is {action!r}. Use one of: {', '.join(_RESOLVED)}.")
        while True:
            data, receipt = self._latest(key)
            if receipt is None:
                raise ConfigError(f"There is no receipt {key!r} in {self.store}.")
            if receipt.is_running:
                raise ConfigError(
                    f"{key!r} is still running, in {receipt.owner}. Let it end first."
                )
            if receipt.state != "claimed" and (receipt.state, action) != ("failed", "retry"):
                raise ConfigError(f"{key!r} needs no decision: it is {receipt.state}.")
            facts = {"reason": reason, "outcome": outcome}
            if settled := self._append(data, receipt, _RESOLVED[action], **facts):
                return settled

    def end(self, key: str, token: str, state: State, outcome: Any) -> bool:
        """For a ``Claim``. ``False`` if the claim is no longer this token's."""
        while True:
            data, receipt = self._read(_name(key))
            if receipt is None or receipt.history[-1].get("owner", {}).get("claim") != token:
                return False
            if self._append(data, receipt, state, outcome=outcome):
                return True

    def _append(
        self, data: bytes | None, receipt: Receipt, state: State, **facts: Any
    ) -> Receipt | None:
        # An altered outcome would come back as a wrong value, so it is kept whole or not at all.
        if credentials.holds_credential(json.dumps(facts.get("outcome")).encode()):
            facts |= {"outcome": None, "withheld": True}
        given = {name: value for name, value in facts.items() if value is not None}
        new = receipt._replace(history=(*receipt.history, {"state": state, "time": now(), **given}))
        return new if self._write(data, new) else None

    def _write(self, data: bytes | None, receipt: Receipt) -> bool:
        fields = {"key": receipt.key, "about": receipt.about, "history": receipt.history}
        document, name = credentials.scrub_data({"format": FORMAT, **fields}), _name(receipt.key)
        with store_errors(f"write the receipt {self.store}/{name}"):
            return self.store.swap(name, data, json.dumps(document).encode() + b"\n")

    def _latest(self, key: str) -> tuple[bytes | None, Receipt | None]:
        if self.earlier and key.startswith(ONCE) and (local := self.earlier.get(key)):
            self.adopt(local._replace(key=key))
        return self._read(_name(key))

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
            history = tuple(document["history"])
            receipt = Receipt(document["key"], document["about"], history, self.database)
            if receipt.state not in ("open", "claimed", "done", "failed"):
                raise ValueError(receipt.state)
        except (ValueError, LookupError, TypeError) as error:
            raise CorruptRecord(
                f"The receipt {where} is damaged, so it is not known whether its work was done. "
                "Restore it, or remove it to let the work run again.",
                path=where,
            ) from error
        return data, receipt


def _name(key: str) -> str:
    digest = sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{FOLDER}{digest[:2]}/{digest}.json"
