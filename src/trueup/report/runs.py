"""The report on a run, or on two."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from trueup.errors import StoreError
from trueup.flow import compare, values
from trueup.flow.bills import Bill
from trueup.flow.drawing import kind_of, standing
from trueup.flow.entries import node_of
from trueup.flow.forecast import RUNS_SEARCHED
from trueup.flow.profile import run_profile
from trueup.flow.run import Run, run_ids
from trueup.report.misses import Misses
from trueup.report.texts import Texts
from trueup.report.view import Call, Data, View, render
from trueup.store.files import FileStore
from trueup.store.protocol import Store
from trueup.store.recording import TIME


def report_run(run: Run, stores: Sequence[Store] = ()) -> str:
    """``stores`` are searched for recordings before those that the run names."""
    return render([_view(Texts(), run, _before(run), stores)])


def report_runs(first: Run, second: Run, stores: Sequence[Store] = ()) -> str:
    texts, found = Texts(), compare.diff(first, second)
    views = [_view(texts, first, _before(first), stores), _view(texts, second, [first], stores)]
    groups = {"changed": found.changed, "added": found.added, "removed": found.removed}
    # A map whose items differ has no more to show than they do.
    by_item = {node_of(target) for own in groups.values() for target in own if "@" in target}
    results = [
        [target, how, *(texts.add(_result(run, target)) for run in (first, second))]
        for how, targets in groups.items()
        for target in targets
        if target not in by_item or _result(first, target) or _result(second, target)
    ]
    return render(views, {"results": results, "unchanged": found.unchanged})


def _view(texts: Texts, run: Run, earlier: Iterable[Run], given: Sequence[Store]) -> View:
    profile = run_profile(run)
    ran = profile["run"] or {}
    facts = {name: ran[name] for name in ("id", "status", "params")}
    view = View(texts, "run", profile["flow"], ran["calls"], **facts)
    for name, node in ran["nodes"].items():
        kind = kind_of(profile["nodes"][name])
        view.nodes[name] = {"kind": kind, "status": node["status"], "standing": standing(node)}
    view.edges = dict.fromkeys((edge["from"], edge["to"]) for edge in profile["edges"])
    stores = {name: [*given, *_stores(run, name)] for name in view.nodes}
    misses, failed = Misses(earlier, ran), set[str | None]()
    for attempt in ran["attempts"]:
        target, calls = attempt["target"], []
        node = node_of(target)
        for note in attempt["calls"]:
            calls.append(call := _call(note, stores[node]))
            if not call.cached:
                call.is_retry = (attempt["attempt"] or 1) > 1 and call.key in failed
            if call.error:
                failed.add(call.key)
        misses.explain(calls, attempt["calls"], target, stores[node])
        step = {name: attempt.get(name) for name in ("status", "start", "seconds", "attempt")}
        view.add_step({"node": node, "target": target, **step}, calls, _message(attempt))
    for target, attempt in {attempt["target"]: attempt for attempt in ran["attempts"]}.items():
        is_stale = attempt["status"] == "failed" and target not in ran["failures"]
        if attempt["status"] != "done" and not is_stale:
            view.add_unfinished(node_of(target), target, attempt["status"], _message(attempt))
    return view


def _call(note: Data, stores: Sequence[Store]) -> Call:
    call = Call(
        usage=Bill.from_dict(note["usage"]),
        error=note.get("error", ""),
        repairs=Bill.from_dict(note["repairs"]) if "repairs" in note else None,
        choices=[
            f"{axis} = {variant}"
            for lineage in note.get("prompts", ())
            for axis, variant in lineage["selections"].items()
        ],
        **{name: note[name] for name in ("model", "output", "key", "cached", "start", "seconds")},
    )
    call.look_up(stores, time.strftime(TIME, time.gmtime(note["start"] + note["seconds"] + 1)))
    return call


def _message(attempt: Data) -> str:
    if error := attempt.get("error"):
        where = f" ({error['where']})" if error["where"] else ""
        return f"{error['kind']}: {error['message']}{where}"
    if "checkpoint" in attempt:
        return f"Waits at the checkpoint {attempt['checkpoint']}."
    return "Its stored result was reused." if attempt.get("cache", {}).get("hit") else ""


def _stores(run: Run, node: str) -> list[Store]:
    """The node's folder of recordings: where it was, and where it is if the project has moved."""
    named, state = run.manifest["stores"][node], run.state.store
    folders = [named] if named else []
    if named and isinstance(state, FileStore):
        inner = os.path.relpath(named, run.manifest["root"])
        folders.append(os.path.normpath(os.path.join(state.path, "..", inner)))
    found = [FileStore(folder) for folder in dict.fromkeys(folders) if os.path.isdir(folder)]
    return [*found, run.state.recordings]


def _before(run: Run) -> Iterator[Run]:
    def readable() -> Iterator[Run]:
        for run_id in run_ids(run.state):
            with suppress(StoreError):
                if run_id < run.run_id and (other := Run(run.state, run_id)).flow == run.flow:
                    yield other

    return islice(readable(), RUNS_SEARCHED)


def _result(run: Run, target: str) -> str:
    entry = run.latest.get(target)
    if entry is None or entry["status"] != "done" or "value" not in entry:
        return ""
    value = values.plain(entry["value"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
