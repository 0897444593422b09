"""What the journal says about one attempt at a node or item. All of it is JSON data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from trueup.flow.values import Packed
from trueup.usage import Line, Usage, merged

Status: TypeAlias = Literal[
    "running",  # if nothing follows it, the attempt was interrupted
    "done",
    "failed",
    "ambiguous",  # an effect's outcome is unknown
    "paused",  # at a checkpoint
    "retrying",
    "unknown",  # only in a forecast, which cannot see past this point
]


class CallNote(TypedDict):
    key: str | None
    model: str
    output: str
    cached: bool
    start: float
    seconds: float
    usage: list[Any]  # the fields of each usage.Line: saved if the call was cached, else spent
    attempts: NotRequired[int]  # replies, if they came in this run
    error: NotRequired[str]
    alias: NotRequired[list[str]]  # the model that was asked for, and what it stood for
    prompts: NotRequired[list[dict[str, Any]]]  # lineage


class Entry(TypedDict):
    """A ``target`` is ``node`` or ``node@item``. Its last entry holds."""

    target: str
    status: Status
    start: float
    attempt: NotRequired[int]  # absent where the entry is about a map or scan as a whole
    seconds: NotRequired[float]
    value: NotRequired[Packed]
    withheld: NotRequired[str]  # the digest of a value that was not stored
    expected: NotRequired[str]  # the digest that a result must have, since it was given before
    keys: NotRequired[list[str]]  # a map's or scan's items, in order
    calls: NotRequired[list[CallNote]]
    reads: NotRequired[dict[str, str | None]]  # digests; None for a file that was not there
    writes: NotRequired[dict[str, str]]
    effects: NotRequired[list[dict[str, str]]]  # name, receipt, and ran, reused or skipped
    attachments: NotRequired[dict[str, str]]  # the digest of each file that an agent left
    session: NotRequired[dict[str, Any]]  # that an item of an agent scan hands on
    cache: NotRequired[dict[str, Any]]  # key, parts and hit; or off, with the reason
    checkpoint: NotRequired[dict[str, Any]]  # name, label, digest, payload
    error: NotRequired[dict[str, str]]  # kind, message, where
    failures: NotRequired[int]  # so far, for the retry schedule
    due: NotRequired[float]
    receipt: NotRequired[str]  # of the effect that stopped it


def usage_of(calls: Iterable[CallNote]) -> Usage:
    spent: list[Line] = []
    saved: list[Line] = []
    for call in calls:
        (saved if call["cached"] else spent).extend(map(Line._make, call["usage"]))
    return Usage.of(merged(spent), merged(saved))


def node_of(target: str) -> str:
    return target.partition("@")[0]


def overall(statuses: Iterable[str]) -> Status:
    """The status of a whole, from those of its parts."""
    found = set(statuses)
    order: tuple[Status, ...] = ("ambiguous", "failed", "unknown", "paused", "retrying")
    return next((status for status in order if status in found), "done")
