"""What the page shows of one run, folder or log: its nodes, their steps, and each step's calls."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trueup.errors import ConfigError, StoreError
from trueup.flow.bills import Bill, total
from trueup.report.page import page
from trueup.report.texts import Texts
from trueup.store import shelf
from trueup.store.protocol import Store
from trueup.store.recording import Exchange, Recording

Data = dict[str, Any]

MAX_CALLS = 100_000
MAX_PLAIN_STEPS = 20_000  # that succeeded with no call, and so only fill the timeline

_PARTS = ("model.js", "answer.js", "graph.js", "timeline.js", "calls.js", "compare.js", "report.js")
_ASSETS = [f"assets/{name}" for name in ("report.css", *_PARTS)]
_MISSING = (
    "Its recording was not found, so the prompt and the replies cannot be shown. It may have been "
    "pruned or never written. If it lies elsewhere, give --cache-dir, or name the workflow."
)
_UNRECORDED = "This outcome has no recording, as is so after a provider's error."
_REPLACED = "The call was recorded again, so the replies below are those of another exchange."


@dataclass
class Call:
    """``usage`` was saved if the call was ``cached``. ``miss`` says why it was not."""

    model: str
    output: str
    usage: Bill
    key: str | None = None
    cached: bool = False
    start: float | None = None
    seconds: float | None = None
    error: str = ""
    repairs: Bill | None = None  # if they are known without the recording
    is_retry: bool = False
    miss: str = ""
    diff: str = ""
    choices: Sequence[str] = ()
    request: Mapping[str, Any] | None = None
    exchange: Exchange | None = None
    answer: str = ""  # if it is known without the recording
    notes: list[str] = field(default_factory=list)

    def look_up(self, stores: Sequence[Store], recorded_by: str) -> None:
        """Find the request, and the exchange that this call made or replayed by that time."""
        try:
            recording = find_recording(stores, self.key)
        except StoreError:
            self.notes.append("Its recording cannot be read. `trueup cache verify` says why.")
            return
        if recording is None:
            self.notes.append(_UNRECORDED if self.error else _MISSING)
            return
        self.request = recording.request
        alike = [e for e in recording.exchanges if (e.failure or [""])[0] == self.error]
        tokens = self.usage.tokens
        own = [
            exchange
            for exchange in alike
            if exchange.time <= recorded_by
            and tokens in (0, sum(u.input_tokens + u.output_tokens for u in exchange.usage))
        ]
        self.exchange = next(iter(own or alike), None)
        if not own:
            self.notes.append(_REPLACED if alike else _UNRECORDED)
        elif self.repairs is None:
            self.repairs = repairs_in(own[0])

    def bills(self) -> dict[str, Bill]:
        """Its usage by cause. Each request is under exactly one."""
        usage = self.usage
        if self.cached or self.error:
            return {"saved" if self.cached else "failed": usage}
        errors = Bill(requests=usage.unanswered, unanswered=usage.unanswered)
        parts = {"repairs": self.repairs or Bill(), "retries": errors}
        cause, rest = "retries" if self.is_retry else "first", usage.less(*parts.values())
        parts[cause] = total([rest, parts.get(cause, Bill())])
        return {cause: bill for cause, bill in parts.items() if bill.requests > 0}


class View:
    """``kind`` is run, recordings or log."""

    def __init__(self, texts: Texts, kind: str, title: str, calls: int, **facts: Any) -> None:
        if calls > MAX_CALLS:
            raise ConfigError(
                f"{title} has {calls:,} calls, and a page holds up to {MAX_CALLS:,}. For figures, "
                "use `trueup describe`, `trueup cache list` or `trueup events`."
            )
        self._plain_steps = 0
        self.texts = texts
        self.nodes: dict[str, Data] = {}
        self.edges: dict[tuple[str, str], None] = {}
        self.steps: list[Data] = []
        self.calls: list[Data] = []
        self.unfinished: list[Data] = []
        self.warnings: list[str] = []
        self.facts = {"kind": kind, "title": title, **facts}

    def add_step(self, step: Data, calls: Sequence[Call], message: str = "") -> None:
        """A step has a ``node``, ``target``, ``status``, ``start``, ``seconds`` and ``attempt``."""
        if not calls and step["status"] == "done":
            self._plain_steps += 1
            if self._plain_steps > MAX_PLAIN_STEPS:
                return
        self.calls += ({"step": len(self.steps), **self._call(call)} for call in calls)
        self.steps.append(step | _given({"message": self.texts.add(message)}))

    def add_unfinished(self, node: str, target: str, status: str, message: str) -> None:
        text = self.texts.add(message)
        self.unfinished.append({"node": node, "target": target, "status": status, "message": text})

    def data(self) -> Data:
        nodes = [{"name": name, **node} for name, node in self.nodes.items()]
        lists = {name: getattr(self, name) for name in ("steps", "calls", "unfinished", "warnings")}
        lists["undrawn"] = max(self._plain_steps - MAX_PLAIN_STEPS, 0)
        return {**self.facts, "nodes": nodes, "edges": list(self.edges), **lists}

    def _call(self, call: Call) -> Data:
        add = self.texts.add
        plain = "model", "output", "cached", "start", "seconds", "error", "miss", "choices"
        data = {name: getattr(call, name) for name in plain}
        data |= {"key": (call.key or "")[:16], "bills": call.bills(), "diff": add(call.diff)}
        data["notes"] = list(map(add, call.notes))
        data["accepted"] = add((call.exchange and call.exchange.accepted) or call.answer)
        if call.request is not None:
            settings = {name: value for name, value in call.request.items() if name != "messages"}
            data["settings"] = add(json.dumps(settings, ensure_ascii=False))
            turns = call.request.get("messages", ())
            data["prompt"] = [[turn["role"], add(shelf.text_of(turn))] for turn in turns]
        if (exchange := call.exchange) is not None:
            data["replies"] = [
                _given(
                    {
                        "text": add(attempt.text),
                        "finish": attempt.finish != "stop" and attempt.finish,
                        "fixes": attempt.fixes,
                        "bill": Bill.of(attempt.usage.lines),
                        "problems": [
                            [p.where, p.code, add(p.message), add(p.got or "")]
                            for p in attempt.problems
                        ],
                    }
                )
                for attempt in exchange.attempts
            ]
            data["failure"] = add(exchange.failure[1] if exchange.failure else "")
            data["tools"] = (exchange.details or {}).get("tool_counts")
        return _given(data)


def find_recording(stores: Sequence[Store], key: str | None) -> Recording | None:
    if not key or not re.fullmatch("[0-9a-f]{64}", key):  # a log can name anything
        return None
    return next(filter(None, (shelf.load(store, key) for store in stores)), None)


def repairs_in(exchange: Exchange) -> Bill:
    return Bill.of(line for attempt in exchange.attempts[1:] for line in attempt.usage.lines)


def render(views: Sequence[View], comparison: Data | None = None) -> str:
    """The views share their texts."""
    texts, shortened = views[0].texts.finished()
    data = {"views": [view.data() for view in views], "comparison": comparison}
    title = f"{views[-1].facts['title']} · trueup report"
    return page(title, {**data, "texts": texts, "shortened": shortened}, _ASSETS)


def _given(data: Data) -> Data:
    """Without what is empty, which keeps a page of many calls small."""
    return {name: value for name, value in data.items() if value}
