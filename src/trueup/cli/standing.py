"""How a run stands, and the commands that would take it further."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from trueup.calls.progress import spend
from trueup.cli.output import inert, one_line, print_json
from trueup.cli.workflows import state_at, user_output
from trueup.errors import TrueupError
from trueup.flow import Dag, Run, values
from trueup.flow.checkpoints import approval_name
from trueup.flow.entries import Entry
from trueup.store.address import database_of
from trueup.store.recording import TIME

EXIT = {"done": 0, "failed": 1, "pending": 75, "running": 75, "interrupted": 1}
DECISION = "--action retry|done|fail --reason TEXT"
MAX_SHOWN = 10


def carry_out(dag: Dag, options: argparse.Namespace, work: Callable[[], Run]) -> int:
    """Run or resume, print how the run stands, and give the exit status."""
    try:
        with user_output(options):
            run = work()
    except TrueupError as error:
        if (run_id := getattr(error, "run_id", None)) is None:
            raise
        run = dag.get_run(run_id)
    except KeyboardInterrupt:
        print(f"Interrupted. Next: trueup resume {shlex.quote(options.flow)}", file=sys.stderr)
        raise
    show(run, options)
    return EXIT[run.status]


def headline(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.run_id,
        "flow": run.flow,
        "status": run.status,
        "start": time.strftime(TIME, time.gmtime(run.manifest["start"])),
        "usage": run.usage.as_dict(),
        "saved": run.usage.saved.as_dict(),
    }


def show(run: Run, options: argparse.Namespace) -> None:
    unfinished = [] if run.status == "done" else run.unfinished
    commands = list(dict.fromkeys(next_commands(run, options.flow)))
    if options.json:
        print_json(
            headline(run)
            | {
                "nodes": (run.summary or {}).get("nodes", {}),
                "artifacts": {name: values.plain(packed) for name, packed in run.packed.items()},
                "checkpoints": run.checkpoints if unfinished else {},
                "failures": run.failures if unfinished else {},
                "due": run.due if unfinished else None,
                "next": commands,
            }
        )
        return
    usage = run.usage
    spent = f"{usage.requests} sent ({spend(usage)}), {usage.saved.requests} replayed"
    lines = [f"{run.run_id}  {run.status}  requests: {spent}"]
    lines += [f"  {entry['target']}: {_described(entry)}" for entry in unfinished[:MAX_SHOWN]]
    if len(unfinished) > MAX_SHOWN:
        lines.append(f"  and {len(unfinished) - MAX_SHOWN} more; --json lists them all")
    if commands:
        lines += ["Next:", *(f"  {line}" for line in commands[:-1][:MAX_SHOWN] + commands[-1:])]
    print(inert("\n".join(lines)))


def next_commands(run: Run, flow: str | None) -> Iterator[str]:
    if run.status in ("done", "running"):
        return
    store = run.state.store
    by_url = f" --store {shlex.quote(str(store))}" if not flow and database_of(store) else ""
    flow = shlex.quote(flow or os.path.relpath(run.manifest["file"]))
    elsewhere = "" if str(store) == str(state_at().store) else by_url or f" --flow {flow}"
    for name, entry in run.paused().items():
        if run.state.read(approval_name(run.run_id, entry["checkpoint"])) is None:
            yield f"trueup approve {run.run_id} {shlex.quote(name)}{elsewhere}"
    needs_an_edit = False
    for target, error in run.failures.items():
        decision = {"outcome_unknown": DECISION, "effect_failed": "--action retry --reason TEXT"}
        if error["kind"] in decision:
            how = decision[error["kind"]]
            yield f"trueup resolve {run.run_id} {shlex.quote(target)}{elsewhere} {how}"
        needs_an_edit |= error["kind"] in ("graph", "prompt", "unstorable", "run_changed")
    yield f"trueup run {flow}" if needs_an_edit else f"trueup resume {flow} {run.run_id}"


def _described(entry: Entry) -> str:
    if entry["status"] == "paused":
        point = entry["checkpoint"]
        payload = one_line(json.dumps(values.plain(point["payload"]), ensure_ascii=False), 200)
        return f"waits at the checkpoint {point['label']}: {payload}"
    if "error" not in entry:
        return "began, and has not ended"
    error = entry["error"]
    text = f"{error['kind']}: {error['message']}".replace("\n", "\n    ")
    if entry["status"] == "retrying":
        due = time.strftime(TIME, time.gmtime(entry["due"] + 1))
        return f"attempt {entry['attempt']} failed, and the next is due at {due}. {text}"
    return f"{text} ({error['where']})" if error["where"] else text
