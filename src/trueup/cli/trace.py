"""List what a run did, in order: each attempt at a node or item, and each of its calls.

trueup trace                         the last run
trueup trace RUN --node extract@T-2
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from trueup.cli import subjects, workflows
from trueup.cli.output import counted, inert, one_line, print_json
from trueup.errors import ConfigError
from trueup.flow.bills import Bill
from trueup.flow.entries import node_of
from trueup.flow.profile import Data

WIDTH = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subjects.add_subject(parser)
    workflows.add_store(parser)
    parser.add_argument("--node", metavar="NODE[@ITEM]", help="only this node or item")
    parser.add_argument("--json", action="store_true", help="one line of JSON for each attempt")


def run(options: argparse.Namespace) -> int:
    words = [*options.subject, *filter(None, [options.store])]
    profile = subjects.profile_of(words, needs_run=True)
    ran, wanted = profile["run"] or {}, options.node
    attempts = [a for a in ran["attempts"] if wanted in (None, a["target"], node_of(a["target"]))]
    if not attempts and wanted not in (None, *ran["nodes"]):
        raise ConfigError(
            f"The run {ran['id']} has no node or item {wanted!r}. "
            f"Its nodes are: {', '.join(ran['nodes'])}."
        )
    if options.json:
        for attempt in attempts:
            print_json(attempt)
        return 0
    spent, saved = Bill.from_dict(ran["spent"]), Bill.from_dict(ran["saved"])
    _say("", ran["id"], profile["flow"], ran["status"], f"spent {spent}", f"saved {saved}")
    for attempt in attempts:
        _say(f"{attempt['start'] - ran['start']:+9.3f}s  ", *_attempt(attempt))
        for facts in _events(attempt):
            _say(" " * 14, *facts)
    return 0


def _say(margin: str, *facts: str) -> None:
    print(inert(margin + "  ".join(one_line(fact, WIDTH) for fact in facts if fact)))


def _attempt(attempt: Data) -> Iterator[str]:
    yield from (attempt["target"], attempt["status"])
    if "seconds" in attempt:
        yield f"{attempt['seconds']:.3f}s"
    if (attempt["attempt"] or 1) > 1:
        yield f"attempt {attempt['attempt']}"
    cache = attempt.get("cache", {})
    if cache.get("hit"):
        yield "result reused"
    elif reason := cache.get("off") or ", ".join(f"{c} changed" for c in cache.get("changed", ())):
        yield f"not reused: {reason}"


def _events(attempt: Data) -> Iterator[list[str]]:
    yield from (["read", path] for path in attempt.get("reads", ()))
    yield from (list(_call(call)) for call in attempt["calls"])
    yield from (["collected", path] for path in attempt.get("attachments", ()))
    yield from (["wrote", path] for path in attempt.get("writes", ()))
    for effect in attempt.get("effects", ()):
        yield ["effect", effect["name"], effect["state"]]
    if "checkpoint" in attempt:
        yield ["checkpoint", attempt["checkpoint"]]
    if error := attempt.get("error"):
        yield ["error", f"{error['kind']}: {error['message']}", error["where"]]


def _call(call: Data) -> Iterator[str]:
    bill = Bill.from_dict(call["usage"])
    yield from ("call", (call["key"] or "")[:12], call["model"], call["output"])
    if call["cached"]:
        yield f"replayed, saved {bill}"
    else:
        yield f"{counted(bill.requests, 'request')}, {bill}"
    if call.get("replies", 0) > 1:
        yield counted(call["replies"] - 1, "repair")
    if "error" in call:
        yield f"failed: {call['error']}"
    for lineage in call.get("prompts", ()):
        yield from (f"{axis}={variant}" for axis, variant in lineage["selections"].items())
