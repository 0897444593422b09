"""What the workflow commands share: their arguments, and finding a Dag and its runs."""

from __future__ import annotations

import argparse
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic_core import from_json

from trueup.errors import ConfigError, TrueupError
from trueup.flow import Dag, Run, sources
from trueup.flow.fleet.crew import WORKERS
from trueup.flow.guards import rings
from trueup.flow.run import run_ids, runs_of
from trueup.flow.state import State
from trueup.settings import load_settings
from trueup.store.address import open_store
from trueup.store.files import is_url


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
        with user_output(options), rings.importing():
            found = vars(load_module(where))
    except rings.Started as stopped:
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


def load_module(where: str) -> ModuleType:
    """A module of the user's, by its file or its name."""
    path = Path(where)
    is_file = path.suffix == ".py"
    if path.suffix in (".yaml", ".yml") and path.is_file():
        raise ConfigError(
            f"{where} is no Python file. Run a consumer with `trueup consume --config {where}`."
        )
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
