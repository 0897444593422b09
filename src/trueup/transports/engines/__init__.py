"""The seam between the sending logic and an HTTP library.

An engine either blocks or suspends. One that blocks never suspends, so ``runtime.run`` can
step the same coroutines without an event loop.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Protocol
from urllib.parse import SplitResult

CONNECT_SECONDS = 30.0  # a host that is down should not take the whole timeout to say so
_FOREVER = 1e6  # sockets refuse an infinite timeout


class Address:
    """All of a request but its body. ``prepared`` keeps what each engine makes of it."""

    __slots__ = ("headers", "method", "prepared", "url")

    def __init__(self, method: str, url: SplitResult, headers: Mapping[str, str]) -> None:
        self.method = method
        self.url = url
        self.headers = headers
        self.prepared: dict[type, Any] = {}


class Clock:
    """The time by which the I/O in hand must be done."""

    __slots__ = ("_deadline", "_timeout")

    def __init__(self, timeout: float) -> None:
        self._timeout = min(timeout, _FOREVER)
        self.restart()

    def restart(self, seconds: float | None = None) -> None:
        self._deadline = time.monotonic() + (seconds or self._timeout)

    def left(self) -> float:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds


class Exchange:
    """One request and its response. ``close`` must follow, however far it got."""

    status = 0
    headers: Mapping[str, str] = MappingProxyType({})  # looked up by lower-case name

    async def start(self) -> None:
        """Send the request, and wait for the status and the headers."""
        raise NotImplementedError

    async def read(self) -> bytes:
        """All of the body that has arrived, waiting only if none has. Empty at its end."""
        raise NotImplementedError

    async def close(self) -> None:
        """Keep the connection if the body was read to its end, and drop it otherwise."""
        raise NotImplementedError

    def abort(self) -> None:
        """From another thread, wake the one that is blocked in this exchange, if possible."""


class Engine(Protocol):
    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What its library raises when the network fails."""
        ...

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange: ...

    def close(self) -> None: ...
