"""The profile: one description of a workflow, or of a run, as JSON data. See docs/report.md.

It holds no prompt, reply or result, and reads no clock, so the same state gives the same bytes.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from pydantic_core import from_json, to_json

from trueup import credentials
from trueup.flow import graph
from trueup.flow.bills import Bill, is_unanswered, total
from trueup.flow.entries import CallNote, Entry, node_of
from trueup.flow.run import Run
from trueup.usage import Line

FORMAT = 1
Data = dict[str, Any]

_AS_WRITTEN = ("seconds", "due", "reads", "writes", "effects", "attachments")


class Profile(TypedDict):
    """JSON data, in the format that docs/report.md gives."""

    format: int
    flow: str
    nodes: dict[str, Data]
    edges: list[dict[str, str]]
    mounts: dict[str, list[str]]
    run: Data | None


def declared_profile(flow: str, nodes: Mapping[str, graph.Node]) -> Profile:
    """Raises ``GraphError`` if the nodes form no graph."""
    described = {name: node.describe() for name, node in graph.ordered(nodes).items()}
    return _profile(flow, described, None)


def run_profile(run: Run) -> Profile:
    """From the stored state alone."""
    status = run.status  # before the journal is read, so that a run which is done is whole
    manifest, open_as = run.manifest, "running" if status == "running" else "interrupted"
    latest: dict[str, Entry] = {}
    entries: dict[tuple[str, int | None], Entry] = {}
    for entry in run.history():
        latest[entry["target"]] = entry
        if "attempt" in entry or "error" in entry:  # its end takes the place of its start
            entries[entry["target"], entry.get("attempt")] = entry
    attempts = []
    for entry in sorted(entries.values(), key=lambda entry: (entry["start"], entry["target"])):
        attempts.append(attempt := _attempt(entry, manifest["root"]))
        if entry["status"] == "running":
            attempt["status"] = open_as if latest[entry["target"]] is entry else "interrupted"
    by_node: dict[str, list[Data]] = {name: [] for name in manifest["nodes"]}
    for attempt in attempts:
        by_node[node_of(attempt["target"])].append(attempt)
    wanted, nodes = _wanted(manifest), {}
    for name, own in by_node.items():
        found: str = latest[name]["status"] if name in latest else "waiting"
        found = open_as if found == "running" else found if name in wanted else "skipped"
        nodes[name] = {"status": found, **_items(name, latest), **_totals(own)}
        nodes[name]["selections"] = _selections(own)
    last = {attempt["target"]: attempt for attempt in attempts}
    facts = {
        "id": run.run_id,
        "status": status,
        "start": manifest["start"],
        "end": run.summary and run.summary["end"],
        **{name: manifest[name] for name in ("targets", "force", "params")},
        **_totals(attempts),
        "failures": {
            target: attempt["error"]
            for target, attempt in last.items()
            if latest[target]["status"] in ("failed", "ambiguous") and "error" in latest[target]
        },
        "nodes": nodes,
        "attempts": attempts,
    }
    return _profile(run.flow, manifest["nodes"], facts)


def _profile(flow: str, nodes: dict[str, Data], run: Data | None) -> Profile:
    mounts: dict[str, list[str]] = {}
    for name, node in nodes.items():
        if node["mount"]:
            mounts.setdefault(node["mount"], []).append(name)
    edges = [edge for name, node in nodes.items() for edge in _edges(name, node)]
    whole = Profile(format=FORMAT, flow=flow, nodes=nodes, edges=edges, mounts=mounts, run=run)
    data = to_json(whole, inf_nan_mode="null")
    profile: Profile = from_json(data)
    # This process may know a credential that the one which ran did not.
    return credentials.scrub_data(profile) if credentials.holds_credential(data) else profile


def _edges(name: str, node: Data) -> Iterator[dict[str, str]]:
    kinds = dict.fromkeys(node["deps"].values(), "input")
    if node["over"]:
        kinds[node["over"]] = "items"
    return ({"from": need, "to": name, "kind": kind} for need, kind in kinds.items())


def _wanted(manifest: Data) -> set[str]:
    nodes = manifest["nodes"]
    wanted = set(nodes if manifest["targets"] is None else manifest["targets"])
    for name in reversed(nodes):
        if name in wanted:
            wanted.update(edge["from"] for edge in _edges(name, nodes[name]))
    return wanted


def _attempt(entry: Entry, root: str) -> Data:
    written: Data = dict(entry)
    attempt = {name: written.get(name) for name in ("target", "attempt", "status", "start")}
    attempt |= {name: written[name] for name in _AS_WRITTEN if name in written}
    if "cache" in entry:
        attempt["cache"] = {k: v for k, v in entry["cache"].items() if k not in ("key", "parts")}
    if entry["status"] == "paused":
        attempt["checkpoint"] = entry["checkpoint"]["label"]
    if "error" in entry:
        where = entry["error"]["where"].removeprefix(os.path.join(root, ""))
        attempt["error"] = {**entry["error"], "where": where}
    attempt["calls"] = [_call(note) for note in entry.get("calls", ())]
    return attempt


def _call(note: CallNote) -> Data:
    lines = list(map(Line._make, note["usage"]))
    call: Data = {name: value for name, value in note.items() if name not in ("attempts", "alias")}
    call["usage"] = Bill.of(lines).as_dict()
    if not note["cached"]:  # a cached node keeps the notes of the run that paid
        call["replies"] = note.get("attempts", 0)
        answered = [line for line in lines if not is_unanswered(line)]
        if len(answered) == call["replies"] > 1:  # an agent's turns cannot be told apart here
            call["repairs"] = Bill.of(answered[1:]).as_dict()
    return call


def _items(name: str, latest: Mapping[str, Entry]) -> Data:
    if name not in latest or "keys" not in latest[name]:
        return {}
    items = [latest.get(f"{name}@{key}") for key in latest[name]["keys"]]
    done = sum(item is not None and item["status"] == "done" for item in items)
    return {"items": len(items), "items_done": done}


def _totals(attempts: list[Data]) -> Data:
    calls = [call for attempt in attempts for call in attempt["calls"]]
    spent, saved = (
        total(Bill.from_dict(call["usage"]) for call in calls if call["cached"] == cached)
        for cached in (False, True)
    )
    return {
        "calls": len(calls),
        "hits": sum(call["cached"] for call in calls),
        "reused": sum(attempt.get("cache", {}).get("hit", False) for attempt in attempts),
        "spent": spent.as_dict(),
        "saved": saved.as_dict(),
    }


def _selections(attempts: list[Data]) -> Data:
    """By prompt and axis, how many calls chose each variant."""
    counts = Counter(
        (lineage["spec"], axis, variant)
        for attempt in attempts
        for call in attempt["calls"]
        for lineage in call.get("prompts", ())
        for axis, variant in lineage["selections"].items()
    )
    found: Data = {}
    for (spec, axis, variant), calls in sorted(counts.items()):
        found.setdefault(spec, {}).setdefault(axis, {})[variant] = calls
    return found
