"""The report on an event log. Each consumer is a node, and each attempt at an event a step."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trueup import credentials
from trueup.errors import ConfigError
from trueup.events import envelope
from trueup.events.envelope import Event
from trueup.events.journal import Journal
from trueup.events.protocol import Log
from trueup.events.status import Status, status
from trueup.flow.bills import Bill
from trueup.report.texts import Texts
from trueup.report.view import Call, View, render
from trueup.store.protocol import Store
from trueup.store.recording import TIME

Origins = dict[str | None, tuple[str, str]]  # by an event's id: who sent it, and its type


@dataclass
class _Attempt:
    first: Event
    last: Event | None = None
    repairs: list[str] = field(default_factory=list)


def report_log(log: Log, stores: Sequence[Store] = ()) -> str:
    """``stores`` are searched for the recordings that its replies name."""
    address = log.address
    is_file = os.path.isabs(address)
    title = os.path.basename(address) if is_file else credentials.public_url(address)
    origins: Origins = {}
    attempts: dict[tuple[Any, ...], _Attempt] = {}
    with Journal(log) as journal:
        consumers = status(journal)
        for event in journal.events():
            meta = event.meta
            if event.type[0] != "_":
                origins[event.id] = meta.get("consumer", event.source), event.type
            if event.is_outcome or event.type in (envelope.STARTED, envelope.REJECTED):
                job = event.parent or event.thread, meta.get("replay"), meta.get("attempt")
                attempt = attempts.setdefault((meta.get("consumer"), *job), _Attempt(event))
                if event.type == envelope.REJECTED and "counts" not in meta:
                    attempt.repairs.append(_message(event))
                elif event.type != envelope.STARTED:
                    attempt.last = event
    if not origins and not attempts and not consumers:
        raise ConfigError(
            f"{title} holds no event. Name an event log, as `trueup dispatch` writes."
        )
    calls = sum(_is_call(attempt.last) for attempt in attempts.values() if attempt.last)
    view = View(Texts(), "log", title, calls)
    _add_consumers(view, consumers, origins)
    latest = {name[:3]: attempt for name, attempt in attempts.items()}
    for name, attempt in attempts.items():
        if name[0] is not None:
            _add(view, attempt, origins, stores, is_latest=latest[name[:3]] is attempt)
    for attempt in attempts.values():
        _link(view, attempt.first, origins)
    return render([view])


def _add_consumers(view: View, consumers: list[Status], origins: Origins) -> None:
    for each in consumers:
        counts = {"done": each.done, "failed": len(each.failures), "pending": each.pending}
        counts["waiting"] = each.waiting
        standing = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
        found = "failed" if each.failures else "pending" if each.pending or each.waiting else "done"
        view.nodes[each.consumer] = {"status": found, "standing": standing or "no events"}
        for event in each.failures:
            message = f"{_message(event)}\nTo run it again: trueup redrive {event.id}"
            view.add_unfinished(each.consumer, _target(event, origins), "failed", message)


def _add(
    view: View, attempt: _Attempt, origins: Origins, stores: Sequence[Store], is_latest: bool
) -> None:
    first, last = attempt.first, attempt.last
    node, start = first.meta["consumer"], first.seconds
    view.nodes.setdefault(node, {})
    step = {"node": node, "target": _target(first, origins), "start": start}
    step["attempt"] = first.meta.get("attempt")
    if last is None:
        return view.add_step(step | {"status": "running" if is_latest else "interrupted"}, [])
    step["seconds"] = round(max(last.seconds - start, 0), 6)
    step["status"] = "retrying" if not last.is_outcome else "failed" if last.error else "done"
    calls = []
    if _is_call(last):
        calls.append(call := _call(last, stores))
        call.start, call.seconds = start, step["seconds"]
        if call.exchange is None:
            call.notes += (f"A reply was rejected. {message}" for message in attempt.repairs)
    return view.add_step(step, calls, _message(last))


def _is_call(event: Event) -> bool:
    return "usage" in event.meta or "recording" in event.meta


def _call(event: Event, stores: Sequence[Store]) -> Call:
    meta = event.meta
    key = meta.get("recording")
    call = Call(
        model=str(meta.get("model", "unknown")),
        output=event.type if event.type[0] != "_" else "",
        usage=_bill(meta.get("usage", {})),
        key=key if isinstance(key, str) else None,
        cached=meta.get("cached") is True,
        error=str(event.error.get("kind")) if event.error else "",
        choices=[f"thread {event.thread}"],
        answer="" if event.error else json.dumps(event.payload, ensure_ascii=False),
        is_retry=meta.get("attempt", 1) > 1 or meta.get("replay", 0) > 0,
    )
    call.look_up(stores, time.strftime(TIME, time.gmtime(event.seconds + 1)))
    if call.cached:  # the log has only what was spent
        call.usage = Bill.of(call.exchange.usage) if call.exchange else Bill(1, unpriced=1)
    elif call.usage.unpriced and call.repairs:  # a part cannot be better known than the whole
        call.repairs = call.repairs._replace(priced_usd=0.0, unpriced=call.repairs.requests)
    return call


def _bill(usage: dict[str, Any]) -> Bill:
    """Other programs write to a log too, so a figure can be missing or be anything."""
    figures = {
        name: value
        for name, value in usage.items()
        if type(value) in (int, float) and 0 <= value < math.inf
    }
    requests, unknown = int(figures.get("requests", 1)), int(figures.get("unknown", 0))
    tokens = (int(figures.get(name, 0)) for name in Bill._fields[1:5])
    cost = figures.get("cost_usd")
    # Where the cost is known, the requests that reported no usage are those that got an error.
    rest = (0.0, requests, 0) if cost is None else (cost, 0, unknown)
    return Bill._make([requests, *tokens, *rest])


def _link(view: View, event: Event, origins: Origins) -> None:
    """An event that no consumer sent enters the graph by its type."""
    for cause in event.meta.get("members") or [event.parent]:
        if cause in origins and "consumer" in event.meta:
            sender, type = origins[cause]
            if sender not in view.nodes or view.nodes[sender].get("kind") == "event":
                view.nodes.setdefault(sender := type, {"kind": "event"})
            view.edges[sender, event.meta["consumer"]] = None


def _target(event: Event, origins: Origins) -> str:
    cause = origins[event.parent][1] if event.parent in origins else "group"
    return f"{event.meta['consumer']}@{cause} {(event.parent or event.thread)[-8:]}"


def _message(event: Event) -> str:
    return f"{event.error.get('kind')}: {event.error.get('message')}" if event.error else ""
