"""The daemon's side of ``homes``: it settles what its log's consumers ask for.

A move is claimed first. The old home is then told to leave, and objects for as long as it runs a
step or has a record to send, so the new home begins with all that the old one did.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from trueup.events.ids import derived
from trueup.events.journal import logger
from trueup.events.mesh import homes, streams
from trueup.events.mesh.homes import Home
from trueup.events.mesh.link import Link, Lost
from trueup.events.mesh.membership import is_free
from trueup.events.reading import IDLE_POLL

if TYPE_CHECKING:
    from nats.aio.msg import Msg

    from trueup.events.journal import Journal
    from trueup.events.mesh.exports import Exporter
    from trueup.events.mesh.imports import Importer

_TICK = 0.25
_ANSWER = 5.0
_STAY = b"stay"


def _door(site: str, owner: str) -> str:
    return f"trueup.{derived(site, owner)}.leave"


async def hear_moves(
    link: Link, journal: Journal, owner: str, has_left: Callable[[Home], bool]
) -> None:
    """Pass each move to the log, where it stops the consumer.

    ``owner`` is the id of this log, or the name of a shared consumer.
    """

    def answer(data: bytes) -> bytes:
        wish = Home.from_data(json.loads(data))
        journal.append_new([wish.as_wish()])
        return b"" if has_left(wish) else _STAY

    async def hear(call: Msg) -> None:
        await call.respond(await asyncio.to_thread(answer, call.data))

    await link.client.subscribe(_door(link.site, owner), cb=hear)
    await link.client.flush()


class Housing:
    """``epochs`` gives those of the sites that were in reach at the last look."""

    def __init__(
        self,
        journal: Journal,
        link: Link,
        sites: Collection[str],
        epochs: Callable[[], dict[str, str]],
        exporter: Exporter,
        importer: Importer,
    ) -> None:
        self._journal, self._link, self._sites, self._epochs = journal, link, sites, epochs
        self._exporter, self._importer = exporter, importer

    async def run(self, log_id: str) -> None:
        journal = self._journal
        await hear_moves(self._link, journal, log_id, self._has_left)
        while True:
            await asyncio.sleep(_TICK)
            asked = await asyncio.to_thread(homes.wishes, journal)
            with suppress(Lost):  # a peer has gone again
                if asked and await self._catch_up():
                    for wish in await asyncio.to_thread(homes.wishes, journal):
                        if wish in asked:
                            await self._settle(wish)

    def _has_left(self, wish: Home) -> bool:
        log, name = self._journal.log, wish.name
        has_ended = is_free(log, name) and is_free(log, f"{name}+steps")
        return has_ended and self._exporter.has_sent(name)

    async def _catch_up(self) -> bool:
        """Wait until the log has all that the sites have sent. False if that cannot be known."""
        link, sites, importer = self._link, self._sites, self._importer
        if self._epochs().keys() != {*sites}:
            return False
        if not all([await streams.is_filled(link, site) for site in sites]):
            return False
        heads = {site: await streams.head(link, streams.out(site), site) for site in sites}
        if self._epochs() != {site: head.epoch for site, head in heads.items()}:
            return False
        while importer.waiting or any(importer.seen.get(s, 0) < h.last for s, h in heads.items()):
            await asyncio.sleep(IDLE_POLL)
        return True

    async def _settle(self, wish: Home) -> None:
        journal = self._journal
        if (new := await streams.claim(self._link, wish, self._sites)) is None:
            return
        old = await asyncio.to_thread(homes.home, journal, wish.name)
        if old is None or (await self._is_vacant(old, new) and await self._catch_up()):
            await asyncio.to_thread(journal.append_new, [new.as_event()])

    async def _is_vacant(self, old: Home, new: Home) -> bool:
        link, errors = self._link, self._link.server.nats.errors
        door, data = _door(old.site, old.log or old.name), json.dumps(new._asdict()).encode()
        try:
            return (await link.client.request(door, data, _ANSWER)).data != _STAY
        except errors.TimeoutError:
            return False
        except errors.NoRespondersError:  # a lost log must not keep its consumers for ever
            if old.log is not None:
                logger.warning(
                    "%s moves without word from %s, where no daemon answers. If it still runs "
                    "there, stop it now.",
                    *(old.name, old.place),
                )
            return True
