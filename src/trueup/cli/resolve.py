"""Settle an effect or agent step that began and left no outcome. With no arguments, list them.

First find out what happened. Then:
  --action done    it took place; --value gives what it returned
  --action retry   it did not, or may be repeated; this also reopens one that failed
  --action fail    count it as failed

  trueup resolve RUN publish --action done --reason "the mail arrived"
  trueup resolve --once release-42 --action retry --reason "nothing was pushed"
"""

from __future__ import annotations

import argparse
import shlex

from trueup.cli import standing, workflows
from trueup.cli.output import inert, print_json
from trueup.errors import ConfigError
from trueup.flow import effects
from trueup.flow.state import State
from trueup.store.receipts import Receipt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", nargs="?", help="an id, enough of its start or end, or last")
    add("target", nargs="?", metavar="NODE[@ITEM][:EFFECT]", help="the work to settle in that run")
    add("--once", metavar="KEY", help="the once= of an agent step or an effect")
    add("--key", help="any receipt, by its whole key")
    add(
        "--action",
        choices=("retry", "done", "fail"),
        help="run it again, count it as done, or fail it",
    )
    add("--reason", metavar="TEXT", help="kept with the decision")
    add("--value", type=workflows.json_argument, metavar="JSON", help="with done, what it returns")
    workflows.add_state(parser)


def run(options: argparse.Namespace) -> int:
    state = workflows.load_state(options)
    named = [name for name in (options.run_id, options.once, options.key) if name is not None]
    decision = options.action, options.reason, options.value
    if not named and decision == (None, None, None):
        return _list(state, options)
    if len(named) != 1 or (options.run_id and not options.target):
        raise ConfigError("Name one thing to settle: RUN TARGET, --once KEY or --key KEY.")
    if not options.action:
        raise ConfigError(f"Say what became of it, with {standing.DECISION}.")
    commands = []
    if options.run_id:
        found = workflows.find_run(state, options.run_id)
        receipt = effects.resolve(state, found.run_id, options.target, *decision)
        commands = list(standing.next_commands(found, options.flow))[-1:]
    else:
        receipt = effects.settle(state, options.key or f"{effects.ONCE}{options.once}", *decision)
    if options.json:
        print_json({"key": receipt.key, "state": receipt.state, "next": commands})
    else:
        result = "free to run again" if receipt.state == "open" else receipt.state
        lines = [f"{_subject(receipt)} is now {result}.", *(f"Next: {c}" for c in commands)]
        print(inert("\n".join(lines)))
    return 0


def _list(state: State, options: argparse.Namespace) -> int:
    flow = f" --flow {shlex.quote(options.flow)}" if options.flow else ""
    if options.store:
        flow = f" --store {shlex.quote(str(state.store))}"
    state.adopt_earlier()
    unknown = sorted(filter(effects.is_unknown, state.receipts), key=_began)
    commands = [f"trueup resolve {_address(r)}{flow} {standing.DECISION}" for r in unknown]
    pairs = list(zip(unknown, commands, strict=True))
    if options.json:
        print_json(
            [{"key": r.key, "began": _began(r), "about": r.about, "next": c} for r, c in pairs]
        )
    else:
        lines = [
            f"{_subject(r)} began at {_began(r)} and left no outcome.\n  {c}" for r, c in pairs
        ]
        print(inert("\n".join(lines)) or "No outcome is unknown.")
    return 0


def _began(receipt: Receipt) -> str:
    return str(receipt.history[-1]["time"])


def _subject(receipt: Receipt) -> str:
    if receipt.key.startswith("effect:"):
        return "The effect {name!r} of {target}".format_map(receipt.about)
    return receipt.key


def _address(receipt: Receipt) -> str:
    if receipt.key.startswith(effects.ONCE):
        return f"--once={shlex.quote(receipt.key.removeprefix(effects.ONCE))}"
    if receipt.key.startswith("effect:"):
        return shlex.join([receipt.about["run"], "{target}:{name}".format_map(receipt.about)])
    return f"--key={shlex.quote(receipt.key)}"
