"""The seam under everything else: lines that are only appended, and named locks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeAlias

# A generation, an offset in it, and ids that must not have appeared since.
Guard: TypeAlias = tuple[int, int, Sequence[str]]


class Hold(Protocol):
    """A lock. It lasts until it is released, or every process with ``fileno()`` has ended."""

    def fileno(self) -> int: ...

    def release(self) -> None: ...


class Log(Protocol):
    """Safe to share between threads. Every failure is a ``LogError``.

    ``address`` opens the same log from another process. ``state`` is a local folder for caches.
    """

    address: str
    state: str

    def end(self) -> tuple[int, int]:
        """The generation, which changes when the log is replaced, and the size in bytes."""
        ...

    def read(self, generation: int, offset: int, size: int) -> bytes:
        """Raises ``LogReplaced`` if the generation has passed."""
        ...

    def append(self, data: bytes, guard: Guard | None = None, sync: bool = True) -> bool:
        """Add whole lines, after ending a torn one. With ``sync``, all so far is then durable.

        Adds nothing and returns False if one of the guard's ids may have appeared.
        """
        ...

    def hold(self, name: str) -> Hold | None:
        """Take a lock, or return ``None`` if another has it."""
        ...
