"""The on-disk index of ids and threads: a cache that processes share and anyone may delete."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias
from weakref import WeakSet

from trueup.events.errors import LogReplaced
from trueup.events.file import make_state
from trueup.events.lines import Mark
from trueup.runtime import after_fork

# Where a line is: its offset and its length in one number, which sorts in the log's order.
Place: TypeAlias = int
SHIFT = 23
_MAX_ABSENT = 20_000

_SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = normal;
pragma cache_size = -8000;
create table if not exists head (epoch text, mark text);
create table if not exists ids (id text primary key, place integer) without rowid;
create table if not exists threads (
    thread text, place integer, runs integer, cost real, primary key (thread, place)
) without rowid;
create table if not exists damage (place integer primary key, line integer, cause text);
"""

_in_use: WeakSet[Index] = WeakSet()
_inherited: set[str] = set()  # SQLite's locks do not hold in a child for files open at the fork
after_fork(lambda: _inherited.update(index._path for index in _in_use))


class Rows:
    """What some lines add to the index. A thread's first event is found by its id."""

    def __init__(self) -> None:
        self.ids: dict[str, Place] = {}
        self.threads: dict[str, list[tuple[str, Place, int, float]]] = {}
        self.damage: list[tuple[Place, int, str]] = []


class Index:
    """Covers the log up to ``mark``. Raises ``LogReplaced`` if another process starts it afresh."""

    def __init__(self, folder: str) -> None:
        self._path: str = f"{folder}/index-1.sqlite"
        self._absent: set[str] = set()
        self._absent_at: tuple[str, Mark] | None = None
        try:
            make_state(folder)
            self._open("") if self._path in _inherited else self._open_shared()
            _in_use.add(self)
        except (OSError, sqlite3.Error):  # a read-only or full disk; SQLite spills to a temp file
            self._open("")

    def _open_shared(self) -> None:
        for _ in range(100):
            with suppress(FileExistsError):  # closing a file that is in use would drop its locks
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            try:
                return self._open(self._path)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                time.sleep(0.02)  # SQLite does not wait for its turn to switch to WAL
            except sqlite3.DatabaseError:
                self._discard()
        return self._open(self._path)

    def _open(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            self._db.executescript(_SCHEMA)
            self.epoch, self.mark = self._head()
        except BaseException:
            self._db.close()
            raise

    def _discard(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.unlink(self._path + suffix)

    def _head(self) -> tuple[str, Mark]:
        row = self._db.execute("select epoch, mark from head").fetchone()
        return ("", Mark(-1)) if row is None else (row[0], Mark(*json.loads(row[1])))

    def close(self) -> None:
        _in_use.discard(self)
        self._db.close()

    def restart(self, generation: int) -> None:
        """Empty the index, unless another process has changed it since it was opened."""
        try:
            with self._db:
                self._db.execute("begin immediate")
                if self._head() == (self.epoch, self.mark):
                    for table in ("head", "ids", "threads", "damage"):
                        self._db.execute(f"delete from {table}")
                    head = os.urandom(8).hex(), json.dumps(Mark(generation))
                    self._db.execute("insert into head values (?, ?)", head)
                self.epoch, self.mark = self._head()
        except sqlite3.Error:
            self._db.close()
            self._open("")
            self.epoch, self.mark = "", Mark(generation)
            self._db.execute("insert into head values ('', ?)", [json.dumps(self.mark)])

    def add(self, rows: Rows, mark: Mark) -> bool:
        """Store the rows from ``self.mark`` to ``mark``. False if the disk will not take them."""
        db = self._db
        try:
            with db:
                db.execute("begin immediate")
                epoch, stored = self._head()
                if epoch != self.epoch:
                    raise LogReplaced("The log's index was rebuilt.")
                if stored.offset < mark.offset:
                    ids = json.dumps(rows.ids)
                    db.execute(
                        "insert or ignore into ids select key, value from json_each(?)", [ids]
                    )
                    threads = (row for each in sorted(rows.threads) for row in rows.threads[each])
                    db.executemany("insert or ignore into threads values (?, ?, ?, ?)", threads)
                    db.executemany("insert or ignore into damage values (?, ?, ?)", rows.damage)
                    db.execute("update head set mark = ?", [json.dumps(mark)])
        except sqlite3.OperationalError:
            return False
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from error
        self.mark = mark
        return True

    def places(self, ids: Sequence[str]) -> dict[str, Place]:
        """A consumer asks after each reply's id three times, so absences are remembered."""
        if not self.mark.offset:
            return {}
        if self._absent_at != (self.epoch, self.mark) or len(self._absent) > _MAX_ABSENT:
            self._absent_at, self._absent = (self.epoch, self.mark), set()
        if not (asked := [id for id in ids if id not in self._absent]):
            return {}
        query = "select ids.id, place from json_each(?) join ids on ids.id = value and place < ?"
        found = dict(self._select(query, json.dumps(asked)))
        self._absent.update(id for id in asked if id not in found)
        return found

    def thread(self, thread: str) -> list[Place]:
        query = "select place from threads where thread = ? and place < ? order by place"
        return [place for (place,) in self._select(query, thread)]

    def totals(self, threads: Sequence[str]) -> list[tuple[str, int, float]]:
        return self._select(
            "select thread, sum(runs), sum(cost) from json_each(?) "
            "join threads on thread = value and place < ? group by thread",
            json.dumps(threads),
        )

    def damage(self, start: Place, stop: Place) -> list[tuple[Place, int, str]]:
        query = "select * from damage where place >= ? and place < min(?, ?) order by place"
        return self._select(query, start, stop)

    def _select(self, query: str, *arguments: object) -> list[Any]:
        """The last placeholder is ``mark``: rows that others added beyond it would count twice."""
        if not self.mark.offset:
            return []
        try:
            rows = self._db.execute(query, (*arguments, self.mark.offset << SHIFT)).fetchall()
            if self._db.execute("select epoch from head").fetchall() != [(self.epoch,)]:
                raise LogReplaced("The log's index was rebuilt.")
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from error
        return rows

    def _damaged(self, error: Exception) -> LogReplaced:
        self._discard()
        return LogReplaced(f"The index {self._path} was damaged ({error}), and is being rebuilt.")
