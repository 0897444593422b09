"""The default engine of async calls. All transports on an event loop share one session."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import AsyncGenerator
from io import BytesIO
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from trueup.transports.engines import CONNECT_SECONDS, Address, Clock, Exchange
from trueup.transports.engines.network import proxy_for, tls_context

# A forked child runs a loop of its own, so it leaves its parent's entries untouched.
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """A loop that was never shut down is no fault of the user's to be warned of."""


async def _keep(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """``asyncio.run`` closes open generators last, which is the only notice a loop gives."""
    try:
        yield
    finally:
        if _sessions.pop(loop, None):
            await session.close()


async def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if entry := _sessions.get(loop):
        return entry[0]
    _abandon(closed_only=True)
    session = aiohttp.ClientSession(
        connector=_Connector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        auto_decompress=False,
    )
    keeper = _keep(loop, session)
    _sessions[loop] = session, keeper
    await anext(keeper)
    return session


@atexit.register
def _abandon(closed_only: bool = False) -> None:
    """Let go of the sessions whose loops ended without being shut down."""
    for loop, (session, _) in _sessions.copy().items():
        if loop.is_closed() or not closed_only:
            session.detach()
        if loop.is_closed():
            _sessions.pop(loop, None)


def _prepare(address: Address) -> dict[str, Any]:
    proxy = proxy_for(address.url)
    return {
        "method": address.method,
        "url": URL(address.url.geturl(), encoded=True),
        "headers": CIMultiDict(address.headers),
        "allow_redirects": False,
        "proxy": URL(proxy.geturl()) if proxy else None,
        "ssl": tls_context() if address.url.scheme == "https" else True,
    }


class _Exchange(Exchange):
    _response: aiohttp.ClientResponse | None = None

    def __init__(self, address: Address, body: bytes, clock: Clock) -> None:
        options = address.prepared.get(_Exchange)
        if options is None:
            options = address.prepared[_Exchange] = _prepare(address)
        self._options, self._body, self._clock = options, body, clock

    async def start(self) -> None:
        session = await _session()
        # Past a megabyte, aiohttp warns of a body in one piece.
        body = self._body if len(self._body) < 1 << 20 else BytesIO(self._body)
        async with asyncio.timeout(self._clock.left()):
            response = self._response = await session.request(data=body, **self._options)
        self.status, self.headers = response.status, response.headers
        self._content = response.content

    async def read(self) -> bytes:
        if self._content.at_eof():
            return b""
        if self._content.is_eof():  # all of it has come, so no timer is needed
            return self._content.read_nowait()
        async with asyncio.timeout(self._clock.left()):
            return await self._content.readany()

    def forbid_reuse(self) -> None:
        if self._response and (connection := self._response.connection) and connection.protocol:
            connection.protocol.force_close()

    async def close(self) -> None:
        # A body that came to its end has already freed its connection.
        if self._response is not None and not self._response.closed:
            self._response.close()


class AiohttpEngine:
    errors = (OSError, aiohttp.ClientError, aiohttp.http.HttpProcessingError)

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Exchange(address, body, clock)

    def close(self) -> None:
        """The session belongs to the event loop."""
