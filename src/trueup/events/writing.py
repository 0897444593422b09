"""Opens a log and puts new events into it. ``dispatch`` loads this, so it imports little."""

from __future__ import annotations

import os

from trueup import credentials
from trueup.events.envelope import (
    Event,
    checked_name,
    checked_type,
    encode,
    refuse,
    site,
    timestamp,
)
from trueup.events.file import FileLog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, TypeAlias

    from trueup.events.journal import Journal
    from trueup.events.protocol import Log

    Cause: TypeAlias = tuple[str | None, str | None, int]  # a new event's thread, parent and hops

NO_CAUSE: Cause = (None, None, 0)


def open_log(where: str | os.PathLike[str] | None = None) -> Log:
    """A file, or a daemon at ``unix:PATH`` or a URL. The default is TRUEUP_LOG or events.jsonl."""
    address = os.fspath(where or os.environ.get("TRUEUP_LOG") or "events.jsonl")
    if address.startswith(("unix:", "http://", "https://")):
        from trueup.events.remote import RemoteLog

        return RemoteLog(address)
    return FileLog(address)


def inherited_cause(thread: str | None, step: Cause | None = None) -> Cause:
    """Carry on from a step, by default the one that started this process.

    An event for another ``thread`` still counts the step's hops, so that every loop ends.
    """
    if step is None and (own := os.environ.get("TRUEUP_THREAD")):
        hops = os.environ.get("TRUEUP_HOPS", "")
        step = own, os.environ.get("TRUEUP_PARENT") or None, int(hops) if hops.isdecimal() else 1
    step = step or NO_CAUSE
    return step if thread in (None, step[0]) else (thread, None, step[2])


def cause_in(journal: Journal, parent: str, thread: str | None) -> Cause:
    journal.catch_up()
    if (event := journal.get(checked_name("parent", parent))) is None:
        refuse(f"There is no event {parent!r} in {journal.log.address} to be the parent.")
    if thread not in (None, event.thread):
        refuse(f"The parent {parent!r} is in the thread {event.thread!r}, not in {thread!r}.")
    return event.thread, event.id, event.hops + 1


def new_events(
    type: str, payloads: Iterable[Any], cause: Cause, source: str, id: str | None = None
) -> list[Event]:
    thread, parent, hops = cause
    checked_type(type)
    for what, name in ("id", id), ("thread", thread), ("parent", parent), ("source", source):
        if name is not None:
            checked_name(what, name)
    now, here = timestamp(), site()
    events = []
    for payload in payloads:
        own = id or os.urandom(16).hex()
        events.append(Event(own, type, now, thread or own, parent, hops, source, here, payload, {}))
    return events


def joined(events: Sequence[Event], lines: Sequence[bytes] | None = None) -> bytes:
    """The bytes to append, free of known credentials. ``lines`` are the events, if encoded."""
    lines = [*map(encode, events)] if lines is None else lines
    data = b"\n".join([*lines, b""])
    if not credentials.holds_credential(data):
        return data
    return b"\n".join([*map(_redacted, events, lines), b""])


def _redacted(event: Event, line: bytes) -> bytes:
    import json

    if not credentials.holds_credential(line):
        return line
    data = json.loads(line)
    event.payload = credentials.scrub_data(data["payload"])
    event.meta = {**credentials.scrub_data(data["meta"]), "redacted": True}
    if not credentials.holds_credential(line := encode(event)):
        return line
    if "consumer" not in event.meta:
        refuse("An event's id, type, thread or source holds a credential. Use another name.")
    # A refusal would block the consumer, which only repeats names that the log already has.
    if credentials.holds_credential(json.dumps(event.payload).encode()):  # as a number
        event.payload = credentials.REDACTED
    return encode(event)
