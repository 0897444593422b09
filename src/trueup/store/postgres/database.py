"""A process's few connections to one database, and the riding out of its outages.

psycopg's pool is not used: it connects on threads of its own, which do not survive a fork and
which turn a wrong password into a timeout.
"""

from __future__ import annotations

import atexit
import logging
import math
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from trueup.errors import ConfigError
from trueup.runtime import ForkSafe
from trueup.settings import STORE_VARIABLE
from trueup.store.address import Unreachable
from trueup.store.postgres import schema
from trueup.store.postgres.chores import Backlog, Chore
from trueup.store.postgres.connection import Connection, Outage, Rows, Statement
from trueup.store.postgres.presence import Presence
from trueup.store.postgres.url import Url, parse

T = TypeVar("T")

SEATS = 2  # connections in use at once. A heartbeat waits for no seat, so it may open a third.
PATIENCE = 60.0
PATIENCE_VARIABLE = "TRUEUP_STORE_PATIENCE"
SILENCE, SILENCE_AT_EXIT = 30.0, 4.0
IDLE = 5.0
FIRST_DELAY, MAX_DELAY = 0.05, 1.0
WORTH_A_WARNING = 3.0

_databases: dict[Url, Database] = {}


class Database(ForkSafe):
    """One for each URL in a process. It pickles to its address, without the password."""

    def __init__(self, url: Url) -> None:
        self._url, self.address = url, url.address
        self.identity: str | None = None  # known once it has connected
        self.patience = _patience()
        self._silence = SILENCE
        self._open: set[Connection] = set()
        super().__init__()

    def _start_afresh(self) -> None:
        while self._open:
            self._open.pop().disown()
        self._idle: deque[tuple[Connection, float]] = deque()
        self._door, self._seats = threading.Lock(), threading.Semaphore(SEATS)
        self._closer = Chore(IDLE, lambda: self.close(IDLE), lambda: self._open)
        self._down_since: float | None = None
        self._failed_at = self._rest_until = -math.inf
        self._cause, self._has_warned = "", False
        self.presence, self.backlog = Presence(self), Backlog()

    def __reduce__(self) -> tuple[object, ...]:
        return _at_address, (self.address,)

    @staticmethod
    def at(url: Url) -> Database:
        if not url.secrets:
            with suppress(Exception):  # a variable that names something else is no matter here
                ambient = parse(os.environ[STORE_VARIABLE])
                url = ambient if ambient.address == url.address else url
        return _databases.get(url) or _databases.setdefault(url, Database(url))

    def ask(self, *statements: Statement) -> list[Rows]:
        return self.run(lambda connection: connection.ask(*statements))

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do ``work``, from its start again after each outage, so it must bear repeating."""
        began, delay = time.monotonic(), FIRST_DELAY
        if began - self._failed_at > max(self.patience, SILENCE):  # that outage is history
            self._down_since = None
        try:
            while True:
                with self._seat(), suppress(Outage):
                    if self._rest_until < began or not self._is_given_up():
                        return self.attempt(work)
                if self._is_given_up():
                    raise Unreachable(
                        f"Cannot reach {self.address}: {self._cause}. Check that the server "
                        f"runs. {PATIENCE_VARIABLE} sets how long to wait ({self.patience:g} s)."
                    )
                time.sleep(random.uniform(delay / 2, delay))
                delay = min(2 * delay, MAX_DELAY)
        except KeyboardInterrupt:
            if self._down_since is not None:  # so that cleaning up does not wait all over again
                self._down_since = -math.inf
            raise

    def attempt(self, work: Callable[[Connection], T]) -> T:
        """One try, which raises ``Outage``. An idle connection that has died does not count."""
        began = time.monotonic()
        try:
            try:
                connection = self._idle.pop()[0]
            except IndexError:
                return self._use(self._connect(), work, is_new=True)
            try:
                return self._use(connection, work)
            except Outage:
                self.close()
                return self._use(self._connect(), work, is_new=True)
        except Outage as outage:
            self._note(outage, began)
            raise

    def describe(self) -> str:
        """How the server stands. It asks once, and waits out no outage."""
        try:
            [[facts]] = self.attempt(lambda connection: connection.ask((schema.FACTS,)))
        except Outage as outage:
            raise Unreachable(f"Cannot reach {self.address}: {outage}.") from None
        return "PostgreSQL {}, {} of {} connections in use".format(*(f.decode() for f in facts))

    def tidy(self) -> None:
        """Forget processes that are long gone. No entry is touched."""
        self.ask(*schema.TIDY)

    def close(self, idle_for: float = 0.0) -> None:
        """Close the connections that are not in use. A later use opens another."""
        for entry in self._idle.copy():
            if time.monotonic() - entry[1] >= idle_for:
                with suppress(ValueError):  # it has just been taken
                    self._idle.remove(entry)
                    self._drop(entry[0])

    @contextmanager
    def _seat(self) -> Iterator[None]:
        with self._door:  # or a busy thread would take its seat back before a waiting one woke
            self._seats.acquire()
        try:
            yield
        finally:
            self._seats.release()

    def _connect(self) -> Connection:
        connection = Connection(self._url, self._silence)
        self._open.add(connection)
        self._closer.start()
        return connection

    def _use(
        self, connection: Connection, work: Callable[[Connection], T], is_new: bool = False
    ) -> T:
        try:
            connection.silence = self._silence
            if is_new:
                self.identity = schema.prepare(connection, self.address)
            result = work(connection)
        except BaseException:
            self._drop(connection)
            raise
        self._down_since, self._has_warned = None, False
        self._idle.append((connection, time.monotonic()))
        return result

    def _drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()

    def _note(self, outage: Outage, began: float) -> None:
        self._failed_at, self._cause = time.monotonic(), str(outage)
        # Where a try is slow to fail, those who queued behind it must not each make another.
        self._rest_until = self._failed_at + min(self._failed_at - began, MAX_DELAY)
        # The wait for a silent server is part of the outage.
        since = self._down_since = self._down_since or max(began, self._failed_at - SILENCE)
        if WORTH_A_WARNING < self._failed_at - since < self.patience and not self._has_warned:
            self._has_warned = True
            message = "Waiting up to %g s for %s: %s."
            logging.getLogger("trueup").warning(message, self.patience, self.address, outage)

    def _is_given_up(self) -> bool:
        """Patience is for the outage, not for each use, so later ones fail after one try."""
        since = self._down_since
        return since is not None and time.monotonic() - since >= self.patience

    def _leave(self) -> None:
        self.patience, self._silence = 0.0, SILENCE_AT_EXIT
        began = time.monotonic()
        self.backlog.drain(SILENCE_AT_EXIT, lambda: self._failed_at > began)
        self.close()


def _at_address(address: str) -> Database:
    """The password is this process's own: from a store that it has opened, or its environment."""
    known = [each for each in _databases.copy().values() if each.address == address]
    known.sort(key=lambda each: (each.identity is not None, bool(each._url.secrets)))
    return known[-1] if known else Database.at(Url(address, ()))


def _patience() -> float:
    given = os.environ.get(PATIENCE_VARIABLE) or PATIENCE
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given)
    raise ConfigError(f"{PATIENCE_VARIABLE} must be a number of seconds, not {given!r}.")


@atexit.register
def _leave_all() -> None:
    for database in _databases.copy().values():
        database._leave()
