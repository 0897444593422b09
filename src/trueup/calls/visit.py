"""What holds for the calls that a worker makes on behalf of a program in another process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from trueup.errors import ConfigError, TrueupError
from trueup.usage import Usage

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.calls.meter import Meter
    from trueup.calls.modes import Mode
    from trueup.store.recording import Exchange


class Abandoned(TrueupError):
    """Ends work that is still running after Ctrl-C."""

    kind = "cancelled"


class Trip(Protocol):
    """A run or an experiment, as one worker knows it."""

    mode: Mode  # the driver's TRUEUP_MODE
    no_live: bool
    worker: str
    has_folder: bool  # whether it sees the driver's project folder
    cwd: str  # the driver's

    def twin(self, caller: LLMCaller) -> LLMCaller:
        """The driver's caller, for one that this worker made by importing a module."""
        ...

    def is_foreign(self, model: type) -> bool:
        """Whether the class came to this worker with another trip."""
        ...


class Visit:
    """One batch of a trip. ``payer`` names the item in hand, the same each time that it is run."""

    def __init__(self, trip: Trip, items: object, payers: list[str], seconds: float) -> None:
        self.trip, self.items, self.payers, self.seconds = trip, items, payers, seconds
        self.usage: list[tuple[Meter, Usage]] = []
        self.begin(0)

    def begin(self, index: int) -> None:
        self.payer = self.payers[index]
        self.paid: set[str | None] = set()
        self.lacks: ConfigError | None = None

    @property
    def is_over(self) -> bool:
        """Whether nobody waits for this batch any more."""
        return False

    def go_on(self) -> None:
        if self.is_over:
            raise Abandoned("The program that asked for this work has stopped.")

    def need_folder(self, what: str, *, as_cwd: bool = False) -> None:
        """Raise unless the driver's files are here. ``lacks`` stands even if that is caught."""
        if not self.trip.has_folder or (as_cwd and self.trip.cwd != os.getcwd()):
            self.lacks = ConfigError(
                f"The worker {self.trip.worker} is not in the driver's project folder, which it "
                f"needs {what}."
            )
            raise self.lacks

    def pays(self, key: str) -> dict[str, str]:
        """The details to record with a call that is paid for now."""
        self.paid.add(key)
        return {"payer": self.payer}

    def inherits(self, key: str | None, recorded: Exchange | None) -> bool:
        """Whether a recording was paid for by a lost run of this item, and not yet counted."""
        details = (recorded and recorded.details) or {}
        if details.get("payer") != self.payer or key in self.paid:
            return False
        self.paid.add(key)
        return True


current_visit: ContextVar[Visit | None] = ContextVar("trueup_visit", default=None)
visits: list[Visit] = []  # all that are under way. Empty in any process but a worker.


@contextmanager
def visiting(visit: Visit) -> Iterator[None]:
    token = current_visit.set(visit)
    visits.append(visit)
    try:
        yield
    finally:
        visits.remove(visit)
        current_visit.reset(token)


def governing() -> list[Trip]:
    """A thread that a body starts has no context, so it answers to every trip under way."""
    visit = current_visit.get()
    return [each.trip for each in ([visit] if visit else visits[:])]
