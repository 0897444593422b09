"""How far a consumer has read, and what is unfinished before there. It is only a cache."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.events.errors import LogReplaced
from trueup.events.ids import derived
from trueup.events.lines import Mark

if TYPE_CHECKING:
    from trueup.events.protocol import Log
    from trueup.events.spec import Subscription


class Cursor(NamedTuple):
    """Every outcome that it relies on lies before ``proof``."""

    mark: Mark
    proof: Mark
    unfinished: list[str]


def load(log: Log, subscription: Subscription) -> Cursor | None:
    """The saved cursor, if it is whole and belongs to this log and this subscription."""
    with suppress(OSError, ValueError, TypeError, LogReplaced):
        mark, proof, unfinished = unseal(_path(log, subscription), subscription)
        cursor, end = Cursor(Mark(*mark), Mark(*proof), unfinished), log.end()
        if cursor.mark.holds(log, *end) and cursor.proof.holds(log, *end):
            return cursor
    return None


def save(log: Log, subscription: Subscription, cursor: Cursor) -> None:
    seal(_path(log, subscription), subscription, cursor)


def unseal(path: Path, owner: object) -> Any:
    """What was sealed for this owner, or ``None`` if it is not there whole."""
    with suppress(OSError, ValueError):
        digest, body = path.read_text().split("\n")
        if digest == derived(owner, body):
            return json.loads(body)
    return None


def seal(path: Path, owner: object, data: object) -> None:
    body, draft = json.dumps(data), path.with_name(f"{path.name}.new")
    with suppress(OSError):  # without it, the next start only reads further back
        draft.write_text(f"{derived(owner, body)}\n{body}")
        os.replace(draft, path)


def _path(log: Log, subscription: Subscription) -> Path:
    return Path(log.state, f"{subscription.name}.cursor")
