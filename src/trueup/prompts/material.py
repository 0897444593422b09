"""How data enters a prompt. This text is part of users' keys, so its form never changes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Literal

from pydantic_core import to_json

from trueup.prompts.template import PromptError, require

_BACKTICKS = re.compile("`{3,}")


def inject(value: object, title: str | None = None) -> str:
    """Text, JSON data or a model, in a fence that is longer than any in the content."""
    require("A title", title or "", str)
    language, body = ("text", value) if isinstance(value, str) else ("json", json_text(value, 2))
    heading = f"### {' '.join(title.split())}\n" if title else ""
    longest = max(map(len, _BACKTICKS.findall(heading + body)), default=2)
    fence = "`" * (longest + 1)
    return "".join([heading, fence, language, "\n", body, "\n", fence, "\n"])


def clip(text: str, limit: int, keep: Literal["start", "end", "both"] = "start") -> str:
    """At most ``limit`` characters of ``text``, and a mark that says how many were cut."""
    require("The text to clip", text, str)
    if type(limit) is not int or limit < 0:
        raise PromptError(f"limit must be a whole number of at least 0, not {limit!r}.")
    heads = {"start": limit, "end": 0, "both": (limit + 1) // 2}
    if keep not in heads:
        raise PromptError(f"keep is {keep!r}. Use one of: {', '.join(heads)}.")
    cut, head = len(text) - limit, heads[keep]
    if cut <= 0:
        return text
    return f"{text[:head]}[… {cut} of {len(text)} characters cut …]{text[head + cut :]}"


def json_text(value: object, indent: int | None = None) -> str:
    """JSON that is the same in every process."""
    try:
        return to_json(_ordered(value), indent=indent, by_alias=False).decode()
    except (ValueError, TypeError, RecursionError) as error:
        raise PromptError(
            f"This {type(value).__name__} is not text, JSON data or a pydantic model: {error}"
        ) from None


def _ordered(value: Any) -> Any:
    """Sort each set, whose order would change the key from one process to the next."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {name: _ordered(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=to_json)
    if isinstance(value, Iterator):
        raise TypeError("make a list of the iterator first")
    if not isinstance(value, type) and hasattr(value, "model_dump"):
        dumped = value.model_dump()
        ordered = _ordered(dumped)
        return value if ordered == dumped else ordered  # its own JSON serialisers, if they can be
    if not isinstance(value, type) and is_dataclass(value):
        return {field.name: _ordered(getattr(value, field.name)) for field in fields(value)}
    return value
