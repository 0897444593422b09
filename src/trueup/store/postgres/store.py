"""``PostgresStore``: the store that a fleet shares."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from itertools import count

from trueup.runtime import after_fork
from trueup.store.postgres.database import Database
from trueup.store.postgres.url import parse

PAGE = 1000

_SWAP = "SELECT trueup_swap($1, $2::text::bigint, $3, $4, $5)::text"
_NAMES = f"""
SELECT name FROM trueup_entries WHERE name >= $1 AND ($2::text IS NULL OR name < $2)
ORDER BY name LIMIT {PAGE + 1}
"""

# A writer makes one swap at a time and numbers them, so the server can tell one that comes again.
_writers: list[tuple[str, Iterator[int]]] = []
after_fork(_writers.clear)


class PostgresStore:
    """Recordings, receipts, runs, limits and budgets in a database. Needs the extra ``postgres``.

    It connects on first use and makes its tables. A write is committed when it returns. It
    pickles without the password, which a copy takes from TRUEUP_STORE, PGPASSWORD or ~/.pgpass.
    """

    def __init__(self, url: str) -> None:
        self.shared_database = Database.at(parse(url))

    @classmethod
    def on(cls, database: Database) -> PostgresStore:
        store = cls.__new__(cls)
        store.shared_database = database
        return store

    def __str__(self) -> str:
        return self.shared_database.address

    def __repr__(self) -> str:
        return f"PostgresStore({str(self)!r})"

    def identity(self) -> str:
        """A random id kept in the database: the same by whatever address that is reached."""
        [[[identity]]] = self.shared_database.ask(("SELECT identity FROM trueup_meta",))
        return str(identity.decode())

    def get(self, name: str) -> bytes | None:
        [rows] = self.shared_database.ask(("SELECT data FROM trueup_entries WHERE name = $1", name))
        return bytes(rows[0][0]) if rows else None

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        try:
            writer, turns = _writers.pop()
        except IndexError:
            writer, turns = os.urandom(12).hex(), count(1)
        try:
            [[[won]]] = self.shared_database.ask((_SWAP, writer, str(next(turns)), name, old, new))
        finally:
            _writers.append((writer, turns))
        return bool(won == b"true")

    def names(self, prefix: str = "") -> Iterator[str]:
        stem = prefix.rstrip(chr(sys.maxunicode))
        start, end = prefix, stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None
        while True:
            names = [name.decode() for (name,) in self.shared_database.ask((_NAMES, start, end))[0]]
            yield from names[:PAGE]
            if len(names) <= PAGE:
                return
            start = names[PAGE]

    def close(self) -> None:
        """Close this process's idle connections to the database. A later use opens another."""
        self.shared_database.close()
