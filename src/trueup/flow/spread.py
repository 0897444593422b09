"""One node's progress: its tasks, which of them may start, and its result. It does no I/O."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from trueup.attempts import quote
from trueup.flow.entries import Entry, Status, overall
from trueup.flow.errors import GraphError
from trueup.flow.graph import Node
from trueup.flow.job import Job, Task
from trueup.flow.pace import Pace
from trueup.flow.values import Packed, unpack

MAX_KEY = 500

# The entry that still stands for a target, or else the task that tries it again.
Recall: TypeAlias = Callable[[Task], Entry | Task]


class Spread:
    """A plain node: one task."""

    def __init__(self, job: Job, recall: Recall) -> None:
        self.job, self.name, self.recall = job, job.node.name, recall
        self.queue: deque[Task] = deque()
        self.out = 0  # batches with the executor
        self.pace = Pace()
        self.taken = 0
        self.size = 1
        self.is_abandoned = self.is_sent = self.came_home = False
        self.statuses: set[Status] = set()
        self.value: Packed = None
        self.session: dict[str, Any] | None = None  # of an agent scan, so far

    def open(self, items: Packed) -> Entry | None:
        """Queue what can start. Returns the entry that announces the node, if it has one."""
        self.offer(Task(self.name))
        return None

    def offer(self, task: Task) -> None:
        found = self.recall(task)
        if isinstance(found, Task):
            self.queue.append(found)
        else:
            self.take(task, found)

    def take(self, task: Task, entry: Entry) -> None:
        self.statuses.add(entry["status"])
        self.taken += 1
        self.value = entry.get("value")

    def batch(self, workers: int) -> list[Task]:
        size = min(self.pace.send(len(self.queue) // workers), len(self.queue))
        return [self.queue.popleft() for _ in range(size)]

    def abandon(self) -> None:
        """Start nothing more. A resume takes up what is left."""
        self.is_abandoned = True
        self.statuses.add("failed")
        self.queue.clear()

    def close(self) -> Entry | None:
        """The entry about the node as a whole, if it has one."""
        return None

    @property
    def status(self) -> Status:
        return overall(self.statuses)


class Map(Spread):
    def open(self, items: Packed) -> Entry | None:
        self.keys = item_keys(self.job.node, items)
        prefix = f"{self.name}@"
        forced = {t.removeprefix(prefix) for t in self.job.sitting.force if t.startswith(prefix)}
        if forced and (unknown := forced.difference(self.keys)):
            raise GraphError(f"The {self.job.node} has no item {quote(min(unknown))} to force.")
        self.start, self.size = time.time(), len(items)
        self.begin(items)
        return Entry(target=self.name, status="running", start=self.start, keys=self.keys)

    def begin(self, items: list[Packed]) -> None:
        self.results: dict[str | None, Packed] = {}
        for key, item in zip(self.keys, items, strict=True):
            self.offer(Task(f"{self.name}@{key}", key, (item,)))

    def take(self, task: Task, entry: Entry) -> None:
        self.statuses.add(entry["status"])
        self.taken += 1
        self.results[task.key] = entry.get("value")

    def close(self) -> Entry:
        self.value = [self.results.get(key) for key in self.keys]
        return self.whole()

    def whole(self) -> Entry:
        seconds = round(time.time() - self.start, 6)
        return Entry(
            target=self.name, status=self.status, start=self.start, seconds=seconds, keys=self.keys
        )


class Scan(Map):
    def begin(self, items: list[Packed]) -> None:
        self.value = self.job.node.start
        self.rest = zip(self.keys, items, strict=True)
        self.advance()

    def advance(self) -> None:
        """Pass the items that are done already, and queue the first that is not."""
        for key, item in self.rest:
            task = Task(f"{self.name}@{key}", key, (item, self.value), session=self.session)
            if isinstance(found := self.recall(task), Task):
                return self.queue.append(found)
            Spread.take(self, task, found)
            self.session = found.get("session")
            if found["status"] != "done":
                break
        return None

    def take(self, task: Task, entry: Entry) -> None:
        Spread.take(self, task, entry)
        if entry["status"] == "done":
            self.advance()

    def close(self) -> Entry:
        entry = self.whole()
        if self.status == "done":
            entry["value"] = self.value
        return entry


SPREADS = {"node": Spread, "map": Map, "scan": Scan}


def item_keys(node: Node, items: Packed) -> list[str]:
    """Without ``key``, an item's key is its position."""
    if not isinstance(items, list):
        found = type(unpack(items)).__name__
        raise GraphError(f"The {node} goes over {node.over!r}, which gave a {found}, not a list.")
    if node.key is None:
        return list(map(str, range(len(items))))
    positions: dict[str, int] = {}
    for index, item in enumerate(items):
        key = _key(node, node.key, unpack(item), index)
        if positions.setdefault(key, index) != index:
            raise GraphError(
                f"The {node} has the duplicate key {quote(key)}, at the items {positions[key]} "
                f"and {index} of {node.over!r}. Give each item a key of its own."
            )
    return list(positions)


def _key(node: Node, rule: str | Callable[[Any], object], item: Any, index: int) -> str:
    try:
        if callable(rule):
            key = rule(item)
        else:
            key = item[rule] if isinstance(item, Mapping) else getattr(item, rule)
    except Exception as error:  # the user's function can raise anything
        cause = repr(error) if callable(rule) else f"it has no field {rule!r}"
        raise GraphError(f"The {node} finds no key for the item {index}: {cause}.") from error
    key = key.value if isinstance(key, Enum) else key
    if not isinstance(key, str | int | UUID) or not 0 < len(str(key)) <= MAX_KEY:
        raise GraphError(
            f"The {node} has the key {quote(key)} for the item {index}. "
            f"A key is a whole number, or text of 1 to {MAX_KEY} characters."
        )
    return str(key)
