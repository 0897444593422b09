"""``gc``: removes old runs, and what only they used. It touches nothing outside the state."""

from __future__ import annotations

import calendar
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from trueup.calls.options import count
from trueup.errors import CorruptRecord
from trueup.flow.run import manifest_name, runs_of
from trueup.flow.state import State, sharded
from trueup.store import shelf
from trueup.store.address import database_of
from trueup.store.files import FileStore
from trueup.store.recording import TIME

KEEP = 10


class Swept(NamedTuple):
    """What ``gc`` removes: the ids of runs, and counts of the rest."""

    runs: list[str]
    results: int
    recordings: int
    size: int  # in bytes


def sweep(state: State, keep: int = KEEP, dry: bool = False, flow: str | None = None) -> Swept:
    """Keep each workflow's newest ``keep`` runs, and every run that is not over.

    With ``flow``, the runs of other workflows are all kept.
    """
    count("keep", keep)
    began = time.time()
    undecided = {r.about.get("run") for r in state.receipts if r.state == "claimed"}
    places: Counter[str] = Counter()
    old, used, since = [], set(), began
    # Listed before the runs are, so that none of these belongs to a run that is not seen.
    database = database_of(state.store)  # whose recordings serve any program, so they all stay
    files = set() if database else {name for name, _ in shelf.attachments(state.recordings)}
    carried, sessions = state.names("carried/"), set()
    for run in runs_of(state):
        places[run.flow] += 1
        is_old = places[run.flow] > keep and flow in (None, run.flow)
        if is_old and run.status in ("done", "failed") and run.run_id not in undecided:
            old.append(run.run_id)
            continue
        if run.status in ("running", "interrupted"):  # it has done more than its journal says
            since = min(since, int(run.manifest["start"]))
        for entry in run.history():
            used.add(sharded("results", entry.get("cache", {}).get("key", "")))
            used.update(call["key"] or "" for call in entry.get("calls", ()))
            used.update(map(shelf.attachment_name, entry.get("attachments", {}).values()))
            sessions.add(entry.get("session", {}).get("digest", ""))
    if since < began:  # an agent's files and transcripts do not say when they were stored
        files, carried = set(), []
    if carried:
        from trueup.flow.carry import Carried

        carried = sorted({*carried} - Carried(state).names_behind(sessions))
    results = [name for name in state.names("results/") if name not in used]
    results = [name for name in results if _stored_at(state, name) < since]
    recordings = [] if database else list(_unused_recordings(state, used, since, files))
    # The manifest goes first, so that a sweep which is killed leaves no half of a run in sight.
    names = [n for run_id in old for n in (manifest_name(run_id), *state.names(f"logs/{run_id}/"))]
    size = 0
    with shelf.store_errors(f"clean {state.store}"):
        for name in (*names, *results, *carried, *(f"recordings/{name}" for name in recordings)):
            data = state.store.get(name)
            if data is not None and (dry or state.store.swap(name, data, None)):
                size += len(data)
    if database and not dry:
        database.tidy()
    if isinstance(state.store, FileStore) and not dry:
        for run_id in old:
            for folder, _, _ in os.walk(f"{state.store.path}/logs/{run_id}", topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
    return Swept(old, len(results), len(recordings), size)


def _stored_at(state: State, name: str) -> float:
    try:
        return float((state.read(name) or {"time": 0})["time"])
    except CorruptRecord:
        return 0.0


def _unused_recordings(
    state: State, used: set[str], since: float, files: set[str]
) -> Iterator[str]:
    """Their names, and those of the attachments that nothing else refers to."""
    freed = set(files)
    needed: set[str] = set()
    for recording in shelf.readable(state.recordings):
        made = max(calendar.timegm(time.strptime(e.time, TIME)) for e in recording.exchanges)
        # Experiments record here too, in no run. Theirs alone say how long they took.
        is_timed = any("seconds" in (e.details or ()) for e in recording.exchanges)
        is_kept = recording.key in used or made >= since or is_timed
        (needed if is_kept else freed).update(shelf.attachments_of(recording))
        if not is_kept:
            yield shelf.name_of(recording.key)
    yield from freed - needed - used
