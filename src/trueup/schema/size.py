"""What a JSON Schema asks of a validator, found without writing its references out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trueup.errors import UnsupportedType
from trueup.schema.references import resolve

MAX_CHECKS = 500_000  # of one value
MANY = 100  # required keys of one object


def long_requirements(root: dict[str, Any]) -> list[set[str]]:
    lists = (node.get("required") for node in _objects(root))
    return [set(map(str, each)) for each in lists if isinstance(each, list) and len(each) > MANY]


def lacks_many(data: Any, requirements: list[set[str]]) -> bool:
    present = {key for node in _objects(data) for key in node}
    return any(len(required - present) > MANY for required in requirements)


def refuse_runaway(root: dict[str, Any]) -> None:
    """A few lines in which each ``anyOf`` names the next twice would be checked for ever."""
    counts: dict[int, int] = {}

    def checks(node: Any) -> int:
        if not isinstance(node, dict):
            return 0
        if id(node) not in counts:
            counts[id(node)] = 1  # for a cycle
            parts = [resolve(root, node.get("$ref")), *map(node.get, ("not", "if", "then", "else"))]
            for branches in map(node.get, ("allOf", "anyOf", "oneOf")):
                parts += branches if isinstance(branches, list) else ()
            counts[id(node)] = 1 + sum(map(checks, parts))
        return counts[id(node)]

    if any(checks(node) > MAX_CHECKS for node in _objects(root)):
        raise UnsupportedType(
            f"The JSON Schema would check one value against more than {MAX_CHECKS:,} of its "
            "parts. Remove the repeated references from its allOf, anyOf and oneOf."
        )


def _objects(root: Any) -> Iterator[dict[str, Any]]:
    waiting = [root]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
