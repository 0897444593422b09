"""One connection, on which several statements take one round trip.

It uses psycopg's libpq layer. A cursor has no time limit, and under Ctrl-C it waits for a server
that may never answer.
"""

from __future__ import annotations

import os
import re
import selectors
from contextlib import suppress
from typing import Any, TypeAlias

from trueup import credentials
from trueup.errors import StoreError
from trueup.extras import require
from trueup.store.postgres.url import Url

Value: TypeAlias = str | bytes | None
Statement: TypeAlias = tuple[str, *tuple[Value, ...]]
Rows: TypeAlias = list[list[Any]]  # of bytes or None, so each column must be text or bytea

CONNECT_TIMEOUT = 10

# libpq gives no code for a failed connection, so only the words tell what waiting cannot mend.
_HOPELESS = re.compile(
    r"authentication|password|does not exist|pg_hba|permission denied|not permitted|invalid"
    r"|certificate|not support|unrecognized"
)
# Classes of SQLSTATE: a lost connection, a rollback, a shutdown, and a transaction left idle.
_PASSING = (b"08", b"40", b"53300", b"57P", b"25P03")
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Outage(Exception):
    """The server did not answer. What was sent may or may not have been committed."""


class Frequent(str):
    """A statement worth planning only once, since its plan does not depend on its values."""


class Connection:
    """After any exception it must be closed. ``silence`` is how long the server may say nothing."""

    def __init__(self, url: Url, silence: float) -> None:
        psycopg = require("postgres")
        self._address, self.silence = url.address, silence
        self._status, self._failure = psycopg.pq.ExecStatus, psycopg.OperationalError
        options: dict[str, Any] = {"client_encoding": "UTF8", "fallback_application_name": "trueup"}
        if "connect_timeout=" not in url.address:
            options["connect_timeout"] = min(CONNECT_TIMEOUT, int(silence))
        try:
            self._owner = psycopg.connect(url.address, **options, **dict(url.secrets))
        except psycopg.Error as error:
            said = _one_line(str(error))
            if isinstance(error, self._failure) and not _HOPELESS.search(said):
                raise Outage(said) from None
            raise StoreError(
                f"Cannot connect to {url.address}: {said}. Check the URL, that the database "
                "exists, and the password, which may also come from PGPASSWORD or ~/.pgpass."
            ) from None
        self._link = self._owner.pgconn
        self._link.enter_pipeline_mode()
        self._prepared: dict[str, bytes] = {}

    def ask(self, *statements: Statement) -> list[Rows]:
        """The rows of each statement. Unless one is ``BEGIN``, together they are a transaction."""
        link = self._link
        try:
            places: list[int] = []  # of the statements' answers, among those to preparations
            for sql, *values in statements:
                bound = [v.encode() if isinstance(v, str) else v for v in values]
                place, formats = places[-1] + 1 if places else 0, [1] * len(bound)
                if not isinstance(sql, Frequent):
                    link.send_query_params(sql.encode(), bound, None, formats, 1)
                else:
                    if sql not in self._prepared:
                        self._prepared[sql] = b"trueup%d" % len(self._prepared)
                        link.send_prepare(self._prepared[sql], sql.encode())
                        place += 1
                    link.send_query_prepared(self._prepared[sql], bound, formats, 1)
                places.append(place)
            link.pipeline_sync()
            while link.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
            answers: list[Rows] = []
            while True:
                while link.is_busy():
                    self._wait(selectors.EVENT_READ)
                if (result := link.get_result()) is None:
                    if link.status:
                        raise Outage("the connection was lost")
                elif result.status == self._status.PIPELINE_SYNC:  # only now is it committed
                    return [answers[place] for place in places]
                else:
                    answers.append(self._rows(result))
        except self._failure as error:
            raise Outage(_one_line(str(error))) from None

    def close(self) -> None:
        self._owner.close()

    def disown(self) -> None:
        """Close a forked child's copy, without the goodbye that would end the parent's too."""
        with suppress(self._failure), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._link.socket)
        self.close()

    def _wait(self, events: int) -> None:
        with _Selector() as selector:
            selector.register(self._link.socket, events)
            if not selector.select(self.silence):
                raise Outage(f"no answer for {self.silence:g} s")
        self._link.consume_input()

    def _rows(self, result: Any) -> Rows:
        if result.status == self._status.FATAL_ERROR:
            code = result.error_field(ord("C"))
            words = result.error_field(ord("M")) or result.error_message  # no row is quoted in M
            said = _one_line(words.decode(errors="replace"))
            if code is None or code.startswith(_PASSING):
                raise Outage(said)
            raise StoreError(f"{self._address} refused a statement: {said}.")
        columns = range(result.nfields)
        return [[result.get_value(row, c) for c in columns] for row in range(result.ntuples)]


def _one_line(text: str) -> str:
    return credentials.scrub(" ".join(text.split())).rstrip(".")
