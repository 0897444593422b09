"""What each consumer has done and still owes, and sending failures round again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trueup.events.envelope import REDRIVEN, Event, own_event, refuse
from trueup.events.ids import redrive_id
from trueup.events.inbox import Inbox
from trueup.events.journal import Journal, logger
from trueup.events.spec import Subscription, registered


class Status(NamedTuple):
    """``pending`` is the lag, of which ``started`` have begun. ``waiting`` are in open groups."""

    consumer: str
    pending: int
    started: int
    waiting: int
    oldest: str | None
    done: int
    failures: list[Event]


def subscriptions(journal: Journal, from_files: Iterable[Subscription]) -> list[Subscription]:
    """Those of the consumers that have run on the log, and of the files, which come first."""
    known = {name: subscription for name, (subscription, _) in registered(journal).items()}
    known |= {subscription.name: subscription for subscription in from_files}
    return [known[name] for name in sorted(known)]


def outcomes(journal: Journal) -> tuple[Counter[str], list[Event]]:
    """How many events each consumer has done, and the failures that nobody has redriven."""
    done: Counter[str] = Counter()
    failures = []
    for event in journal.events([b'"consumer"'], report=True):
        if event.is_outcome:
            if event.error:
                failures.append(event)
            else:
                done[event.meta["consumer"]] += 1
    redriven = journal.places([redrive_id(event.id) for event in failures])
    return done, [event for event in failures if redrive_id(event.id) not in redriven]


def status(journal: Journal, from_files: Iterable[Subscription] = ()) -> list[Status]:
    done, failures = outcomes(journal)
    found = []
    for subscription in subscriptions(journal, from_files):
        name, inbox = subscription.name, Inbox(journal, subscription)
        pending, started, oldest = 0, 0, None
        for job in inbox.owed():
            pending, started = pending + 1, started + job.is_open
            oldest = min(oldest or job.event.time, job.event.time)
        own = [event for event in failures if event.meta["consumer"] == name]
        found.append(Status(name, pending, started, len(inbox.unfinished), oldest, done[name], own))
    return found


def redrive(
    journal: Journal,
    ids: Sequence[str],
    consumer: str | None = None,
    kind: str | None = None,
    dismiss: bool = False,
) -> list[Event]:
    """Order failures to be run again, and return them. With no ids, that is all that match.

    An id names a failed reply, or the event that it answers. ``dismiss`` settles them without
    running them. Raises ``BadEvent``.
    """
    journal.catch_up()
    failures = [f for id in ids for f in _failures_of(journal, id)] if ids else outcomes(journal)[1]
    chosen = {}
    for event in failures:
        own = (event.error or {}).get("kind")
        if consumer in (None, event.meta["consumer"]) and kind in (None, own):
            if own == "outcome_unknown" and not (ids or kind):
                logger.warning("Left out %s: its outcome is unknown, so name its id.", event.id)
            else:
                chosen[redrive_id(event.id)] = event
    orders = []
    for id, failure in chosen.items():
        meta = {"consumer": failure.meta["consumer"], "replay": failure.meta.get("replay", 0) + 1}
        anchor = failure.meta.get("members", [failure.parent])[0]
        meta |= {"dismissed": True} if dismiss else {"event": anchor}
        orders.append(order := own_event(id, REDRIVEN, failure.thread, {}, meta))
        order.parent, order.hops = failure.id, failure.hops
    return [chosen[order.id] for order in journal.append_new(orders)] if orders else []


def _failures_of(journal: Journal, id: str) -> list[Event]:
    if (event := journal.get(id)) is None:
        refuse(
            f"There is no event {id!r} in {journal.log.address}. `trueup status` lists failures."
        )
    related = [event] if event.is_outcome and event.error else []
    related = related or [e for e in journal.thread(event.thread) if e.parent == id]
    failures = [e for e in related if e.is_outcome and e.error]
    if not (standing := [e for e in failures if not journal.places([redrive_id(e.id)])]):
        why = "has been redriven already, or dismissed" if failures else "has not failed"
        refuse(f"The event {id!r} {why}. `trueup status` lists the failures that stand.")
    return standing
