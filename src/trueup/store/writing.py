"""Puts an exchange into its recording, beside those that are there."""

from __future__ import annotations

from trueup import credentials
from trueup.errors import CorruptRecord
from trueup.evidence import EvidencePolicy
from trueup.store import shelf
from trueup.store.key import Key
from trueup.store.protocol import Store
from trueup.store.recording import Exchange, Recording, decode, encode
from trueup.store.retention import retained


def exchanges_in(data: bytes | None, key: Key, where: str) -> list[Exchange]:
    try:
        exchanges = () if data is None else decode(data, key.digest, where).exchanges
    except CorruptRecord:
        return []
    # Storing one of these again would alter its answer.
    return [exchange for exchange in exchanges if not leaks(exchange)]


def merged(
    others: list[Exchange], new: Exchange, replaced: Exchange | None
) -> tuple[Exchange, ...]:
    """Old answers stay ahead of the new one, and a failure replaces only a failure."""
    answers = [other for other in others if other.failure is None]
    if new.failure is not None:
        return *answers, new
    failures = [other for other in others if other.failure is not None]
    if replaced is None:
        return *answers, new, *failures
    return *(new if other is replaced else other for other in answers), *failures


def write(
    store: Store,
    key: Key,
    exchanges: tuple[Exchange, ...],
    evidence: EvidencePolicy,
    old: bytes | None,
) -> bool:
    new = encode(retained(Recording(key.digest, key.request, exchanges), evidence))
    shelf.keep_attachments(store, key.attachments if evidence.request == "full" else [])
    return store.swap(shelf.name_of(key.digest), old, new)


def write_late(
    store: Store, key: Key, exchange: Exchange, evidence: EvidencePolicy, replaces: bool
) -> None:
    """After the call has returned, when its checks are no longer at hand. It bears repeating."""
    while True:
        old = shelf.read(store, key.digest)
        others = exchanges_in(old, key, shelf.locate(store, key.digest))
        answers = [other for other in others if other.failure is None]
        if any(other.accepted == exchange.accepted for other in answers):
            return
        replaced = answers[0] if replaces and answers else None
        if write(store, key, merged(others, exchange, replaced), evidence, old):
            return


def leaks(exchange: Exchange) -> bool:
    return exchange.accepted is not None and credentials.holds_credential(
        exchange.accepted.encode(errors="replace")
    )
