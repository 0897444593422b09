"""What the workflow commands share: finding a Dag and its runs, and saying how a run stands."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from trueup.calls.progress import spend
from trueup.cli.output import inert, one_line, print_json
from trueup.errors import ConfigError, TrueupError
from trueup.flow import Dag, Run, guards, sources, values
from trueup.flow.checkpoints import approval_name
from trueup.flow.driver import WORKERS
from trueup.flow.entries import Entry
from trueup.flow.run import run_ids, runs_of
from trueup.flow.state import State
from trueup.settings import load_settings
from trueup.store.address import database_of, open_store
from trueup.store.files import is_url
from trueup.store.recording import TIME

EXIT = {"done": 0, "failed": 1, "pending": 75, "running": 75, "interrupted": 1}
DECISION = "--action retry|done|fail --reason TEXT"
MAX_SHOWN = 10


def add_flow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("flow", help="flow.py, flow.py:name or module:name")
    add_json(parser)


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flow", metavar="FLOW", help="use the state of this workflow, not this folder's"
    )
    add_store(parser)
    add_json(parser)


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        type=_url,
        metavar="URL",
        help="the shared store of the runs (default: TRUEUP_STORE, else store under "
        "[tool.trueup], else this project's .trueup/)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_params(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--param",
        action="append",
        default=[],
        type=_param,
        metavar="NAME=VALUE",
        help="a value that is not JSON is text",
    )


def add_scope(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-t", "--target", action="append", metavar="NODE", help="only this, and what it needs")
    add("--force", action="append", default=[], metavar="NODE[@ITEM]", help="call afresh")
    add_params(parser)


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--workers",
        type=int,
        default=WORKERS,
        metavar="N",
        help="nodes and items at once (default: %(default)s)",
    )


def json_argument(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not JSON. Text needs quotes of its own, as in '\"yes\"'"
        ) from None


def user_output(options: argparse.Namespace) -> AbstractContextManager[Any]:
    """With --json, what the workflow prints goes to standard error."""
    return redirect_stdout(sys.stderr) if options.json else nullcontext()


def dag_to_read(flow: str) -> Dag:
    """For a command that runs nothing. As with --json, what the module prints is kept apart."""
    return load_dag(argparse.Namespace(flow=flow, json=True), needs_whole=False)


def load_dag(options: argparse.Namespace, needs_whole: bool = True) -> Dag:
    where, colon, name = options.flow.rpartition(":")
    if not colon or not name.isidentifier():
        where, name = options.flow, ""
    started = None
    try:
        with user_output(options), guards.importing():
            found = vars(_module(where))
    except guards.Started as stopped:
        started, found = stopped, stopped.defined()
    dags = {key: value for key, value in found.items() if isinstance(value, Dag)}
    name = name or ("dag" if "dag" in dags or len(dags) != 1 else next(iter(dags)))
    if started and (needs_whole or name not in dags):
        raise ConfigError(
            f"Importing {where} starts a workflow, which was stopped. "
            'Put that call under `if __name__ == "__main__":`.'
        ).with_traceback(started.__traceback__)
    if name not in dags:
        hint = f"Use {where}:NAME with one of: {', '.join(dags)}." if dags else "It has none."
        raise ConfigError(f"{where} has no Dag named {name!r}. {hint}")
    return dags[name]


def load_state(options: argparse.Namespace) -> State:
    if options.flow and options.store:
        raise ConfigError("Give --flow or --store, not both: a workflow names its own state.")
    return load_dag(options).state if options.flow else state_at(options.store)


def state_at(url: str | None = None) -> State:
    """In the shared store that is given or configured, or else in this project's folder."""
    address = url or load_settings().address
    is_shared = isinstance(address, str) and is_url(address)
    return State.on(open_store(str(address))) if is_shared else State.local()


def find_run(state: State, text: str, flow: str | None = None) -> Run:
    """By its id, by enough of either end of that, or as ``last``."""
    if text == "last":
        if run := next(runs_of(state, flow), None):
            return run
        raise ConfigError(f"There are no runs in {state.store}. Start one with `trueup run`.")
    found = [name for name in run_ids(state) if name.startswith(text) or name.endswith(text)]
    if len(found) > 1:
        raise ConfigError(f"{len(found)} runs match {text!r}. See `trueup runs`.")
    return Run(state, found[0] if found else text)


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
    lines += [f"  {entry['target']}: {_standing(entry)}" for entry in unfinished[:MAX_SHOWN]]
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


def _standing(entry: Entry) -> str:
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


def _url(text: str) -> str:
    if not is_url(text):
        raise argparse.ArgumentTypeError("it takes a URL, as in postgresql://host/database")
    return text


def _param(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json_argument(value)
    except argparse.ArgumentTypeError:
        return name, value


def _module(where: str) -> Any:
    path = Path(where)
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise ConfigError(f"There is no file {where}. `trueup init` writes a first workflow.")
    sys.path.insert(0, str(path.parent.absolute() if is_file else Path.cwd()))
    # Python trusts compiled code if its source has the same size and the same second.
    sys.dont_write_bytecode = True
    try:
        module = import_module(path.stem if is_file else where)
    except TrueupError:
        raise
    except Exception as error:  # the user's module can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [f" ({f.filename}:{f.lineno})" for f in frames if sources.is_project(f.filename)]
        cause = f"{type(error).__name__}: {error}{own[-1] if own else ''}"
        raise ConfigError(f"Cannot import {where}: {cause}") from error
    if is_file and not path.samefile(getattr(module, "__file__", None) or "."):
        raise ConfigError(f"Python already has a module {path.stem!r}. Rename {where}.")
    return module
