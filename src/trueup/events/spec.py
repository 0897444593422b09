"""What a consumer wants and how it answers, whether it came from a file or from Python."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.events.envelope import SUBSCRIBED

if TYPE_CHECKING:
    from trueup.events.journal import Journal

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
REGISTRY = "_consumers"  # the thread in which consumers say what they subscribe to

_PART = r"(\d+(?:\.\d+)?)(ms|[smhdw])"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Join(NamedTuple):
    """Unless a number is ``needed``, it waits for one event of each of ``types``."""

    types: tuple[str, ...]
    needed: int | None = None
    timeout: float | None = None


class Subscription(NamedTuple):
    """All that decides which events a consumer owes an outcome."""

    name: str
    types: tuple[str, ...]
    filter: str | None = None
    own_replies: bool = False
    join: Join | None = None
    window: float | None = None

    @property
    def patterns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.types + (self.join.types if self.join else ())))

    def as_data(self) -> dict[str, Any]:
        join = self.join and dict(zip(("types", "count", "timeout"), self.join, strict=True))
        return {**self._asdict(), "join": join}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Subscription:
        given = data["join"]
        join = given and Join(tuple(given["types"]), given["count"], given["timeout"])
        if not re.fullmatch(NAME, data["name"]):
            raise ValueError(data["name"])
        types = tuple(data["types"])
        return cls(data["name"], types, data["filter"], data["own_replies"], join, data["window"])


class Limits(NamedTuple):
    """Each applies to a thread, and counts the work of all its consumers."""

    hops: int = 32
    runs: int = 1000
    usd: float | None = None


class Spec(NamedTuple):
    """If ``repeatable``, a step that was cut short or failed in passing may run again."""

    subscription: Subscription
    done: str | None = None
    failed: str | None = None
    repeatable: bool = False
    retries: int = 2
    concurrency: int = 1
    partition: str | None = None
    limits: Limits = Limits()
    resumes: bool = False  # a step can carry on from the thread's last

    @property
    def name(self) -> str:
        return self.subscription.name


def failed_name(done: str) -> str:
    """``invoice.extracted`` gives ``invoice.extract.failed``."""
    stem = re.sub(r"\.done$|(?<=\w)ed$", "", re.sub(r"(?<=\w)ied$", "y", done))
    return f"{stem}.failed"


def seconds(length: str | float | timedelta) -> float:
    """From 90, "30s", "1h30m" or "7d". Raises ``ValueError``."""
    if isinstance(length, timedelta):
        total = length.total_seconds()
    elif re.fullmatch(r"\d+(\.\d+)?", text := str(length).replace(" ", "").lower()):
        total = float(text)
    elif re.fullmatch(f"(?:{_PART})+", text):
        total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    else:
        total = -1
    if not 0 <= total <= 520 * _UNITS["w"]:
        raise ValueError(f"{length!r} is not a length of time up to 10 years, such as 30s or 7d")
    return total


def registered(journal: Journal) -> dict[str, tuple[Subscription, str | None]]:
    """The latest subscription and done type of each consumer that has run on the log."""
    journal.catch_up()
    found = {}
    for event in journal.thread(REGISTRY):
        try:
            if event.type == SUBSCRIBED:
                subscription = Subscription.from_data(event.payload)
                found[subscription.name] = subscription, event.payload["done"]
        except (LookupError, TypeError, ValueError):
            continue  # not written by trueup
    return found
