"""What commands print, and the status that they exit with."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from trueup import credentials
from trueup.errors import ConfigError, ProviderError, StoreError, TrueupError

if TYPE_CHECKING:
    from trueup.schema import Target

EXIT_BY_CLASS = {ConfigError: 2, ProviderError: 6, StoreError: 9}
EXIT_BY_KIND = {"invalid_output": 3, "truncated": 4, "refused": 5, "budget": 7, "cache_miss": 8}
EXIT_BY_KIND |= {"incomplete": 10, "task_failed": 11, "permission_denied": 12, "max_turns": 13}
EXIT_BY_KIND |= {"timeout": 14, "crashed": 15, "cli_missing": 16, "cli_version": 17}
EXIT_BY_KIND |= {"unknown_session": 18, "outcome_unknown": 19, "already_done": 20, "cancelled": 130}

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def report(error: TrueupError) -> int:
    """Print a failure on standard error, and return its exit status."""
    print(inert(credentials.scrub_excerpt(f"trueup: {error.kind}: {error}")), file=sys.stderr)
    by_class = (status for cls, status in EXIT_BY_CLASS.items() if isinstance(error, cls))
    return next(by_class, EXIT_BY_KIND.get(error.kind, 1))


def inert(text: str) -> str:
    """Text that a terminal shows and does not obey. In a JSON string it keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int) -> str:
    text = " ".join(text[: width * 4].split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def as_data(target: Target[Any], value: object) -> object:
    """A validated value as JSON data, with the keys that its schema has."""
    adapter = getattr(target, "adapter", None)
    return value if adapter is None else adapter.dump_python(value, mode="json", by_alias=True)


def print_json(data: object) -> None:
    print(inert(json.dumps(data, ensure_ascii=False)))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[inert(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
