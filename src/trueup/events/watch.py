"""Turns a polled command's output into events. What it has seen is in the log, and nowhere else."""

from __future__ import annotations

import json
import os
import stat
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.agents.control import Cancel
from trueup.errors import TrueupError
from trueup.events.envelope import (
    WATCHED,
    Event,
    checked_name,
    checked_type,
    encode,
    own_event,
    read_input,
)
from trueup.events.errors import BadEvent, StepFailed
from trueup.events.ids import derived
from trueup.events.journal import Journal, logger
from trueup.events.locks import alone
from trueup.events.mesh.membership import membership
from trueup.events.processes import run_program
from trueup.events.writing import NO_CAUSE, new_events

if TYPE_CHECKING:
    from trueup.events.protocol import Log

SPLITS = ("auto", "whole", "paths", "lines", "json")
FAILED = "watch.failed"
STABLE = 1.0  # seconds for which a file must not have changed
_PER_LINE = 20_000
_WHOLE_UP_TO = 200  # a smaller state is written whole, so that a restart reads only that


class Watch(NamedTuple):
    """``name`` identifies what has been seen. ``ok`` are the exit statuses that are no failure."""

    command: str
    type: str
    name: str | None = None
    split: str = "auto"
    ok: Collection[int] = (0,)
    timeout: float = 600.0

    @property
    def identity(self) -> str:
        return self.name or f"{self.type}: {self.command}"

    @property
    def label(self) -> str:
        """For the log, so never the command: a shell may have put a token into that."""
        return self.name or self.type


def watch(
    log: Log,
    what: Watch,
    interval: float | None,
    stop: threading.Event,
    cancel: Cancel,
    on_event: Callable[[Event], object],
) -> bool:
    """Poll until ``stop``, or once if there is no interval. False if the last poll failed."""
    checked_type(what.type)
    checked_name("name", what.label)
    thread = f"_watch.{derived(what.identity)}"
    with alone(log, f"+{thread}", "This watch"), Journal(log) as journal:
        log.append(b"", sync=False)
        state = _State(journal, thread)
        while True:
            began = time.monotonic()
            events, is_sound = _poll(what, state, cancel)
            for event in journal.append_new(events) if events else ():
                if event.type != WATCHED:
                    on_event(event)
            journal.store()
            if interval is None or stop.wait(max(began + interval - time.monotonic(), 0)):
                return is_sound


class _State:
    """The digests of the previous poll's items, and its failure if it had one."""

    def __init__(self, journal: Journal, thread: str) -> None:
        self.journal, self.thread = journal, thread
        self.version, self.failure = thread, None
        self.seen: set[str] = set()
        self._member = membership(journal) or ()
        for event in journal.thread(thread, until=lambda event: event.meta.get("whole")):
            with suppress(LookupError, TypeError):
                self.seen.update(event.payload["add"])
                self.seen.difference_update(event.payload["drop"])
                self.version, self.failure = event.id, event.payload["failure"]

    def next_id(self, key: str) -> str:
        """In a mesh, the same output on another host is another event."""
        return derived(self.version, key, *self._member)

    def change(self, seen: set[str], failure: str | None) -> list[Event]:
        """The events that record a new state."""
        if (seen, failure) == (self.seen, self.failure):
            return []
        is_whole = len(seen) <= _WHOLE_UP_TO
        add, drop = sorted(seen if is_whole else seen - self.seen), sorted(self.seen - seen)
        drop, events = [] if is_whole else drop, []
        for start in range(0, max(len(add), len(drop), 1), _PER_LINE):
            part = slice(start, start + _PER_LINE)
            payload = {"add": add[part], "drop": drop[part], "failure": failure}
            self.version = derived(self.version, payload)
            events.append(
                own_event(self.version, WATCHED, self.thread, payload, {"whole": is_whole})
            )
        self.seen, self.failure = seen, failure
        return events


