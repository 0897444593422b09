"""A validator's errors, put so that a model can act on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from trueup.attempts import Problem
from trueup.errors import InvalidReply
from trueup.replies.plan import plan_for
from trueup.replies.shape import Path, Shape
from trueup.schema.target import PydanticTarget, Target


class _Place(NamedTuple):
    """A path in the reply, and the first untagged union on it: how deep, and which branch."""

    path: Path
    depth: int = 0
    branch: str | int | None = None


def rejection(problems: Iterable[Problem], fixes: Iterable[str] = ()) -> InvalidReply:
    error = InvalidReply(dict.fromkeys(map(_sendable, problems)))
    vars(error)["fixes"] = tuple(dict.fromkeys(fixes))
    return error


def _sendable(problem: Problem) -> Problem:
    """Without the half of a surrogate pair that a quoted key or value may hold."""

    def whole(part: Any) -> Any:
        return part.encode(errors="replace").decode() if isinstance(part, str) else part

    return problem._replace(path=tuple(map(whole, problem.path)), got=whole(problem.got))


def tidy(problems: Sequence[Problem], target: Target[Any]) -> list[Problem]:
    """The problems with paths as in the reply, and for a union only its nearest branches."""
    if not isinstance(target, PydanticTarget):
        return list(problems)
    return tidy_under(problems, target.derive(plan_for).shape)


def tidy_under(problems: Sequence[Problem], shape: Shape) -> list[Problem]:
    groups: dict[Path | int, dict[Any, list[Problem]]] = {}
    for index, problem in enumerate(problems):
        place = _locate(problem.path, shape) or _Place(_unlabelled(problem.path))
        group = index if place.branch is None else place.path[: place.depth]
        branches = groups.setdefault(group, {})
        branches.setdefault(place.branch, []).append(problem._replace(path=place.path))
    return [each for at, group in groups.items() for each in _nearest(at, list(group.values()))]


def _nearest(at: Path | int, branches: list[list[Problem]]) -> list[Problem]:
    entered = [found for found in branches if any(problem.path != at for problem in found)]
    if entered:
        return min(entered, key=_distance)
    messages = dict.fromkeys(problem.message for found in branches for problem in found)
    return [branches[0][0]._replace(message=", or: ".join(messages))]


def _distance(problems: list[Problem]) -> tuple[int, ...]:
    codes = [problem.code for problem in problems]
    return codes.count("literal_error"), codes.count("missing"), len(codes)


def _locate(location: Path, shape: Shape) -> _Place | None:
    if not location:
        return _Place(())
    step, rest = location[0], location[1:]
    match shape.kind:
        case "nullable" | "custom":
            return _locate(location, shape.inner)
        case "union":
            return _in_union(location, shape)
        case "record" if step in shape.slots:
            below = _locate(rest, shape.slots[str(step)].shape)
        case "record" if not rest:
            below = _Place(())
        case "array" if isinstance(step, int):
            below = _locate(rest, shape.item(step))
        case "mapping":
            below = _Place(()) if rest[:1] == ("[key]",) else _locate(rest, shape.inner)
        case _:
            return None
    return below and _Place((step, *below.path), below.depth + 1, below.branch)


def _in_union(location: Path, union: Shape) -> _Place | None:
    label = location[0]
    if label in union.tags:
        return _locate(location[1:], union.branches[union.tags.index(label)])
    labelled = union.name != "unlabelled"
    named = [each for each in union.branches if each.name == label]
    for branch in named or union.branches:
        if place := _locate(location[labelled:], branch):
            return _Place(place.path, 0, label) if labelled else place
    return None


def _unlabelled(location: Path) -> Path:
    """For a part of the type that shapes do not cover: drop what looks like pydantic's label."""
    label = r"(?:[\w-]*\[.*\]|(?:constrained-)?(?:str|int|float|bool|bytes))"
    return tuple(step for step in location if not re.fullmatch(label, str(step)))
