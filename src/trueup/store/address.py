"""A store from the way that a person names it: a folder or a URL."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from trueup.errors import ConfigError, StoreError
from trueup.store.files import FileStore, is_url
from trueup.store.protocol import Store

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

StoreOrAddress: TypeAlias = Store | str | os.PathLike[str]


class Unreachable(StoreError):
    """The server stayed away. A write that met this may or may not have been committed."""


def open_store(store: StoreOrAddress) -> Store:
    """A store is returned as it is. Nothing is read, and no connection is made."""
    if isinstance(store, str) and is_url(store):
        from trueup.store.postgres.store import PostgresStore

        return PostgresStore(store)
    if store == "":
        raise ConfigError("The store's address is empty. Give a folder or a postgresql:// URL.")
    if isinstance(store, str | os.PathLike):
        return FileStore(store)
    if missing := [n for n in ("get", "swap", "names") if not callable(getattr(store, n, None))]:
        raise ConfigError(
            f"A {type(store).__name__} cannot be a store: it has no {' or '.join(missing)} method."
        )
    return store


def shared_root(*stores: object) -> Store | None:
    """The whole of the first shared store that one of these is, or is a part of."""
    if (database := next(filter(None, map(database_of, stores)), None)) is None:
        return None
    from trueup.store.postgres.store import PostgresStore

    return PostgresStore.on(database)


def database_of(store: object) -> Database | None:
    """What a fleet shares through this store. ``None`` for any store but trueup's shared one."""
    database: Database | None = getattr(store, "shared_database", None)
    return database
