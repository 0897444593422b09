"""What a limit and a budget have in common: they are one thing in all processes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from trueup.errors import ConfigError
from trueup.store.address import database_of

if TYPE_CHECKING:
    from trueup.store.postgres.database import Database

_originals: WeakValueDictionary[str, Any] = WeakValueDictionary()


class OnePerProcess:
    """All the unpickled copies in a process are one object: the original, where that lives."""

    _database: Database | None = None

    def share(self, store: object) -> None:
        """Hold across the fleet of this store, if it is shared. The first such store stays.

        A caller does this with its own store. Copies pickled afterwards need not.
        """
        if self._database is None and (database := database_of(store)) is not None:
            self._join(database)

    @property
    def is_shared(self) -> bool:
        """Whether it holds across processes."""
        return self._database is not None

    def _join(self, database: Database) -> None:
        self._database = database

    def _be_known(self, id: str | None = None) -> Self:
        self.id = id or os.urandom(12).hex()
        known: Self = _originals.setdefault(self.id, self)
        return known

    def _arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (type(self), self.id, self._arguments(), self._database, self._progress())

    def _progress(self) -> Any:
        """What a new copy starts from, for ``_go_on_from``."""

    def _go_on_from(self, progress: Any) -> None:
        pass


def _copy(
    kind: type[OnePerProcess],
    id: str,
    arguments: tuple[Any, ...],
    database: Database | None,
    progress: Any,
) -> OnePerProcess:
    known: OnePerProcess | None = _originals.get(id)
    if known is None:
        fresh = kind(*arguments)
        fresh._go_on_from(progress)
        known = fresh._be_known(id)
    if known._database is None and database is not None:
        known._join(database)
    return known


def share(store: object, *controls: object) -> None:
    """Have the limits and budgets among ``controls`` hold across the store's fleet, if any."""
    if database_of(store) is not None:
        for control in controls:
            if hasattr(control, "share"):
                control.share(store)


def refuse_unshared(*controls: object) -> None:
    """Before they go to other processes, each of which would allow itself the whole."""
    for control in controls:
        if not getattr(control, "is_shared", True):
            raise ConfigError(
                f"{control!r} cannot hold across processes without a shared store to keep its "
                'account in. Give the caller store="postgresql://...".'
            )


def checked_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
        return name
    raise ConfigError(f"name must be a line of text, up to 200 characters, not {name!r:.60}.")
