"""Applies an evidence policy to what a run's journal says."""

from __future__ import annotations

from pydantic_core import to_json

from trueup.evidence import EvidencePolicy, kept, kept_data
from trueup.flow import values
from trueup.flow.entries import Entry


def retained(entry: Entry, policy: EvidencePolicy) -> Entry:
    """A result is left out, since a resume can execute its body again and check the digest."""
    entry, level = entry.copy(), policy.content
    if "error" in entry:
        message = kept(entry["error"]["message"], policy.strictest)
        entry["error"] = {**entry["error"], "message": message}
    if level != "full" and "value" in entry:
        entry["withheld"] = values.digest(entry.pop("value"))
    if level != "full" and "checkpoint" in entry:
        payload = values.plain(entry["checkpoint"]["payload"])
        if level == "hash_only" and payload is not None:
            payload = to_json(payload).decode()
        payload = values.pack(kept_data(payload, level), "")
        entry["checkpoint"] = {**entry["checkpoint"], "payload": payload, "withheld": True}
    return entry
