"""The default engine of async calls. All transports on an event loop share one connector.

It uses aiohttp's connector (pool, DNS, TLS, tunnels) and response parser, but not its session,
which spends a third of a call on building the same request head again and on a writer task.
"""

from __future__ import annotations

import asyncio
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from trueup.transports.engines import CONNECT_SECONDS, Address, Clock, Exchange
from trueup.transports.engines.loops import PerLoop
from trueup.transports.engines.network import proxy_for, request_head, tls_context

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """A loop that was never shut down is no fault of the user's to be warned of."""


_connectors = PerLoop(lambda: _Connector(limit=0), _Connector.close)


class _Prepared(NamedTuple):
    loop: asyncio.AbstractEventLoop
    target: aiohttp.ClientRequest  # tells the connector where to connect; it is never sent
    head: bytes


def _prepare(address: Address, loop: asyncio.AbstractEventLoop) -> _Prepared:
    proxy = proxy_for(address.url)
    target = aiohttp.ClientRequest(
        address.method,
        URL(address.url.geturl(), encoded=True),
        loop=loop,
        proxy=URL(proxy.geturl()) if proxy else None,
        ssl=tls_context() if address.url.scheme == "https" else True,
    )
    return _Prepared(loop, target, request_head(address, proxy))


class _Exchange(Exchange):
    _connection: Connection | None = None
    _reusable = False

    def __init__(self, address: Address, body: bytes, clock: Clock) -> None:
        self._address, self._body, self._clock = address, body, clock

    async def start(self) -> None:
        loop, address, body = asyncio.get_running_loop(), self._address, self._body
        prepared = address.prepared.get(_Prepared)
        if prepared is None or prepared.loop is not loop:
            prepared = address.prepared[_Prepared] = _prepare(address, loop)
        connector = await _connectors.get(loop)
        async with asyncio.timeout(self._clock.left()):
            self._connection = await connector.connect(prepared.target, [], _CONNECT_TIMEOUT)
            protocol, transport = self._connection.protocol, self._connection.transport
            if protocol is None or transport is None:
                raise ConnectionResetError("the server hung up at once")
            protocol.set_response_params(read_until_eof=True, auto_decompress=False)
            transport.write(b"%b%d\r\n\r\n%b" % (prepared.head, len(body), body))
            while self.status < 200:
                message, self._content = await protocol.read()
                self.status, self.headers = message.code, message.headers

    async def read(self) -> bytes:
        if self._content.at_eof():
            data = b""
        elif self._content.is_eof():  # all of it has come, so no timer is needed
            data = self._content.read_nowait()
        else:
            async with asyncio.timeout(self._clock.left()):
                data = await self._content.readany()
        self._reusable = not data
        return data

    async def close(self) -> None:
        if self._connection is None:
            return
        transport = self._connection.transport
        if self._reusable and transport and not transport.get_write_buffer_size():
            self._connection.release()  # which still closes it if the server said to
            return
        if transport:
            transport.abort()  # closing would wait to send what is left of the request
        self._connection.close()


class AiohttpEngine:
    errors = (OSError, aiohttp.ClientError, aiohttp.EofStream, aiohttp.http.HttpProcessingError)

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Exchange(address, body, clock)

    def close(self) -> None:
        """The connector belongs to the event loop."""
