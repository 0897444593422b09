"""Moves finished threads into a compressed segment. Their ids stay, so nothing runs twice."""

from __future__ import annotations

import fcntl
import gzip
import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from trueup.events.envelope import ARCHIVED, WATCHED, Event, encode, own_event
from trueup.events.errors import LogError, LogReplaced
from trueup.events.file import FileLog, sync_folder
from trueup.events.ids import other_keys
from trueup.events.inbox import Inbox
from trueup.events.journal import Journal
from trueup.events.lines import parse
from trueup.events.locks import alone
from trueup.events.mesh.membership import MESH, membership
from trueup.events.protocol import Log
from trueup.events.spec import REGISTRY, Subscription
from trueup.events.status import outcomes, subscriptions

_IDS_PER_LINE = 4000


class Archived(NamedTuple):
    """``recent`` and ``unfinished`` count the threads that stay, and say why."""

    threads: int
    lines: int
    segment: str | None
    recent: int
    unfinished: int


def archive(
    log: FileLog,
    older_than: float,
    from_files: Iterable[Subscription] = (),
    ignored: Collection[str] = (),
    failed: bool = False,
    dry_run: bool = False,
) -> Archived:
    """A thread is finished if no consumer owes it an outcome. With ``failed``, failures go too."""
    with alone(log, "+archive", "An archive"), Journal(log) as journal:
        newest: dict[str, float] = {}
        for event in journal.events():
            if event.type not in (ARCHIVED, WATCHED) and event.thread not in (REGISTRY, MESH):
                newest[event.thread] = max(newest.get(event.thread, 0), event.seconds)
        is_meshed = membership(journal) is not None
        era, surveyed = journal.era, journal.mark.offset
        wanted = [s for s in subscriptions(journal, from_files) if s.name not in ignored]
        unfinished = {*_owed(journal, wanted)}
        for failure in () if failed else outcomes(journal)[1]:
            unfinished.update(_threads(journal, [failure.id, *failure.meta.get("members", ())]))
        unfinished &= newest.keys()
        cutoff = time.time() - older_than
        moving = {thread for thread, at in newest.items() if at <= cutoff} - unfinished
        kept = len(newest) - len(moving) - len(unfinished), len(unfinished)
        if dry_run or not moving:
            return Archived(len(moving), 0, None, *kept)
        try:
            descriptor, _ = log.lock()
            try:
                journal.catch_up()
                if journal.era != era:
                    raise LogReplaced(f"{log.address} was replaced meanwhile. Try again.")
                with open(log.address, "rb") as old:
                    old.seek(surveyed)
                    for event in filter(None, map(event_in, old)):  # these threads have moved on
                        moving -= {event.thread, *_threads(journal, event.meta.get("members", ()))}
                    old.seek(0)
                    lines, segment = _swap(log.address, old, moving, is_meshed)
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)
        except OSError as error:
            message = f"Cannot archive {log.address}: {error.strerror}. No event was lost."
            raise LogError(message) from error
    return Archived(len(moving), lines, str(segment), *kept)


def segments(log: Log) -> list[Path]:
    """The oldest first."""
    return sorted(Path(f"{log.address}.archive").glob("*.jsonl.gz"))


def _owed(journal: Journal, wanted: list[Subscription]) -> Iterator[str]:
    for subscription in wanted:
        inbox = Inbox(journal, subscription)
        for job in inbox.owed():
            yield job.thread
            yield from _threads(journal, job.group.members if job.group else ())
        yield from _threads(journal, inbox.unfinished)


def _threads(journal: Journal, ids: Iterable[str]) -> list[str]:
    return [event.thread for id in ids if (event := journal.get(id))]


def event_in(line: bytes) -> Event | None:
    try:
        return parse(line.removesuffix(b"\n"))
    except ValueError:
        return None  # a damaged line stays where it is


def _swap(path: str, old: IO[bytes], moving: set[str], all_ids: bool) -> tuple[int, Path]:
    """The segment is durable before the log is replaced, so a crash leaves at worst a copy."""
    name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}.jsonl.gz"
    segment = Path(f"{path}.archive", name)
    segment.parent.mkdir(0o700, exist_ok=True)
    drafts = segment.with_name(".segment.new"), segment.with_name(".log.new")
    status = os.fstat(old.fileno())
    try:
        with _create(drafts[0]) as packed, _create(drafts[1]) as new:
            with gzip.GzipFile("", "wb", 6, packed) as moved:
                count = _split(old, moving, moved, new, f"{segment.parent.name}/{name}", all_ids)
            os.fchmod(new.fileno(), stat.S_IMODE(status.st_mode))
            with suppress(PermissionError):
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            for file in packed, new:
                file.flush()
                os.fsync(file.fileno())
            os.replace(drafts[0], segment)
            sync_folder(str(segment))
            sync_folder(str(segment.parent))
            fcntl.flock(new, fcntl.LOCK_EX)  # no writer may report before the new name is durable
            os.replace(drafts[1], path)
            sync_folder(path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
    return count, segment


def _create(path: Path) -> IO[bytes]:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def _split(
    old: IO[bytes],
    moving: set[str],
    moved: gzip.GzipFile,
    new: IO[bytes],
    segment: str,
    all_ids: bool,
) -> int:
    """With ``all_ids``, bookkeeping leaves its ids too, or a mesh would bring it back."""
    ids: list[str] = []
    count = 0

    def leave_ids(least: int) -> None:
        while len(ids) >= least:
            own, payload = os.urandom(16).hex(), {"segment": segment, "ids": ids[:_IDS_PER_LINE]}
            new.write(encode(own_event(own, ARCHIVED, own, payload, {})) + b"\n")
            del ids[:_IDS_PER_LINE]

    for line in old:
        line = line.removesuffix(b"\n") + b"\n"
        event = event_in(line)
        if event is None or event.thread not in moving or event.type in (ARCHIVED, WATCHED):
            new.write(line)
            continue
        moved.write(line)
        count += 1
        ids += other_keys(event)
        if all_ids or event.type[0] != "_" or event.is_outcome:
            ids.append(event.id)
        leave_ids(_IDS_PER_LINE)
    leave_ids(1)
    return count
