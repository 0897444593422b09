"""The mesh's state and backlog, as ``status`` shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trueup.events.envelope import CONFLICT, SKIPPED
from trueup.events.mesh import wire
from trueup.events.mesh.exports import unsent
from trueup.events.mesh.homes import home
from trueup.events.mesh.membership import has_daemon, membership
from trueup.events.mesh.progress import Memo
from trueup.events.spec import registered

if TYPE_CHECKING:
    from trueup.events.journal import Journal


def health(journal: Journal) -> dict[str, Any] | None:
    """``None`` unless the log has joined a mesh. The log must be a file."""
    if (member := membership(journal)) is None:
        return None
    log = journal.log
    state: dict[str, Any] = {"server": None, "problem": "connecting", "waiting": 0, "peers": {}}
    if has_daemon(log):
        state |= Memo(log, member, "state").load()
    else:
        state["problem"] = "No daemon with --nats is running on this log."
    waiting = unsent(journal, member.site, Memo(log, member, "sent").load().get("mark"))
    reports = journal.thread(wire.REPORTS)
    homes = filter(None, (home(journal, name) for name in sorted(registered(journal))))
    return {
        **member._asdict(),
        "connected": state["problem"] is None,
        **state,
        "unsent": sum(1 for _ in waiting),
        "homes": {each.name: each.place for each in homes},
        "conflicts": [event.payload for event in reports if event.type == CONFLICT],
        "skipped": [event.payload for event in reports if event.type == SKIPPED],
    }
