"""Keep-alive connections for the engines that block. No lock, so a fork cannot inherit one."""

from __future__ import annotations

import socket
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Generic, TypeVar

from trueup.runtime import after_fork
from trueup.transports.engines import Clock

IDLE_SECONDS = 30.0  # after longer, a router on the way may have forgotten the connection
FRAMING_BYTES = 32  # more than can stand between two chunks of a body

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


after_fork(_count_fork)


class Line:
    """One connection, which one exchange uses at a time."""

    clock: Clock
    sock: socket.socket | None = None

    def __init__(self) -> None:
        self.forks = _forks
        self.idle_since = 0.0

    def alive(self) -> bool:
        return True

    def hang_up(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        if self.sock is not None:
            with suppress(OSError):  # below TLS, whose state belongs to the blocked thread
                socket.socket.shutdown(self.sock, socket.SHUT_RDWR)


L = TypeVar("L", bound=Line)


class Pool(Generic[L]):
    """Idle lines by server. They close when the pool is dropped."""

    def __init__(self) -> None:
        self._idle: dict[object, deque[L]] = {}
        weakref.finalize(self, _hang_up_all, self._idle)

    def take(self, server: object) -> L | None:
        lines = self._idle.get(server)
        oldest = time.monotonic() - IDLE_SECONDS
        while lines:
            try:
                line = lines.pop()
            except IndexError:  # another thread took the last one
                break
            if line.forks == _forks and line.idle_since > oldest and line.alive():
                return line
            line.hang_up()  # in a forked child this closes only its own copy of the socket
        return None

    def put(self, server: object, line: L) -> None:
        line.idle_since = now = time.monotonic()
        lines = self._idle.get(server) or self._idle.setdefault(server, deque())
        lines.append(line)
        try:  # lines left over from a burst
            while lines[0].idle_since < now - IDLE_SECONDS:
                lines.popleft().hang_up()
        except IndexError:
            pass

    def close(self) -> None:
        _hang_up_all(self._idle)


def _hang_up_all(idle: dict[object, deque[L]]) -> None:
    for lines in list(idle.values()):
        with suppress(IndexError):
            while True:
                lines.pop().hang_up()
