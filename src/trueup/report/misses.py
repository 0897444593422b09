"""Why a call was not replayed, found by setting it beside the call that an earlier run made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

from trueup.errors import StoreError
from trueup.flow.entries import CallNote, node_of
from trueup.flow.forecast import prompt_changes
from trueup.flow.run import Run
from trueup.report.view import Call, Data, find_recording
from trueup.store.nearest import difference, distance
from trueup.store.protocol import Store

_FIELDS = {"history": "the session so far", "reads": "the files that it reads"}
_FIELDS |= {"messages": "the prompt", "params": "the parameters", "schema": "the output type"}
MAX_WEIGHED = 400  # pairs of calls in one stretch of a body


class Misses:
    """``earlier`` comes newest first, and is read only as far as is needed."""

    def __init__(self, earlier: Iterable[Run], run: Data) -> None:
        self._earlier, self._forced = iter(earlier), set(run["force"])
        self._calls: dict[str, list[CallNote]] = {}
        self._nodes: set[str] = set()
        self._makers: dict[str | None, list[str]] = {}
        self._moved: dict[str | None, bool] = {}
        for attempt in run["attempts"]:
            for note in attempt["calls"]:
                self._makers.setdefault(note["key"], []).append(attempt["target"])

    def explain(
        self, calls: Sequence[Call], notes: Sequence[Any], target: str, stores: Sequence[Store]
    ) -> None:
        """Give each live call of one attempt its ``miss`` and ``diff``."""
        pairs = None
        for place, call in enumerate(calls):
            call.miss = "" if call.cached else self._plain_cause(call, target)
            if call.cached or call.miss:
                continue
            before = self._before(target)
            # With positions for keys, an inserted item takes the name of the one that it displaces.
            left = [then for then in before if not self._has_moved(then["key"])]
            if pairs is None:
                pairs = dict(_pairs(left, calls, notes, stores))
            if place in pairs:
                _compare(call, notes[place], pairs[place], stores)
            elif "@" in target and not left:
                call.miss = "A new item"
            elif len(calls) > len(before):
                call.miss = "One call more than in the earlier run"
            else:
                call.miss = "No earlier run made this call"

    def _plain_cause(self, call: Call, target: str) -> str:
        """Empty if it takes an earlier call to explain this one."""
        if call.is_retry:
            return "It failed earlier in this run"
        if self._forced & {target, node_of(target)}:
            return "It was forced"
        if not (before := self._before(target)):
            is_item = node_of(target) in self._nodes
            return "A new item" if is_item else "No earlier run made this call"
        if same := [then for then in before if then["key"] == call.key]:
            failed = "error" in same[-1]
            return "It failed in an earlier run" if failed else "The same request, made afresh"
        return ""

    def _has_moved(self, key: str | None) -> bool:
        """Whether a node or item that did not make this call before has made it now."""
        if key not in self._moved:
            self._moved[key] = any(
                all(then["key"] != key for then in self._before(target))
                for target in self._makers.get(key, ())
            )
        return self._moved[key]

    def _before(self, target: str) -> list[CallNote]:
        while target not in self._calls:
            with suppress(StoreError):  # another run's damage must not cost this one its report
                if (run := next(self._earlier, None)) is None:
                    return []
                made = {e["target"]: e["calls"] for e in run.history() if e.get("calls")}
                self._calls = made | self._calls
                self._nodes.update(map(node_of, made))
        return self._calls[target]


def _pairs(
    before: Sequence[CallNote], calls: Sequence[Call], notes: Sequence[Any], stores: Sequence[Store]
) -> Iterator[tuple[int, CallNote]]:
    """The place of each call that stands for an earlier one. Unchanged calls are the landmarks."""
    old, new = [then["key"] for then in before], [call.key for call in calls]
    kept = set(old) & set(new)
    for _, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        gone = [then for then in before[a:b] if then["key"] not in kept]
        come = [place for place in range(c, d) if new[place] not in kept]
        if len(gone) == len(come):
            yield from zip(come, gone, strict=True)
        elif 0 < len(gone) * len(come) <= MAX_WEIGHED:
            rows = [_distances(then, come, calls, notes, stores) for then in gone]
            for then, row in zip(gone, rows, strict=True):
                column = row.index(least := min(row))
                rivals = [*row, *(other[column] for other in rows if other is not row)]
                if sum(far <= least for far in rivals) == 1:  # each is the other's nearest
                    yield come[column], then


def _distances(
    then: CallNote,
    places: Sequence[int],
    calls: Sequence[Call],
    notes: Sequence[Any],
    stores: Sequence[Store],
) -> list[float]:
    old, found = _request(then, stores), []
    for place in places:
        new = calls[place].request
        far = distance(old, dict(new)) if old and new else 1.0
        found.append(far + 2 * (_kind(then) != _kind(notes[place])))
    return found


def _kind(note: CallNote) -> object:
    return note["output"], [lineage["spec"] for lineage in note.get("prompts", ())]


def _request(note: CallNote, stores: Sequence[Store]) -> Data | None:
    with suppress(StoreError):
        if recording := find_recording(stores, note["key"]):
            return recording.request
    return None


def _compare(call: Call, note: CallNote, then: CallNote, stores: Sequence[Store]) -> None:
    fields = ["model"] if then["model"] != note["model"] else []
    if call.request is not None and (old := _request(then, stores)):
        fields, diff = difference(old, dict(call.request))
        call.diff = "\n".join(diff)
    changes = [change.removeprefix("changed: ") for change in prompt_changes(then, note)]
    changes += [_FIELDS.get(f, f"the {f}") for f in fields if not (changes and f == "messages")]
    call.miss = f"A change to {'; '.join(changes) or 'the request'}"
