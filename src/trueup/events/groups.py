"""Fan-in: joins wait within a thread, and windows gather across threads."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trueup.events.envelope import Event, Imported
from trueup.events.filters import Patterns
from trueup.events.spec import Join

MAX_MEMBERS = 10_000  # their ids must fit in one line of the log
SETTLE = 5.0  # seconds for the rest of a backlog from another site to follow into its window
_DAY = 86400
_MONDAY = 4 * _DAY  # the epoch was a Thursday


class Group(NamedTuple):
    """The input of one run. ``window`` has its ``start`` and ``end``."""

    members: list[str]
    window: dict[str, str] | None = None

    def as_meta(self) -> dict[str, object]:
        return {"members": self.members, **({"window": self.window} if self.window else {})}

    @classmethod
    def recorded_in(cls, event: Event) -> Group | None:
        members = event.meta.get("members")
        return cls(members, event.meta.get("window")) if members else None


def branch_type(event: Event) -> str:
    """An event's type or, for a failed reply, the type that it would have had."""
    done: str | None = event.meta.get("done")
    return done if done and event.error else event.type


def _branch(event: Event) -> object:
    """The reply to a redriven event takes the place of the failed one."""
    return (event.meta["consumer"], event.parent or event.id) if event.is_outcome else event.id


def current(members: Iterable[Event]) -> list[Event]:
    return list({_branch(event): event for event in members}.values())


@dataclass(slots=True)
class _Waiting:
    since: float
    members: list[str] = field(default_factory=list)
    types: dict[object, str] = field(default_factory=dict)


class Joins:
    def __init__(self, join: Join) -> None:
        self._join = join
        self._each = {pattern: Patterns([pattern]).match for pattern in join.types}
        self._open: dict[str, _Waiting] = {}

    def add(self, event: Event) -> list[Group]:
        # Time spent cut off is not time spent waiting for the other branches.
        since = event.arrived if isinstance(event, Imported) else event.seconds
        waiting = self._open.setdefault(event.thread, _Waiting(since))
        waiting.members.append(event.id)
        waiting.types[_branch(event)] = branch_type(event)
        if len(waiting.members) < MAX_MEMBERS and self.missing(list(waiting.types.values())):
            return []
        return [Group(self._open.pop(event.thread).members)]

    def close(self, now: float) -> list[Group]:
        timeout = self._join.timeout or float("inf")
        late = [thread for thread, each in self._open.items() if now >= each.since + timeout]
        return [Group(self._open.pop(thread).members) for thread in late]

    def missing(self, types: Sequence[str]) -> str | None:
        """What a join still lacks, in words."""
        absent = [pattern for pattern, match in self._each.items() if not any(map(match, types))]
        if (needed := self._join.needed) is None:
            return ", ".join(absent) or None
        arrived = sum(any(match(name) for match in self._each.values()) for name in types)
        if arrived >= needed:
            return None
        return f"{needed - arrived} of {needed} events of {', '.join(absent or self._each)}"


class Windows:
    """``has_run`` tells from the log whether the window with a given start has been closed."""

    def __init__(self, length: float, has_run: Callable[[str], bool]) -> None:
        self._length = int(length)
        self._origin = 0 if self._length % (7 * _DAY) else _MONDAY
        self._has_run = has_run
        self._open: dict[int, list[str]] = {}
        self._closed: set[int] = set()
        self._not_before: dict[int, float] = {}

    def add(self, event: Event) -> list[Group]:
        moment = int(event.seconds)
        start = moment - (moment - self._origin) % self._length
        while self._is_closed(start):
            start += self._length
        self._open.setdefault(start, []).append(event.id)
        if isinstance(event, Imported):
            self._not_before[start] = event.arrived + SETTLE
        return []

    def _is_closed(self, start: int) -> bool:
        if start in self._open:
            return len(self._open[start]) >= MAX_MEMBERS
        return start in self._closed or self._has_run(self._label(start))

    def close(self, now: float) -> list[Group]:
        self._not_before = {at: time for at, time in self._not_before.items() if time > now}
        first_held = min(self._not_before, default=math.inf)  # windows run in order
        over = sorted(at for at in self._open if now >= at + self._length and at < first_held)
        self._closed.update(over)
        return [
            Group(
                self._open.pop(at),
                {"start": self._label(at), "end": self._label(at + self._length)},
            )
            for at in over
        ]

    def _label(self, moment: int) -> str:
        form = "%Y-%m-%dT%H:%M:%SZ" if self._length % _DAY else "%Y-%m-%d"
        return time.strftime(form, time.gmtime(moment))
