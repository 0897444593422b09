"""Follows a ``$ref`` within its own schema."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote


def resolve(root: Any, pointer: object) -> Any:
    """What a ``$ref`` within the schema leads to, or ``None``."""
    if not isinstance(pointer, str):
        return None
    start, *steps = unquote(pointer).split("/")
    node: Any = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return node
