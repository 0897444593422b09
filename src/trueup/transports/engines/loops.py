"""Keeps connections for as long as the event loop that they belong to."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerLoop(Generic[T]):
    """A forked child runs a loop of its own, so it leaves its parent's entries untouched."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._make, self._close = make, close
        self._entries: dict[asyncio.AbstractEventLoop, tuple[T, object]] = {}

    async def get(self, loop: asyncio.AbstractEventLoop) -> T:
        if entry := self._entries.get(loop):
            return entry[0]
        for other in self._entries.copy():
            if other.is_closed():  # without having been shut down
                self._entries.pop(other, None)
        value, keeper = self._make(), self._keep(loop)
        self._entries[loop] = value, keeper
        await anext(keeper)
        return value

    async def _keep(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        """``asyncio.run`` closes open generators last, which is the only notice a loop gives."""
        try:
            yield
        finally:
            if entry := self._entries.pop(loop, None):
                await self._close(entry[0])