def _poll(what: Watch, state: _State, cancel: Cancel) -> tuple[list[Event], bool]:
    """The state comes last, and ids follow from the old one, so a torn write repeats nothing."""

    def event(type: str, id: str, payload: Any) -> Event:
        return new_events(type, [payload], NO_CAUSE, "watch", id)[0]

    failure: TrueupError | None = None
    events, seen = [], state.seen
    try:
        split, items = _split(_output(what, cancel), what.split)
        if split == "paths":
            seen, fresh = set(), _new_files(state, items)
        else:
            keyed = {derived(json.dumps(item, sort_keys=True))[:20]: item for item in items}
            fresh = {state.next_id(k): item for k, item in keyed.items() if k not in seen}
            seen = set(keyed)
        for id, item in fresh.items():
            try:
                encode(new := event(what.type, id, item))
                events.append(new)
            except BadEvent as error:  # the other items still go in
                failure = BadEvent(f"{item['path']!a}: {error}") if split == "paths" else error
    except TrueupError as error:
        if cancel.cancelled:
            return [], True
        failure = error
    # One event for a run of failures of one sort, not one for every poll.
    sort = None if failure is None else str(failure).partition(" It said")[0][:30]
    if failure is not None:
        logger.warning("The watched command failed: %s", failure)
        if sort != state.failure:
            payload = {
                "error": {"kind": failure.kind, "message": str(failure)},
                "watch": what.label,
            }
            events.append(event(FAILED, state.next_id(FAILED), payload))
    return events + state.change(seen, sort), failure is None


def _output(what: Watch, cancel: Cancel) -> bytes:
    command = ["/bin/sh", "-c", what.command]
    status, output, errors = run_program(command, timeout=what.timeout, cancel=cancel)
    if status is None:
        raise StepFailed(f"It was killed after {what.timeout:g} s.{errors}", kind="timeout")
    if status not in what.ok:
        raise StepFailed(f"It exited with status {status}.{errors}", kind="command")
    return output


def _lines(text: str) -> list[str]:
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _split(output: bytes, split: str) -> tuple[str, list[Any]]:
    if not (lines := _lines(text := output.decode("utf-8-sig", "replace"))):
        return split, []
    if split == "json" or (split == "auto" and text.lstrip()[0] in "[{"):
        try:
            return "json", _json_items(text.encode(), lines)
        except BadEvent:
            if split == "json":
                raise
    # A name that is not UTF-8 is still a file's. It fails alone, and the others go in.
    paths = _lines(output.decode("utf-8-sig", "surrogateescape"))
    if split == "paths" or (split == "auto" and all(map(os.path.isfile, paths))):
        return "paths", paths
    return split, [{"text": each} for each in (lines if split == "lines" else [text])]


def _json_items(data: bytes, lines: list[str]) -> list[Any]:
    """A list's items, or one value, or a value on each line."""
    try:
        (value,) = read_input(data, "its output")
    except BadEvent:
        if len(lines) == 1:
            raise
        return read_input(data, "its output", lines=True)
    return value if isinstance(value, list) else [value]


def _new_files(state: _State, paths: list[str]) -> dict[str, dict[str, str]]:
    """A file's id follows from its path, size and time, so the log knows which are new."""

    def look(path: str) -> tuple[str, float] | None:
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                id = derived(state.thread, path, status.st_size, status.st_mtime_ns)
                return id, status.st_ctime
        return None

    found = {path: look(path) for path in paths}
    if absent := [path for path, seen in found.items() if seen is None]:
        logger.warning("%d of the output's lines name no file, such as %r", len(absent), absent[0])
    state.journal.catch_up()
    known = state.journal.places([seen[0] for seen in found.values() if seen])
    new = {path: seen for path, seen in found.items() if seen and seen[0] not in known}
    if new:
        youngest = max(changed for _, changed in new.values())
        time.sleep(min(max(youngest + STABLE - time.time(), 0), STABLE))
    return {seen[0]: {"path": path} for path, seen in new.items() if look(path) == seen}
