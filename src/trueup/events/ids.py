"""Ids that follow from what they answer, so that the log alone says what has been done."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256

from trueup.events.envelope import ARCHIVED, STARTED, Event


def derived(*parts: object) -> str:
    return sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:32]


def reply_id(consumer: str, parent: str, replay: int = 0) -> str:
    return sha256(f"{consumer}\0{parent}\0{replay}".encode()).hexdigest()[:32]


def member_key(consumer: str, member: str) -> str:
    return derived("member", consumer, member)


def window_key(consumer: str, start: str) -> str:
    return derived("window", consumer, start)


def redrive_id(failed: str) -> str:
    return derived("redrive", failed)


def other_keys(event: Event) -> Iterable[str]:
    """What else an event settles: the ids that were archived, or a group's members and window."""
    if event.type == ARCHIVED:
        ids = event.payload.get("ids") if isinstance(event.payload, dict) else None
        sound = isinstance(ids, list)
        return [id for id in ids or () if isinstance(id, str) and id.isprintable()] if sound else ()
    meta = event.meta
    if event.type != STARTED or "members" not in meta:
        return ()
    consumer = meta.get("consumer", "")
    keys = [member_key(consumer, member) for member in meta["members"]]
    if "window" in meta:
        keys.append(window_key(consumer, meta["window"]["start"]))
    return keys
