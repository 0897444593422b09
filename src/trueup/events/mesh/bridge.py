"""The daemon's part in the mesh. Whatever goes wrong, it starts over from the log."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from trueup import credentials
from trueup.errors import ConfigError, TrueupError
from trueup.events.journal import Journal, logger
from trueup.events.lines import CHUNK
from trueup.events.mesh import streams
from trueup.events.mesh.exports import Exporter
from trueup.events.mesh.housing import Housing
from trueup.events.mesh.imports import Importer
from trueup.events.mesh.link import RETRY, Link, Lost, Server, connected
from trueup.events.mesh.membership import join
from trueup.events.mesh.progress import Memo
from trueup.events.mesh.streams import Head

if TYPE_CHECKING:
    from trueup.events.protocol import Log

_SITE = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_RESERVED = ("local", "API")  # an event's site outside a mesh; $JS.API never leaves its server
_TICK = 0.5


class Bridge:
    def __init__(self, log: Log, url: str, site: str, peers: Sequence[str]) -> None:
        for name in (site, *peers):
            if not re.fullmatch(_SITE, name) or name in _RESERVED:
                raise ConfigError(
                    f"{name!r:.80} cannot name a site. Use up to 64 letters, digits, - and _, "
                    "other than `local` and `API`."
                )
        self.server, self.site = Server(url), site
        self.peers = sorted({*peers} - {site})
        self._journal = Journal(log)
        self._heads: dict[str, Head] = {}
        self._absent: dict[str, str] = {}  # why a peer is out of reach
        self._state: dict[str, object] = {}
        self._problem: str | None = None

    async def prepare(self) -> None:
        """Raises ``ConfigError`` if the server is there and will not do. It may be down."""
        with suppress(Lost):
            async with connected(self.server, self.site):
                pass
        await self._join()
        self._tell("connecting", {})

    async def _join(self) -> None:
        self._member = await asyncio.to_thread(join, self._journal, self.site)
        self._memo = Memo(self._journal.log, self._member, "state")

    async def run(self) -> None:
        with self._journal:
            while True:
                try:
                    await self._join()  # again, since a log that was deleted meanwhile has left
                    async with connected(self.server, self.site) as link:
                        await link.until_lost(self._session(link))
                except Exception as error:  # the daemon must go on accepting events
                    problem = credentials.scrub(str(error) or repr(error))
                    if problem != self._problem:
                        is_bug = not isinstance(error, TrueupError)
                        logger.warning("mesh: %s", problem, exc_info=is_bug)
                    self._problem = problem
                    self._tell(problem, {})
                await asyncio.sleep(RETRY)

    def _tell(self, problem: str | None, peers: dict[str, object]) -> None:
        unknown = {"connected": False, "behind": None, "problem": None}
        state: dict[str, object] = {
            "server": self.server.url,
            "problem": problem,
            "waiting": 0 if problem else self._importer.waiting,
            "peers": {site: peers.get(site, unknown) for site in self.peers},
        }
        if state != self._state or not self._memo.load():
            self._memo.save(**state)
            self._state = state

    async def _session(self, link: Link) -> None:
        await streams.create(link)
        sources = streams.Sources(link, sites := [self.site, *self.peers])
        await self._look(link)
        own, epoch = self._heads[self.site].epoch, await sources.tend(self._heads, prune=True)
        exporter = Exporter(self._journal, self._member, link, own)
        self._importer = Importer(self._journal, self._member, link, epoch)

        async def watch() -> None:
            while True:
                self._describe()
                await asyncio.sleep(_TICK)
                await self._look(link)
                if (own, epoch) != (self._heads[self.site].epoch, await sources.tend(self._heads)):
                    raise Lost("A site's stream was made anew. Reading it from its start.")
                await asyncio.to_thread(self._journal.store, CHUNK)
                self._problem = None

        def epochs() -> dict[str, str]:
            return {site: head.epoch for site, head in self._heads.items()}

        housing = Housing(self._journal, link, sites, epochs, exporter, self._importer)
        work = exporter.run(), self._importer.run(), housing.run(self._member.log)
        await link.until_lost(*work, watch())

    async def _look(self, link: Link) -> None:
        heads = {self.site: await streams.head(link, streams.out(self.site))}
        absent = {}

        async def ask(site: str) -> None:
            try:
                heads[site] = await streams.head(link, streams.out(site), site)
            except Lost as error:
                absent[site] = str(error)
                if site in self._heads:
                    logger.warning("mesh: cut off from the site %s", site)

        await asyncio.gather(*map(ask, self.peers))
        self._heads, self._absent = heads, absent

    def _describe(self) -> None:
        seen = self._importer.seen
        peers: dict[str, object] = {
            site: {"connected": True, "behind": max(last - seen.get(site, 0), 0), "problem": None}
            for site, (_, last) in self._heads.items()
        }
        for site, why in self._absent.items():
            peers[site] = {"connected": False, "behind": None, "problem": why}
        self._tell(None, peers)
