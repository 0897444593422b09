"""Whether a log belongs to a mesh. The log itself says so, since all beside it is disposable."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from trueup.events.envelope import JOINED, SUBSCRIBED, own_event
from trueup.events.errors import Busy
from trueup.events.locks import alone
from trueup.events.spec import registered
from trueup.events.writing import joined

if TYPE_CHECKING:
    from trueup.events.journal import Journal
    from trueup.events.protocol import Log

MESH = "_mesh"  # the thread in which a log says where it stands


class Member(NamedTuple):
    """``log`` tells this log from the others of its site."""

    site: str
    log: str


def membership(journal: Journal) -> Member | None:
    journal.catch_up()
    joins = [event for event in journal.thread(MESH) if event.type == JOINED]
    return Member(joins[-1].site, joins[0].id) if joins else None


def has_daemon(log: Log) -> bool:
    """Whether one runs on it with ``--nats``."""
    return not is_free(log, "+mesh")


def is_free(log: Log, lock: str) -> bool:
    if (hold := log.hold(lock)) is not None:
        hold.release()
    return hold is not None


def join(journal: Journal, site: str) -> Member:
    """Raises ``Busy`` if a consumer is running, since that one has not asked for its home."""
    while (member := membership(journal)) is None or member.site != site:
        guard = journal.mark.generation, journal.mark.offset, [SUBSCRIBED]
        with ExitStack() as stopped:
            for name in registered(journal):
                try:
                    stopped.enter_context(alone(journal.log, name, name))
                except Busy:
                    raise Busy(
                        f"The consumer {name} is running on {journal.log.address}. Stop it while "
                        "the log joins the mesh, and then start it again."
                    ) from None
            event = own_event(os.urandom(16).hex(), JOINED, MESH, {}, {})
            event.site = site
            journal.log.append(joined([event]), guard)
    return member
