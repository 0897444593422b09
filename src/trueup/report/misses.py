"""Why a call was not replayed, found by setting it beside the call that an earlier run made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from trueup.errors import StoreError
from trueup.flow.entries import CallNote, node_of
from trueup.flow.forecast import prompt_changes
from trueup.flow.run import Run
from trueup.report.view import Call, find_recording
from trueup.store.nearest import difference
from trueup.store.protocol import Store

_FIELDS = {"history": "the session so far", "reads": "the files that it reads"}
_FIELDS |= {"messages": "the prompt", "params": "the parameters", "schema": "the output type"}


class Misses:
    """``earlier`` comes newest first, and is read only as far as is needed."""

    def __init__(self, earlier: Iterable[Run], forced: Sequence[str]) -> None:
        self._earlier, self._forced = iter(earlier), set(forced)
        self._calls: dict[str, list[CallNote]] = {}
        self._nodes: set[str] = set()

    def explain(
        self, call: Call, note: Any, target: str, place: int, stores: Sequence[Store]
    ) -> None:
        """Give a live call its ``miss`` and ``diff``. It is at ``place`` among its attempt's."""
        if call.is_retry:
            call.miss = "It failed earlier in this run"
        elif self._forced & {target, node_of(target)}:
            call.miss = "It was forced"
        elif not (before := self._before(target)):
            is_item = node_of(target) in self._nodes
            call.miss = "A new item" if is_item else "No earlier run made this call"
        elif same := [then for then in before if then["key"] == call.key]:
            failed = "error" in same[-1]
            call.miss = "It failed in an earlier run" if failed else "The same request, made afresh"
        elif place >= len(before):
            call.miss = "One call more than in the earlier run"
        else:
            _compare(call, note, before[place], stores)

    def _before(self, target: str) -> list[CallNote]:
        while target not in self._calls:
            with suppress(StoreError):  # another run's damage must not cost this one its report
                if (run := next(self._earlier, None)) is None:
                    return []
                made = {e["target"]: e["calls"] for e in run.history() if e.get("calls")}
                self._calls = made | self._calls
                self._nodes.update(map(node_of, made))
        return self._calls[target]


def _compare(call: Call, note: CallNote, then: CallNote, stores: Sequence[Store]) -> None:
    fields = ["model"] if then["model"] != note["model"] else []
    with suppress(StoreError):
        if call.request is not None and (old := find_recording(stores, then["key"])):
            fields, diff = difference(old.request, dict(call.request))
            call.diff = "\n".join(diff)
    changes = [change.removeprefix("changed: ") for change in prompt_changes(then, note)]
    changes += [_FIELDS.get(f, f"the {f}") for f in fields if not (changes and f == "messages")]
    call.miss = f"A change to {'; '.join(changes) or 'the request'}"
