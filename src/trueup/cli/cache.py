"""Look after the recordings in a folder or a shared store. Only `prune --yes` removes any."""

from __future__ import annotations

import argparse
import calendar
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from trueup.attempts import describe
from trueup.cli import inputs
from trueup.cli.output import counted, inert, one_line, print_json, print_table
from trueup.errors import ConfigError, CorruptRecord, StoreError
from trueup.store import copying, shelf
from trueup.store.address import open_store
from trueup.store.protocol import Store
from trueup.store.recording import TIME, Exchange, Recording
from trueup.usage import Usage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for action in (_list, _show, _verify, _prune):
        sub = actions.add_parser(action.__name__[1:], help=action.__doc__)
        sub.set_defaults(action=action)
        inputs.add_cache_dir(sub, inputs.TEST_RECORDINGS)
        if action in (_list, _show):
            sub.add_argument("--json", action="store_true", help="print JSON")
        if action is _show:
            sub.add_argument("key", help="a key, or enough of its start")
        if action is _prune:
            sub.add_argument("--older-than", type=_age, metavar="TIME", help="such as 30d")
            sub.add_argument("--damaged", action="store_true", help="those that fail verify")
            sub.add_argument("--yes", action="store_true", help="delete; without it, only list")
    sub = actions.add_parser("copy", help=_copy.__doc__)
    sub.set_defaults(action=_copy)
    sub.add_argument("cache_dir", metavar="SOURCE", help="a folder, or a postgresql:// URL")
    sub.add_argument("target", metavar="TARGET", help="the same; a folder is made if need be")


def run(options: argparse.Namespace) -> int:
    store = inputs.existing_store(options.cache_dir)
    with shelf.store_errors(f"use {store}", passing=BrokenPipeError):
        status: int = options.action(store, options)
    return status


def _list(store: Store, options: argparse.Namespace) -> int:
    """one line for each recording, oldest first"""
    rows = []
    for _, _, found in shelf.scan(store):
        if isinstance(found, StoreError):
            print(inert(str(found)), file=sys.stderr)
        else:
            rows.append(_row(found))
    rows.sort(key=lambda row: row["time"])
    if options.json:
        for row in rows:
            print_json(row)
    elif rows:
        short = ([row["key"][:12], *list(row.values())[1:]] for row in rows)
        print_table([[name.upper() for name in rows[0]], *short])
    else:
        print(f"There are no recordings in {store}.")
    return 0


def _show(store: Store, options: argparse.Namespace) -> int:
    """one recording, with every attempt"""
    start = options.key.replace("\\", "/").rpartition("/")[2].removesuffix(".json").lower()
    keys = list(shelf.keys(store, start))
    if len(keys) != 1 or (recording := shelf.load(store, keys[0])) is None:
        raise ConfigError(
            f"{counted(len(keys), 'recording')} in {store} match {start!r}. "
            "See `trueup cache list`."
        )
    if options.json:
        print_json(json.loads(shelf.read(store, keys[0]) or b"null"))
    else:
        print(inert("\n".join([shelf.locate(store, keys[0]), *_described(recording)])))
    return 0


def _verify(store: Store, options: argparse.Namespace) -> int:
    """check every recording and attachment; exit 1 if any is damaged"""
    total, faults = 0, []
    for _, _, found in shelf.scan(store):
        total += 1
        if isinstance(found, StoreError):
            faults.append(str(found))
    faults += [f"{store}/{name} does not match its digest." for name in _bad_attachments(store)]
    print(inert("\n".join([*faults, f"{counted(total, 'recording')}, {len(faults)} damaged"])))
    return 1 if faults else 0


