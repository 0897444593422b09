"""Pauses for a person. An approval holds for one run, one node or item, and one payload."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from trueup.errors import ConfigError
from trueup.flow import values
from trueup.flow.graph import checked_name
from trueup.flow.job import Trace
from trueup.flow.run import Run
from trueup.flow.state import is_secret
from trueup.store.recording import now

Points = dict[str, dict[str, str]]  # the name and digest of each checkpoint, by its label

_last_read: tuple[object, Points] = None, {}


def checkpoint(trace: Trace, name: str, payload: object) -> Any:
    trace.go_on()
    trace.unreusable = "it has a checkpoint"
    task = trace.task
    packed = values.pack(payload, f"The payload of the checkpoint {name!r} in {task.target}")
    item = "" if task.key is None else f"@{task.key}"
    point = {
        "name": checked_name(name, "a checkpoint"),
        "label": f"{trace.job.node.mount}{name}{item}",
        "digest": values.digest([task.target, name, values.steady(packed)]),
        "payload": packed,
    }
    if not task.answers or point["digest"] not in task.answers:
        trace.entry["checkpoint"] = point
        trace.halt("paused")
    return copy.deepcopy(task.answers[point["digest"]])


def approval_name(run_id: str, point: Mapping[str, Any]) -> str:
    return f"logs/{run_id}/approvals/{point['digest']}.json"


def approve(run: Run, name: str, data: object) -> str:
    """Returns the checkpoint's full name. The bare one serves if only one of that name waits."""
    paused = _paused(run)
    found = [name] if name in paused else [k for k, v in paused.items() if v["name"] == name]
    if len(found) != 1:
        waiting = ", ".join(list(found or paused)[:20])
        raise ConfigError(
            f"{len(found) or 'No'} checkpoints named {name!r} wait in the run {run.run_id}. "
            + (f"Name one of: {waiting}." if waiting else f"It is {run.status}.")
        )
    answer = values.plain(values.pack(data, "The approval's data"))
    if is_secret(answer):
        raise ConfigError("The approval's data holds a credential, and approvals are stored.")
    entry = approval_name(run.run_id, paused[found[0]])
    run.state.create(entry, {"data": answer, "time": now()}, durable=True)
    if values.digest(given := run.state.read(entry)["data"]) != values.digest(answer):
        raise ConfigError(
            f"{found[0]} was already answered with {given!r}, and the run may have acted on that. "
            "To answer otherwise, start a new run."
        )
    return found[0]


def _paused(run: Run) -> Points:
    """Read once while the journal stands still, so that approving each item stays linear."""
    global _last_read
    version = run.summary and (str(run.state.store), run.run_id, run.summary["segments"])
    read, points = _last_read
    if not version or version != read:
        points = {
            label: {part: entry["checkpoint"][part] for part in ("name", "digest")}
            for label, entry in run.paused().items()
        }
        _last_read = version, points
    return points
