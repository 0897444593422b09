"""Objects that keep their identity through pickling."""

from __future__ import annotations

import os
from typing import Any, Self
from weakref import WeakValueDictionary

from trueup.errors import ConfigError

_originals: WeakValueDictionary[str, Any] = WeakValueDictionary()


class OnePerProcess:
    """All the unpickled copies in a process are one object: the original, where that lives."""

    def _be_known(self, id: str | None = None) -> Self:
        self.id = id or os.urandom(12).hex()
        known: Self = _originals.setdefault(self.id, self)
        return known

    def _arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        """``__setstate__`` is also called on the original, so it may only add to what is known."""
        return _copy, (type(self), self.id, self._arguments()), self.__getstate__()


def _copy(kind: type[OnePerProcess], id: str, arguments: tuple[Any, ...]) -> OnePerProcess:
    return _originals.get(id) or kind(*arguments)._be_known(id)


def checked_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
        return name
    raise ConfigError(f"name must be a line of text, up to 200 characters, not {name!r:.60}.")
