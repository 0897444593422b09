"""Which results differ between two runs, and what each cost."""

from __future__ import annotations

from dataclasses import dataclass

from trueup.flow import values
from trueup.flow.entries import usage_of
from trueup.flow.run import Run
from trueup.usage import Usage


@dataclass(frozen=True)
class RunDiff:
    """Nodes and items, by name. ``added`` have a result only in the second run.

    ``spent`` is what each run paid, and ``whole`` what its results would cost with no replay.
    """

    changed: list[str]
    added: list[str]
    removed: list[str]
    unchanged: int
    spent: tuple[Usage, Usage]
    whole: tuple[Usage, Usage]

    @property
    def cost_usd(self) -> float | None:
        """How much more the second run spent, or ``None`` if a price is unknown."""
        first, second = (usage.cost_usd for usage in self.spent)
        return None if first is None or second is None else second - first

    @property
    def tokens(self) -> int:
        return self.spent[1].total_tokens - self.spent[0].total_tokens


def diff(first: Run, second: Run) -> RunDiff:
    old, new = _results(first), _results(second)
    changed = [target for target in new if old.get(target, new[target]) != new[target]]
    added = [target for target in new if target not in old]
    removed = [target for target in old if target not in new]
    unchanged = len(new) - len(changed) - len(added)
    spent, whole = (first.usage, second.usage), (_whole(first), _whole(second))
    return RunDiff(changed, added, removed, unchanged, spent, whole)


def _results(run: Run) -> dict[str, str]:
    """A digest of each finished node and item, in the order of the graph and the input."""
    found = {}
    for name in run.manifest["nodes"]:
        keys = run.latest[name].get("keys", []) if name in run.latest else []
        items = [f"{name}@{key}" for key in keys]
        for target in (*items, name):
            entry = run.latest.get(target)
            if entry is None or entry["status"] != "done":
                continue
            if "value" in entry:
                found[target] = values.digest(values.plain(entry["value"]))
            else:
                found[target] = entry.get("withheld") or values.digest(list(map(found.get, items)))
            if files := entry.get("attachments"):
                found[target] = values.digest([found[target], files])
    return found


def _whole(run: Run) -> Usage:
    usage = usage_of(call for entry in run.latest.values() for call in entry.get("calls", ()))
    return Usage.of(usage.lines) + usage.saved
