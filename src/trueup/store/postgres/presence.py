"""Heartbeats, by which the fleet knows that a process still holds what it took."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING

from trueup.store import processes
from trueup.store.postgres.chores import Chore
from trueup.store.postgres.connection import Connection, Outage, Rows
from trueup.store.postgres.schema import NOTE_THE_START

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

LEASE = 20.0  # seconds without a heartbeat, by the server's clock, after which a process is dead
BEATS_PER_LEASE = 10

_BEAT = """
INSERT INTO trueup_processes
VALUES ($1, $2, $3, $4, clock_timestamp() + $5::text::interval, $5::text::interval)
ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, lease = excluded.lease
"""
_BURY = "UPDATE trueup_processes SET expires = now(), lease = '0' WHERE id = $1"
_LIVING = "SELECT id, machine, pid, started FROM trueup_living WHERE "


class Presence:
    """This process beats while it holds something. ``id`` names it to the others."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.id = os.urandom(12).hex()
        self._held: set[Hashable] = set()
        self._beaten = -math.inf
        self._lease, self._interval = LEASE, LEASE / BEATS_PER_LEASE
        self._chore = Chore(self._interval, self._keep_beating, lambda: self._held)

    def hold(self, thing: Hashable) -> None:
        """When this returns, the others see this process as alive."""
        if time.monotonic() - self._beaten > 2 * self._interval:
            self._database.run(self._beat)
        self._held.add(thing)
        self._chore.start()

    def drop(self, thing: Hashable) -> None:
        self._held.discard(thing)

    def is_alive(self, process: str) -> bool:
        _, found = self._database.ask((NOTE_THE_START,), (_LIVING + "id = $1", process))
        return bool(found) and not _ended(found)

    def _keep_beating(self) -> None:
        with suppress(Outage):
            self._database.attempt(self._beat)

    def _beat(self, connection: Connection) -> None:
        """Also buries the dead of this machine, so that nobody waits for their leases to end."""
        connection.silence = max(self._lease / 4, 2.0)  # so that a dead line costs no lease
        now, machine, pid = time.monotonic(), processes.machine(), os.getpid()
        me = self.id, machine, str(pid), str(processes.started(pid)), f"{self._lease} seconds"
        neighbours = connection.ask(
            (NOTE_THE_START,), (_BEAT, *me), (_LIVING + "machine = $1", machine)
        )[2]
        self._beaten = now
        for process in _ended(neighbours):
            connection.ask((_BURY, process))


def _ended(rows: Rows) -> list[bytes]:
    """Those of the processes that this machine knows to have ended."""
    here = processes.machine()
    return [
        process
        for process, machine, pid, started in rows
        if here
        and machine == here.encode()
        and str(processes.started(int(pid))) != started.decode()
    ]
