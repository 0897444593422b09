"""Where each consumer runs. It asks in the log, and the daemon answers there."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.events.envelope import HOMED, WANTED, Event, own_event
from trueup.events.errors import Busy, LogError
from trueup.events.ids import derived
from trueup.events.journal import logger
from trueup.events.mesh.membership import MESH, Member
from trueup.events.mesh.progress import Memo
from trueup.events.reading import IDLE_POLL
from trueup.events.spec import REGISTRY

if TYPE_CHECKING:
    from trueup.events.journal import Journal

PATIENCE = 30.0  # how long --once waits for the mesh
_NOTICE = 5.0


class Home(NamedTuple):
    """One log or, with no ``log``, the sharing processes of a site. ``moves`` orders the homes."""

    name: str
    moves: int
    site: str
    log: str | None

    @classmethod
    def from_data(cls, data: Any) -> Home:
        """Raises ``ValueError``."""
        kinds = {"name": str, "moves": int, "site": str, "log": str | None}
        if not isinstance(data, dict) or not all(
            isinstance(data.get(key), kind) for key, kind in kinds.items()
        ):
            raise ValueError("it does not name a consumer's home")
        return cls(data["name"], data["moves"], data["site"], data.get("log"))

    @property
    def id(self) -> str:
        return _id(self.name, self.moves)

    @property
    def place(self) -> str:
        how = "shared with --nats" if self.log is None else f"on the log {self.log[:8]}"
        return f"the site {self.site}, {how}"

    def as_event(self) -> Event:
        return own_event(self.id, HOMED, REGISTRY, self._asdict(), {})

    def as_wish(self) -> Event:
        return own_event(derived(WANTED, self.id), WANTED, MESH, self._asdict(), {})

    @property
    def next_id(self) -> str:
        return _id(self.name, self.moves + 1)

    def eviction(self, journal: Journal) -> Busy | None:
        """Why the consumer must stop, once the log says that it has moved on, or is about to."""
        for id in journal.places([self.next_id, derived(WANTED, self.next_id)]):
            if event := journal.get(id):
                place = Home.from_data(event.payload).place
                return Busy(f"The consumer {self.name} has moved to {place}, so this one stopped.")
        return None


def _id(name: str, moves: int) -> str:
    return derived("home", name, moves)


def home(journal: Journal, name: str) -> Home | None:
    found, moves = None, 0
    while event := journal.get(_id(name, moves)):
        try:
            found, moves = Home.from_data(event.payload), moves + 1
        except ValueError as error:
            raise LogError(f"The event {event.id} is damaged: {error}. Remove its line.") from None
    return found


def wishes(journal: Journal) -> list[Home]:
    """The homes that this log's consumers have asked for, and that are not yet decided."""
    journal.catch_up()
    asked = [Home.from_data(e.payload) for e in journal.thread(MESH) if e.type == WANTED]
    decided = journal.places([each.id for each in asked])
    return [each for each in asked if each.id not in decided]


def settle(
    journal: Journal,
    member: Member,
    name: str,
    stop: threading.Event,
    *,
    shared: bool,
    move: bool,
    once: bool,
) -> Home | None:
    """The consumer's home, or ``None`` if stopped first. Raises ``Busy`` if it is elsewhere."""
    here = member.site, None if shared else member.log
    found = home(journal, name)
    while found is None or (move and found[2:] != here):
        wish = Home(name, found.moves + 1 if found else 0, *here)
        journal.append_new([wish.as_wish()])
        why = (
            f"{name} is waiting for its home to be settled. For that, `trueup daemon --nats` "
            "must be running on this log, and reach every site; see `trueup status`."
        )
        if found:
            why += f" Its steps at {found.place}, must have ended too."
        if not _arrives(journal, wish.id, why, stop, once):
            return None
        found = home(journal, name)
    if found[2:] != here:
        raise Busy(
            f"The consumer {name} has its home at {found.place}, and runs only there. To run it "
            "this way instead, start it once with --move-here."
        )
    return found


def is_whole(journal: Journal, member: Member, stop: threading.Event, once: bool) -> bool:
    """Waits until a log that was put back to an older copy has regained what it had sent.

    Until then, answered events would look new. False if stopped first.
    """
    memo = Memo(journal.log, member, "sent")
    why = (
        f"{journal.log.address} lacks events that it once sent, so its consumers wait until "
        "`trueup daemon --nats` has brought them back. If no server has them any more, stop the "
        f"daemon and delete {memo.path}. Their steps then run again."
    )
    latest = memo.load().get("latest")
    return latest is None or _arrives(journal, latest, why, stop, once)


def _arrives(journal: Journal, id: str, why: str, stop: threading.Event, once: bool) -> bool:
    journal.catch_up()
    began, has_warned = time.monotonic(), False
    while not journal.places([id]):
        waited = time.monotonic() - began
        if once and waited > PATIENCE:
            raise LogError(why)
        if waited > _NOTICE and not has_warned:
            logger.warning("%s", why)
            has_warned = True
        if stop.wait(IDLE_POLL):
            return False
        journal.catch_up()
    return True
