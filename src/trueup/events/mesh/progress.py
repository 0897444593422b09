"""What the daemon keeps beside the log: its two cursors and its state. All are disposable."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trueup.events import cursor
from trueup.events.journal import logger

if TYPE_CHECKING:
    from trueup.events.envelope import Event
    from trueup.events.journal import Journal
    from trueup.events.mesh.membership import Member
    from trueup.events.protocol import Log


class Memo:
    def __init__(self, log: Log, member: Member, name: Literal["sent", "read", "state"]) -> None:
        self.path, self._member = Path(log.state, f"+mesh.{name}"), member

    def load(self) -> dict[str, Any]:
        return cursor.unseal(self.path, self._member) or {}

    def save(self, **facts: object) -> None:
        cursor.seal(self.path, self._member, facts)


def report(journal: Journal, reports: Sequence[Event]) -> None:
    """Put conflicts and skipped messages in the log, and warn of those that are new to it."""
    distinct = list({event.id: event for event in reports}.values())
    for event in journal.append_new(distinct) if distinct else ():
        logger.warning("%s", event.payload["message"])
