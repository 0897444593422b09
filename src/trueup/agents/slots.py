"""A bound on how many agents run at once, which holds across threads, processes and machines."""

from __future__ import annotations

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from trueup.agents.control import TICK
from trueup.agents.process import held_locks
from trueup.calls.io import IO
from trueup.calls.pacing import Slot
from trueup.store.address import database_of
from trueup.store.files import make_ignored
from trueup.store.shelf import store_errors

_held: set[int] = set()


def try_lock(path: Path, flags: int = os.O_RDONLY) -> int | None:
    """A descriptor that holds the lock, which the system gives back when its holders die."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    _held.add(descriptor)
    return descriptor


@contextmanager
def holding(descriptor: int) -> Iterator[None]:
    """Agents inherit the lock, so one that outlives a killed program still counts."""
    token = held_locks.set((*held_locks.get(), descriptor))
    try:
        yield
    finally:
        held_locks.reset(token)
        _held.discard(descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


async def take_slot(io: IO, state: Path, slots: int, go_on: Callable[[], None]) -> int:
    """Wait for one of the slots in a state folder, for ``holding``. ``go_on`` raises to give up."""
    folder = state / "slots"
    with store_errors(f"make {folder}"):
        make_ignored(state, 0o700)
        folder.mkdir(exist_ok=True)
    while True:
        go_on()
        for number in range(slots):
            with store_errors(f"lock {folder}/{number}"):
                descriptor = try_lock(folder / str(number), os.O_RDWR | os.O_CREAT)
            if descriptor is not None:
                return descriptor
        await io.sleep(TICK)


@asynccontextmanager
async def fleet_slot(
    io: IO, store: object, slots: int, go_on: Callable[[], None]
) -> AsyncIterator[None]:
    """Hold one of the slots of all the machines that share this store, if it is shared."""
    if (database := database_of(store)) is None:
        yield
        return
    from trueup.calls.fleet_limit import fleet_limit

    fleet, slot = fleet_limit(database, "agent slots"), Slot(None)
    try:
        await fleet.enter(io, slot, slots, go_on=go_on)
        yield
    finally:
        fleet.leave(slot)


def _let_go() -> None:
    """A forked worker would otherwise keep its parent's slots after the parent's death."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go)
