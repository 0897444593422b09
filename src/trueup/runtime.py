"""Runs logic that is written once, as coroutines, for sync callers too.

A coroutine whose I/O blocks instead of suspending finishes in one step. So a sync call needs no
event loop and no other thread, and works after ``fork``, inside a running loop and under Ctrl-C.
"""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")

# Tells the files that an agent started in this context may not edit, such as an event log.
is_guarded: ContextVar[Callable[[Path], bool] | None] = ContextVar("is_guarded", default=None)


def run(work: Awaitable[T]) -> T:
    """Finish an awaitable that never suspends."""
    steps = work.__await__()
    try:
        steps.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    steps.close()
    raise RuntimeError("a sync call met async I/O; use trueup.aio")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Iterate an async generator that never suspends, and close it when left early."""
    try:
        while True:
            try:
                yield run(items.__anext__())
            except StopAsyncIteration:
                return
    finally:
        run(items.aclose())


def after_fork(reset: Callable[[], None]) -> None:
    """Call ``reset`` in each forked child, which must not use its parent's locks or sockets."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class ForkSafe:
    """Holds locks or work in flight, which a forked child must start afresh."""

    def __init__(self) -> None:
        self._start_afresh()
        _fork_safe.add(self)

    def _start_afresh(self) -> None:
        raise NotImplementedError


_fork_safe: WeakSet[ForkSafe] = WeakSet()


def _restart_all() -> None:
    for holder in _fork_safe:
        holder._start_afresh()


after_fork(_restart_all)
