"""The mesh's state and backlog, as ``status`` shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trueup.events.envelope import CONFLICT, SKIPPED
from trueup.events.mesh import wire
from trueup.events.mesh.exports import unsent_from
from trueup.events.mesh.homes import home
from trueup.events.mesh.membership import membership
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
    if (hold := log.hold("+mesh")) is None:
        state |= Memo(log, member, "state").load()
    else:
        hold.release()
        state["problem"] = "No daemon with --nats is running on this log."
    era, unsent = journal.era, 0
    mark = unsent_from(journal, Memo(log, member, "sent").load().get("mark"))
    while (step := journal.scan(era, mark, report=False)) and step[1] != mark:
        unsent += sum(wire.leaves(event, member.site) for event in step[0])
        mark = step[1]
    reports = journal.thread(wire.REPORTS)
    homes = filter(None, (home(journal, name) for name in sorted(registered(journal))))
    return {
        **member._asdict(),
        "connected": state["problem"] is None,
        **state,
        "unsent": unsent,
        "homes": {each.name: each.place for each in homes},
        "conflicts": [event.payload for event in reports if event.type == CONFLICT],
        "skipped": [event.payload for event in reports if event.type == SKIPPED],
    }
