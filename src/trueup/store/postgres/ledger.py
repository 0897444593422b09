"""Figures that a fleet keeps together, under a row lock: the stuff of limits and budgets.

Each member writes its own share whole, never a difference, so a write may be repeated.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from trueup.runtime import ForkSafe
from trueup.store.postgres.connection import Frequent
from trueup.store.postgres.schema import NOTE_THE_START

if TYPE_CHECKING:
    from trueup.store.postgres.connection import Connection, Rows, Statement
    from trueup.store.postgres.database import Database

T = TypeVar("T")
Figures: TypeAlias = dict[str, Any]

_OPEN = Frequent("""
INSERT INTO trueup_ledgers SELECT $1, '{}'
WHERE NOT EXISTS (SELECT FROM trueup_ledgers WHERE name = $1) ON CONFLICT DO NOTHING
""")
_LOCK = Frequent("SELECT FROM trueup_ledgers WHERE name = $1 FOR UPDATE")
# One statement, so that even without the lock its rows belong together.
_READ = Frequent("""
SELECT 'now', extract(epoch FROM clock_timestamp())::text
UNION ALL SELECT 'common', common FROM trueup_ledgers WHERE name = $1
UNION ALL SELECT 'own', share FROM trueup_shares WHERE ledger = $1 AND member = $2
UNION ALL SELECT CASE WHEN l.id IS NULL THEN 'dead' ELSE 'living' END, share
FROM trueup_shares LEFT JOIN trueup_living l ON l.id = process
WHERE ledger = $1 AND busy AND member <> $2
""")
_WRITE_COMMON = Frequent("UPDATE trueup_ledgers SET common = $2 WHERE name = $1")
_WRITE_SHARE = Frequent("""
INSERT INTO trueup_shares VALUES ($1, $2, $3, $4::text::boolean, $5)
ON CONFLICT (ledger, member) DO UPDATE SET busy = excluded.busy, share = excluded.share
""")
# The lock is let go before the disk is waited for, so that the fleet does not queue for each sync.
# A second commit, in the same round trip and under no lock, then makes the first one durable.
_HURRY = Frequent("SET LOCAL synchronous_commit = off")
_SYNC = Frequent("UPDATE trueup_shares SET busy = busy WHERE ledger = $1 AND member = $2")


@dataclass
class Page:
    """A ledger at the server's time ``now``. ``common``, ``own`` and ``is_busy`` are written back.

    ``living`` and ``dead`` are the shares of the other members that said they were busy.
    """

    now: float = 0.0
    common: Figures = field(default_factory=dict)
    own: Figures = field(default_factory=dict)
    living: list[Figures] = field(default_factory=list)
    dead: list[Figures] = field(default_factory=list)
    is_busy: bool = False


class Ledger(ForkSafe):
    """One member's access. A subclass says in ``_enter`` what its share is now."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        super().__init__()

    def _start_afresh(self) -> None:
        self._member = os.urandom(12).hex()
        self._turn = threading.Lock()
        self._is_behind = False

    def _enter(self, page: Page) -> object:
        raise NotImplementedError

    def publish_soon(self) -> None:
        """The share has changed. This never waits."""
        self._is_behind = True
        self.database.backlog.add(self, self._publish)

    def _publish(self) -> None:
        with self._turn:
            if self._is_behind:
                self._update(self._enter)

    def _read(self) -> Page:
        return _page(self.database.ask((NOTE_THE_START,), (_READ, self.name, self._member))[1])

    def _update(self, change: Callable[[Page], T]) -> T:
        """With ``_turn`` held. ``change`` calls ``_enter``, and is run again after an outage."""
        database, name, member = self.database, self.name, self._member
        has_written = False  # also in a try that met an outage

        def transaction(connection: Connection) -> tuple[T, bool]:
            nonlocal has_written
            begin = ("BEGIN",), (_OPEN, name), (_LOCK, name), (_READ, name, member)
            page = _page(connection.ask(*begin)[-1])
            before = json.dumps(page.common), json.dumps(page.own)
            result = change(page)
            writes: list[Statement] = []
            if (common := json.dumps(page.common)) != before[0]:
                writes.append((_WRITE_COMMON, name, common))
            if (own := json.dumps(page.own)) != before[1]:
                process = database.presence.id
                writes.append((_WRITE_SHARE, name, member, process, str(page.is_busy), own))
            if has_written := has_written or bool(writes):
                connection.ask(*writes, (_HURRY,), ("COMMIT",), (_SYNC, name, member))
            else:
                connection.ask(("COMMIT",))
            return result, page.is_busy

        database.presence.hold(self)
        self._is_behind = False
        try:
            result, is_busy = database.run(transaction)
        except BaseException:
            self._is_behind = True
            raise
        if not is_busy:
            database.presence.drop(self)
        return result


def _page(rows: Rows) -> Page:
    page = Page()
    for kind, text in rows:
        if kind in (b"living", b"dead"):
            getattr(page, kind.decode()).append(json.loads(text))
        else:
            setattr(page, kind.decode(), json.loads(text))
    return page
