"""``plan`` and ``explain``: bodies run against the recordings, and nothing else happens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from trueup.flow.driver import Means, schedule
from trueup.flow.entries import CallNote, Entry, node_of
from trueup.flow.errors import FlowError, GraphError
from trueup.flow.job import Outcome
from trueup.flow.prepared import Flow
from trueup.flow.run import new_id, runs_of
from trueup.flow.scheduler import Scheduler, Watcher
from trueup.flow.spread import Spread
from trueup.prompts.template import PromptError
from trueup.store import shelf
from trueup.store.nearest import explain_miss
from trueup.store.protocol import Store

RUNS_SEARCHED = 20


class NodeForecast(NamedTuple):
    """``replayed`` and ``new`` count calls. A body is followed as far as its first new call.

    ``unknown`` counts the nodes and items that cannot be looked at before something else is run.
    """

    replayed: int = 0
    new: int = 0
    unknown: int = 0
    note: str = ""


@dataclass(frozen=True)
class Forecast:
    """What a run would do, by node and in total. ``new_targets`` would send a request."""

    nodes: Mapping[str, NodeForecast]
    new_targets: list[str]
    failures: Mapping[str, str]

    @property
    def replayed(self) -> int:
        return sum(node.replayed for node in self.nodes.values())

    @property
    def new(self) -> int:
        return sum(node.new for node in self.nodes.values())

    @property
    def unknown(self) -> int:
        return sum(node.unknown for node in self.nodes.values())


@dataclass(frozen=True)
class Explanation:
    """``status`` is replayed, new, unknown or failed. ``diff`` compares the two requests."""

    target: str
    status: str
    changes: list[str]
    diff: str = ""

    def __str__(self) -> str:
        lines = [f"{self.target}: {self.status}", *(f"- {change}" for change in self.changes)]
        return "\n".join([*lines, self.diff]).rstrip()


class _Looker(Watcher):
    def __init__(self, flow: Flow, means: Means, wanted: str = "") -> None:
        self.wanted = wanted
        self.spreads: dict[str, Spread] = {}
        self.counts: dict[str, NodeForecast] = {}
        self.outcomes: dict[str, Outcome] = {}  # of what did not get through, and what is wanted
        sitting = flow.sitting(new_id(), dry=True)
        scheduler = Scheduler(flow.nodes, partial(flow.job, sitting), lambda t: t, None, self)
        schedule(scheduler, flow, sitting, means)
        self.errors, self.done = scheduler.errors, scheduler.values.keys()
        for error in self.errors.values():
            if isinstance(error, FlowError | PromptError):
                raise error

    def opened(self, spread: Spread) -> None:
        self.spreads[spread.name], self.counts[spread.name] = spread, NodeForecast()

    def finished(self, spread: Spread, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            self._count(spread, outcome)

    def _count(self, spread: Spread, outcome: Outcome) -> None:
        entry, (replayed, new, unknown, note) = outcome.entry, self.counts[spread.name]
        replayed += sum(call["cached"] for call in entry.get("calls", ()))
        if outcome.missed:
            new += 1
        elif entry["status"] != "done":
            unknown, note = unknown + 1, _why_stopped(entry)
        elif "off" in entry.get("cache", ()):
            note = f"not reused: {entry['cache']['off']}"
        self.counts[spread.name] = NodeForecast(replayed, new, unknown, note)
        if entry["status"] != "done" or self.wanted in (entry["target"], spread.name):
            self.outcomes[entry["target"]] = outcome


def plan(flow: Flow, means: Means) -> Forecast:
    seen, nodes = _Looker(flow, means), {}
    for name, node in flow.nodes.items():
        if (spread := seen.spreads.get(name)) is None:
            waits = ", ".join(need for need in node.needs if need not in seen.done)
            nodes[name] = NodeForecast(unknown=1, note=f"after {waits}" if waits else "")
        else:
            counts = seen.counts[name]
            nodes[name] = counts._replace(unknown=counts.unknown + spread.size - spread.taken)
    new = [target for target, outcome in seen.outcomes.items() if outcome.missed]
    failures = {target: f"{type(error).__name__}: {error}" for target, error in seen.errors.items()}
    return Forecast(nodes, sorted(new), failures)


def explain(flow: Flow, target: str) -> Explanation:
    seen, name = _Looker(flow, Means(), target), node_of(target)
    spread = seen.spreads.get(name)
    if spread and target != name and target[len(name) + 1 :] not in getattr(spread, "keys", ()):
        raise GraphError(f"The node {name!r} has no item {target[len(name) + 1 :]!r}.")
    own = [o for t, o in sorted(seen.outcomes.items()) if target in (t, node_of(t))]
    stopped = [outcome for outcome in own if outcome.entry["status"] != "done"]
    if own:
        return _explained(flow, target, (stopped or own)[0], max(len(stopped) - 1, 0))
    if name in seen.done:
        return Explanation(target, "replayed", ["it has no items"])
    blockers = [o for _, o in sorted(seen.outcomes.items()) if o.entry["status"] != "done"]
    if not blockers:
        return Explanation(target, "failed", [f"{t}: {e}" for t, e in seen.errors.items()])
    cause = _explained(flow, blockers[0].entry["target"], blockers[0], len(blockers) - 1)
    waits = f"it comes after {cause.target}, which is {cause.status}"
    return Explanation(target, "unknown", [waits, *cause.changes], cause.diff)


def _explained(flow: Flow, target: str, outcome: Outcome, others: int) -> Explanation:
    entry, diff = outcome.entry, ""
    runs = islice(runs_of(flow.state, flow.name), RUNS_SEARCHED)
    found = (run.latest.get(entry["target"]) for run in runs)
    before = next((e for e in found if e and (e["status"] == "done" or e.get("calls"))), None)
    changes = list(_changes(before, entry)) if before else ["no earlier run has it"]
    status = {"done": "replayed", "failed": "failed"}.get(entry["status"], "unknown")
    if outcome.missed:
        status, (store, key) = "new", outcome.missed
        earlier = before.get("calls", [])[len(entry["calls"]) - 1 :][:1] if before else []
        known = [call["key"] for call in earlier if call["key"] and shelf.read(store, call["key"])]
        policy = flow.graph[node_of(entry["target"])].evidence
        diff = explain_miss(_Only(store, known[0]) if known else store, key, policy)
        if known and known[0] == key.digest:
            diff = "It has a recording, which is a failure, fails today's checks or is not used."
    elif entry["status"] != "done":
        changes.insert(0, _why_stopped(entry))
    elif not entry.get("calls") and not entry.get("cache", {}).get("hit"):
        status = "runs with no request"
    if entry["target"] != target and status != "replayed":
        changes.insert(0, f"{entry['target']} is the first such item")
    changes += [f"{others} more nodes or items stop as well"] * bool(others)
    return Explanation(target, status, changes, diff)


def _changes(before: Entry, now: Entry) -> Iterator[str]:
    old, new = (entry.get("cache", {}) for entry in (before, now))
    if "off" in new:
        yield f"its result is not reused: {new['off']}"
    if "parts" in old and "parts" in new:
        yield from (f"changed: {part}" for part in _differing(old["parts"], new["parts"]))
    reads = _differing(before.get("reads", {}), now.get("reads", {}))
    files = [f"the file {path}" for path in reads if path in now.get("reads", ())]
    yield from (f"changed: {what}" for what in dict.fromkeys([*files, *new.get("changed", ())]))
    for then, call in zip(before.get("calls", ()), now.get("calls", ()), strict=False):
        if then["model"] != call["model"] and not call["cached"]:
            yield f"changed: the model, from {then['model']} to {call['model']}"
        yield from prompt_changes(then, call)


def prompt_changes(then: CallNote, now: CallNote) -> Iterator[str]:
    earlier = {lineage["spec"]: lineage for lineage in then.get("prompts", ())}
    for new in now.get("prompts", ()):
        old = earlier.get(new["spec"], new)
        for axis in _differing(old["selections"], new["selections"]):
            was, is_now = old["selections"].get(axis), new["selections"].get(axis)
            yield f"changed: the axis {axis}, from {was} to {is_now}"
        for slot, part in {"": new["base"], **new["slots"]}.items():
            was = old["slots"].get(slot, {}) if slot else old["base"]
            if part != was and part.get("file") == was.get("file"):
                what = f"the prompt file {part['file']}" if "file" in part else part["source"]
                yield f"changed: {what}"


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]


def _why_stopped(entry: Entry) -> str:
    if "error" in entry:
        return f"fails: {entry['error']['message']}"
    if "checkpoint" in entry:
        return f"pauses at the checkpoint {entry['checkpoint']['label']}"
    return "needs the value of an effect"


class _Only:
    """A store with one recording, so that the nearest is the one that this call made before."""

    def __init__(self, store: Store, key: str) -> None:
        self.get, self.swap, self._store, self._key = store.get, store.swap, store, key

    def __str__(self) -> str:
        return str(self._store)

    def names(self, prefix: str = "") -> list[str]:
        return [shelf.name_of(self._key)]
