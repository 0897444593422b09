"""What trueup needs from a place that keeps bytes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol


class Store(Protocol):
    """Bytes under names such as ``3f/3f9a….json``. Safe to use from several threads.

    Messages name an entry as ``str(store)``, a slash and its name.
    """

    def get(self, name: str) -> bytes | None:
        """The bytes under a name, or ``None``."""
        ...

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Atomically put ``new`` in place of ``old``, where ``None`` is no entry.

        Returns ``False``, having changed nothing, if the entry is not ``old``.
        """
        ...

    def names(self, prefix: str = "") -> Iterable[str]:
        """The names that start with ``prefix``, in any order."""
        ...
