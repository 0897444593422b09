"""Fields that an ``AliasPath`` takes from deeper in the object."""

from __future__ import annotations

from typing import Any

from trueup.attempts import quote
from trueup.replies.data import is_empty, shown
from trueup.replies.notes import Notes
from trueup.replies.shape import Path, Shape

_ABSENT, _BLOCKED = object(), object()


def rerouted(data: dict[str, Any], record: Shape, notes: Notes) -> dict[str, Any]:
    """``data`` with each field that came under its own name moved to its path.

    pydantic's JSON Schema shows such a field under its name, which its validator does not read.
    """
    for field, routes in record.routes.items():
        if field in data and field not in record.slots and _at(data, routes[0]) is _ABSENT:
            moved = _placed({k: v for k, v in data.items() if k != field}, routes[0], data[field])
            if moved is not _BLOCKED:
                notes.fixes.append("alias_path")
                data = moved
    return data


def check_routes(fitted: dict[str, Any], record: Shape, path: Path, notes: Notes) -> None:
    """pydantic takes the first path that leads somewhere, and else the default, in silence."""
    for routes in record.routes.values():
        found = [_at(fitted, route) for route in routes]
        values = [each for each in found if each is not _ABSENT and each is not _BLOCKED]
        if other := [each for each in values if each != values[0]]:
            message = "This field is given under two keys, with different values. Give it once."
            where = (*path, *routes[found.index(values[0])])
            notes.reject(
                "duplicate_key", message, where, f"{shown(values[0])} and {shown(other[0])}"
            )
        elif not values and _BLOCKED in found:
            head, *rest = routes[found.index(_BLOCKED)]
            message = f"The value belongs inside this one, at [{']['.join(map(quote, rest))}]."
            notes.reject("misplaced_key", message, (*path, head), shown(fitted[str(head)]))


def _at(data: Any, route: Path) -> Any:
    for step in route:
        if isinstance(step, str) and isinstance(data, dict):
            data = data.get(step, _ABSENT)
        elif isinstance(step, int) and isinstance(data, list):
            data = data[step] if -len(data) <= step < len(data) else _ABSENT
        else:
            return _ABSENT if data is _ABSENT or is_empty(data) else _BLOCKED
    return data


def _placed(data: Any, route: Path, value: Any) -> Any:
    """A copy of ``data`` with ``value`` at a route that is absent, or ``_BLOCKED``."""
    if not route:
        return value
    step = route[0]
    if isinstance(step, str):
        members = data or {}
        below = _placed(members.get(step), route[1:], value)
        return below if below is _BLOCKED else {**members, step: below}
    items = data or []
    if not 0 <= step <= len(items):
        return _BLOCKED
    below = _placed(items[step] if step < len(items) else None, route[1:], value)
    return below if below is _BLOCKED else [*items[:step], below, *items[step + 1 :]]
