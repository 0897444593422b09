"""A size-bounded store for services, on diskcache."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from trueup.errors import CorruptRecord
from trueup.extras import require
from trueup.store.shelf import store_errors


class DiskCacheStore:
    """Keeps about ``size_limit`` bytes, and evicts the oldest entries to stay there.

    An evicted call is paid for again. Needs the extra ``diskcache``.
    """

    def __init__(self, path: str | os.PathLike[str], size_limit: int = 1 << 30) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.size_limit = size_limit
        with store_errors(f"open a cache in {self.path}"):
            disk = _disk_without_pickle()
            self._cache = require("diskcache").Cache(self.path, disk=disk, size_limit=size_limit)

    def __str__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCacheStore, (self.path, self.size_limit)

    def get(self, name: str) -> bytes | None:
        data: bytes | None = self._cache.get(name, retry=True)
        return data

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        with self._cache.transact(retry=True):
            if self._cache.get(name) != old:
                return False
            if new is None:
                self._cache.delete(name)
            else:
                self._cache.set(name, new)
            return True

    def names(self, prefix: str = "") -> Iterator[str]:
        return (name for name in self._cache if isinstance(name, str) and name.startswith(prefix))

    def close(self) -> None:
        """Close this thread's database connection. A later use opens another."""
        self._cache.close()


@cache
def _disk_without_pickle() -> type:
    """diskcache unpickles any key or value that its row marks so, which would run code."""
    diskcache = require("diskcache")

    class Disk(diskcache.Disk):  # type: ignore[name-defined,misc]
        def get(self, key: Any, raw: bool) -> Any:
            return super().get(key, raw) if raw else None

        def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes:
            plain = mode in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY)
            data = super().fetch(mode, filename, value, read) if plain else None
            if not isinstance(data, bytes):
                raise CorruptRecord(
                    f"The cache in {self._directory} holds an entry that trueup did not write, "
                    "such as a pickle. It was not loaded. Give trueup a folder of its own.",
                    path=self._directory,
                )
            return data

    return Disk