def _prune(store: Store, options: argparse.Namespace) -> int:
    """list old or damaged recordings, and with --yes delete them"""
    if options.older_than is None and not options.damaged:
        raise ConfigError("Say what to prune: --older-than TIME, --damaged, or both.")
    doomed: dict[str, tuple[str, bytes | None]] = {}
    freed: set[str] = set()
    kept: set[str] = set()
    for key, data, found in shelf.scan(store):
        if isinstance(found, StoreError):
            if options.damaged and isinstance(found, CorruptRecord):
                doomed[shelf.name_of(key)] = "damaged", _fingerprint(data)
            continue
        last = _last_time(found)
        age = time.time() - calendar.timegm(time.strptime(last, TIME))
        is_old = options.older_than is not None and age > options.older_than
        if is_old:
            doomed[shelf.name_of(key)] = f"recorded {last}", _fingerprint(data)
        (freed if is_old else kept).update(shelf.attachments_of(found))
    reasons = dict.fromkeys(sorted(freed - kept), "attached only to those")
    reasons |= dict.fromkeys(_bad_attachments(store) if options.damaged else (), "damaged")
    for name, reason in reasons.items():
        if (data := store.get(name)) is not None:
            doomed[name] = reason, _fingerprint(data)
    print_table([f"{store}/{name}", reason] for name, (reason, _) in doomed.items())
    if not options.yes:
        print(
            f"Would delete {counted(len(doomed), 'file')}. Add --yes to delete."
            if doomed
            else "Nothing to delete."
        )
        return 0
    deleted = 0
    for name, (_, fingerprint) in doomed.items():
        data = store.get(name)  # one that was recorded again since the scan stays
        deleted += _fingerprint(data) == fingerprint and store.swap(name, data, None)
    print(f"Deleted {counted(deleted, 'file')}.")
    return 0


def _copy(store: Store, options: argparse.Namespace) -> int:
    """add recordings and attachments to another store; exit 1 if any is damaged or differs"""
    target = open_store(options.target)
    counts: Counter[str] = Counter()
    with shelf.store_errors(f"copy {store} to {target}", passing=BrokenPipeError):
        for kind, outcome, fault in copying.copy(store, target):
            counts[kind if outcome == "copied" else outcome] += 1
            if fault:
                print(inert(fault))
    new = " and ".join(counted(counts[kind], kind) for kind in ("recording", "attachment"))
    rest = f"{counts['present']} already there, {counts['different']} different"
    print(inert(f"Copied {new} to {target}: {rest}, {counts['damaged']} damaged."))
    return 1 if counts["different"] or counts["damaged"] else 0


def _age(text: str) -> float:
    if text.strip()[-1:].isdigit():  # someone who means days must not lose all but a few seconds
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit, as in {text}d")
    return inputs.duration(text)


def _fingerprint(data: bytes | None) -> bytes | None:
    return None if data is None else sha256(data).digest()


def _bad_attachments(store: Store) -> Iterator[str]:
    for name, _ in shelf.attachments(store):
        if not shelf.is_intact(name, store.get(name) or b""):
            yield name


def _last_time(recording: Recording) -> str:
    return max(exchange.time for exchange in recording.exchanges)


def _row(recording: Recording) -> dict[str, Any]:
    request, exchanges = recording.request, recording.exchanges
    return {
        "key": recording.key,
        "time": _last_time(recording),
        "model": f"{request['provider']}/{request['model']}",
        "output": one_line(exchanges[0].output, 30),
        "outcome": ",".join(map(_outcome, exchanges)),
        "attempts": sum(len(exchange.attempts) for exchange in exchanges),
        "tokens": sum(Usage.of(exchange.usage).total_tokens for exchange in exchanges),
        "prompt": one_line(shelf.text_of(request["messages"][-1]), 50),
    }


def _outcome(exchange: Exchange) -> str:
    return "ok" if exchange.failure is None else exchange.failure[0]


def _described(recording: Recording) -> Iterator[str]:
    for name, value in recording.request.items():
        if name != "messages":
            yield f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
    for turn in recording.request["messages"]:
        yield f"\n[{turn['role']}]\n{shelf.text_of(turn)}"
    for exchange in recording.exchanges:
        yield f"\n== {exchange.time}  {_outcome(exchange)}  {Usage.of(exchange.usage)!r}"
        for number, attempt in enumerate(exchange.attempts, 1):
            fixes = f", fixed: {', '.join(attempt.fixes)}" if attempt.fixes else ""
            yield f"\n[attempt {number}, {attempt.finish}{fixes}]\n{attempt.text}"
            if attempt.problems:
                yield f"[rejected]\n{describe(attempt.problems)}"
        if exchange.failure is None:
            yield f"\n[accepted]\n{exchange.accepted}"
