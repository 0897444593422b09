"""A site's streams. Each has an epoch, which changes when its sequence numbers lose their meaning.

OUT_<site>    the site's own events, each id once
ALL           a copy of every site's OUT
STATE_<site>  the claims to consumers' homes, and when a log last refilled OUT
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from trueup.events.ids import derived
from trueup.events.mesh.homes import Home
from trueup.events.mesh.link import SECOND, Link, Lost

ALL = "ALL"
_QUIET = 2.0  # seconds without a refill, after which a new stream is taken to be complete
_STALLED = 3.0  # a source that is in touch has a heartbeat every second


class Head(NamedTuple):
    epoch: str
    last: int


def out(site: str) -> str:
    return f"OUT_{site}"


def _new_epoch() -> str:
    return os.urandom(8).hex()


async def head(link: Link, stream: str, site: str | None = None) -> Head:
    info = await link.api(f"STREAM.INFO.{stream}", site=site)
    if info is None or not (epoch := info["config"].get("metadata", {}).get("epoch")):
        raise Lost(f"No daemon has made the stream {stream} yet.")
    return Head(epoch, info["state"]["last_seq"])


async def create(link: Link) -> None:
    """Make those of the site's own streams that are missing."""
    site, state = link.site, f"STATE_{link.site}"
    if await link.api(f"STREAM.INFO.{state}") is None:
        config = {"name": state, "subjects": [f"state.{site}.>"], "max_msgs_per_subject": 1}
        await link.api(f"STREAM.CREATE.{state}", config)
    if await link.api(f"STREAM.INFO.{out(site)}") is None:
        await refilling(link)
        config = {"name": out(site), "subjects": [f"ev.{site}.>"]}
        await link.api(f"STREAM.CREATE.{out(site)}", config | {"metadata": {"epoch": _new_epoch()}})


async def renew(link: Link) -> None:
    """Have every site read this one's stream again from its start."""
    if info := await link.api(f"STREAM.INFO.{out(link.site)}"):
        config = info["config"] | {"metadata": {"epoch": _new_epoch()}}
        await link.api(f"STREAM.UPDATE.{out(link.site)}", config)


async def refilling(link: Link) -> None:
    await link.publish(f"state.{link.site}.refill", b"", first=False)


async def is_filled(link: Link, site: str) -> bool:
    """While a log's history goes in, the stream can have an event and still lack its outcome."""
    last = await link.stored(f"STATE_{site}", f"state.{site}.refill", site)
    info = await link.api(f"STREAM.INFO.STATE_{site}", site=site)
    if last is None or info is None:
        return info is not None
    age = datetime.fromisoformat(info["ts"]) - datetime.fromisoformat(last.time)
    return age.total_seconds() >= _QUIET


def _claim_on(site: str, id: str) -> str:
    return f"state.{site}.home.{derived(id)}"


async def claimed(link: Link, site: str, id: str) -> Home | None:
    """The home with this id, if a site's server has it on record."""
    stored = await link.stored(f"STATE_{site}", subject := _claim_on(site, id), site)
    try:
        return stored and Home.from_data(json.loads(stored.data))
    except ValueError:
        raise Lost(f"The claim on {subject} is damaged. Purge that subject.") from None


async def claim(link: Link, wish: Home, sites: Collection[str]) -> Home | None:
    """The home that every site's server has on record. The first of them decides a race."""
    for number, site in enumerate(sorted(sites)):
        if await link.publish(_claim_on(site, wish.id), json.dumps(wish._asdict()).encode()):
            continue
        first = await claimed(link, site, wish.id)
        if first is None or first.id != wish.id or (number and first != wish):
            return None  # decided before a site was added; the decision is on its way here
        wish = first
    return wish


class Sources:
    """Keeps ALL drawing on each site, which nats-server does not always do by itself."""

    def __init__(self, link: Link, sites: Collection[str]) -> None:
        self._link, self._sites = link, sites
        self._nudged = time.monotonic()

    async def tend(self, heads: Mapping[str, Head], prune: bool = False) -> str:
        """``heads`` are those of the sites in reach. Returns the epoch of ALL."""
        link = self._link
        info = await link.api(f"STREAM.INFO.{ALL}")
        known: dict[str, str] = info["config"].get("metadata", {}) if info else {}
        if info and "epoch" not in known:
            raise Lost(f"The stream {ALL} is not trueup's. Give trueup an account of its own.")
        epochs = {out(site): each.epoch for site, each in heads.items()}
        # A source that was made anew is read from the old position, silently missing the rest.
        if info is None or any(known.get(name, now) != now for name, now in epochs.items()):
            if info is not None:
                await link.api(f"STREAM.DELETE.{ALL}")
            epochs["epoch"] = _new_epoch()
            await link.api(f"STREAM.CREATE.{ALL}", self._config(epochs, map(out, heads)))
            return epochs["epoch"]
        drawn = {source["name"]: source for source in info.get("sources", ())}
        wanted = {*epochs, *(drawn.keys() & map(out, self._sites) if prune else drawn)}
        # After a long cut the server retries only every two minutes, but a new source at once.
        abroad = epochs.keys() & drawn.keys() - {out(link.site)}
        stalled = {name for name in abroad if not 0 <= drawn[name]["active"] < _STALLED * SECOND}
        if stalled and time.monotonic() - self._nudged > _STALLED:
            await link.api(f"STREAM.UPDATE.{ALL}", self._config(known, wanted - stalled))
            self._nudged = time.monotonic()
        elif wanted == drawn.keys():
            return known["epoch"]
        await link.api(f"STREAM.UPDATE.{ALL}", self._config(known | epochs, wanted))
        return known["epoch"]

    def _config(self, metadata: Mapping[str, str], names: Iterable[str]) -> dict[str, Any]:
        sources: list[dict[str, Any]] = []
        for name in sorted(names):
            site = name.removeprefix("OUT_")
            abroad = {} if site == self._link.site else {"external": {"api": f"$JS.{site}.API"}}
            sources.append({"name": name, **abroad})
        return {"name": ALL, "sources": sources, "metadata": metadata}
