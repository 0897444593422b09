"""An event as a message, and what is reported when one cannot cross."""

from __future__ import annotations

import json
import re
from typing import Any

from trueup.events.envelope import (
    ARCHIVED,
    CONFLICT,
    HALTED,
    HOMED,
    JOINED,
    MAX_DEPTH,
    REDRIVEN,
    SKIPPED,
    STARTED,
    WANTED,
    WATCHED,
    Event,
    Imported,
    is_deep,
    own_event,
    timestamp,
)
from trueup.events.errors import BadEvent
from trueup.events.ids import derived
from trueup.events.lines import parse
from trueup.events.mesh.homes import Home
from trueup.events.spec import NAME
from trueup.events.writing import joined

BUCKETS = 32  # part of every subject, so it can never change
NO_BUCKET = "-"  # for what no consumer is given
REPORTS = "_mesh.reports"
_PRIVATE = frozenset({ARCHIVED, WATCHED, JOINED, WANTED, CONFLICT, SKIPPED})  # about one log
ANSWERED = "Trueup-Answered"  # the consumers whose outcomes follow
FROM_ARCHIVE = "Trueup-Archive"  # names the log, which must not take these lines back
_MAX_NAMES = 500
_QUOTED = 10_000  # bytes of a losing payload that its report keeps


def leaves(event: Event, site: str) -> bool:
    """Whether it belongs in this site's stream."""
    return event.type not in _PRIVATE and (not isinstance(event, Imported) or event.via == site)


def subject(site: str, id: str, thread: str | None) -> str:
    """Ids and threads are users' text, so only their digests go into it."""
    bucket = NO_BUCKET if thread is None else int(derived(thread), 16) % BUCKETS
    return f"ev.{site}.{bucket}.{derived(id)}"


def subject_of(site: str, event: Event) -> str:
    is_work = event.type[0] != "_" or event.type == REDRIVEN or event.is_outcome
    return subject(site, event.id, event.thread if is_work else None)


def body(event: Event) -> bytes:
    """Its line, free of known credentials. Raises ``BadEvent``."""
    return joined([event])[:-1]


def received(subject: str, data: bytes, answered: str = "") -> tuple[Event, bytes]:
    """A message's event, and its line for this log. Raises ``ValueError`` with the cause."""
    site = subject.split(".")[1]
    if (sent := parse(data)) is None:
        raise ValueError("it is empty")
    if sent.type in _PRIVATE:
        raise ValueError(f"a {sent.type} event never leaves its log")
    if subject != subject_of(site, sent):
        raise ValueError("its subject is not that of its id and thread")
    if sent.type == HOMED and Home.from_data(sent.payload).id != sent.id:
        raise ValueError("its id is not that of the home that it names")
    more = f',"via":"{site}","arrived":"{timestamp()}"'
    if names := re.findall(NAME, answered)[:_MAX_NAMES]:
        more += f',"answered":{json.dumps(names)}'
    try:
        line = body(sent)[:-1] + more.encode() + b"}"
    except BadEvent as error:
        raise ValueError(str(error)) from None
    event = parse(line)
    assert event is not None
    return event, line


def conflict(kept: Event, other: Event) -> Event | None:
    """The report on two events with one id, unless they say the same."""

    def gist(event: Event) -> tuple[Any, ...]:
        # Two starts or outcomes mean that a step ran twice, however alike they are.
        run = event.time if event.type == STARTED or event.is_outcome else None
        payload = None if "redacted" in kept.meta | other.meta else event.payload
        return event.type, event.thread, event.parent, payload, run, event.meta.get("dismissed")

    if gist(kept) == gist(other) or kept.type == other.type == HALTED:
        return None
    lost = {name: getattr(other, name) for name in ("site", "type", "time", "thread")}
    if len(json.dumps(other.payload)) <= _QUOTED and not is_deep(other.payload, MAX_DEPTH - 2):
        lost["payload"] = other.payload
    message = (
        f"The site {other.site} has a different event with the id {kept.id!r}. "
        "This log keeps the one that it had first."
    )
    if other.type == STARTED or other.is_outcome:
        message += f" The consumer {other.source} has run in both places; check its effects."
    payload = {"message": message, "id": kept.id, "other": lost}
    return own_event(derived(CONFLICT, kept.id, other.site), CONFLICT, REPORTS, payload, {})


def skipped(what: str, cause: object) -> Event:
    payload = {"message": f"Skipped {what}: {cause!s:.500}"}
    return own_event(derived(SKIPPED, what), SKIPPED, REPORTS, payload, {})
