"""What a step does differently when its store is shared. With any other store, nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from trueup.calls.io import IO
from trueup.store.address import database_of

if TYPE_CHECKING:
    from trueup.store.receipts import Claim, Receipt, Receipts

T = TypeVar("T")

# The state of the workflow whose body is running, for an ``agent()`` that the body calls itself.
enclosing_state: ContextVar[object] = ContextVar("trueup_enclosing_state", default=None)


async def off_the_loop(io: IO, store: object, work: Callable[..., T], *arguments: Any) -> T:
    """Do work on a store. A local file takes less time than a hand-over to a thread."""
    return work(*arguments) if database_of(store) is None else await io.offload(work, *arguments)


async def caught_up(io: IO, store: object, result: T) -> T:
    """Return once the fleet knows what the step has spent and given back."""
    if (database := database_of(store)) is not None and database.backlog:
        await io.offload(database.backlog.catch_up)
    return result


async def claim(io: IO, receipts: Receipts, key: str, about: Mapping[str, Any]) -> Claim | Receipt:
    """``receipts.claim``. One that is won after its task was cancelled is given back."""
    from trueup.store.receipts import Claim

    lock, won, is_wanted = threading.Lock(), list[Claim](), True

    def give_back() -> None:
        with lock:
            if won and not is_wanted:
                won.pop().release_soon()

    def take() -> Claim | Receipt:
        if isinstance(found := receipts.claim(key, about), Claim):
            won.append(found)
            give_back()
        return found

    try:
        return await off_the_loop(io, receipts.store, take)
    except BaseException:
        is_wanted = False
        give_back()
        raise
