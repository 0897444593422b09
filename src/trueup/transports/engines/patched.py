"""The default engines while a mock or a tracer has patched httpx.

Each connection has a client of its own, because httpx's pool looks at every connection for
every request.
"""

from __future__ import annotations

import asyncio
import ssl
from collections import defaultdict
from typing import Any, NamedTuple

import httpcore
import httpx

from trueup.transports.engines import CONNECT_SECONDS, Address, Clock, Exchange
from trueup.transports.engines.loops import PerLoop
from trueup.transports.engines.network import proxy_for, tls_context
from trueup.transports.engines.on_httpx import ERRORS, Blocking, Suspending
from trueup.transports.engines.pool import IDLE_SECONDS, Line, Pool

_WRITE_BYTES = 65536
_LIMITS = httpx.Limits(max_keepalive_connections=1, keepalive_expiry=IDLE_SECONDS)


class _Server(NamedTuple):
    scheme: str
    host: str
    proxy: str | None
    client_class: Any  # a mock may stand in for either class, and its objects must end with it
    transport_class: Any

    def open(self) -> tuple[Any, Any]:
        """A client and its transport."""
        # httpx wants a context even for plain HTTP, where an empty one spares loading the CAs.
        secure = self.scheme == "https"
        context = tls_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        transport = self.transport_class(verify=context, proxy=self.proxy, limits=_LIMITS)
        return self.client_class(transport=transport, trust_env=False), transport


def _server(address: Address, *classes: Any) -> _Server:
    url, prepared = address.url, address.prepared
    if _Server not in prepared:
        proxy = proxy_for(url)
        prepared[_Server] = proxy and proxy.geturl()
    return _Server(url.scheme, url.netloc, prepared[_Server], *classes)


def _request(address: Address, body: bytes) -> httpx.Request:
    return httpx.Request(
        address.method,
        address.url.geturl(),
        headers=address.headers,
        content=body,
        extensions={"timeout": httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()},
    )


class _Line(Line, httpcore.SyncBackend):
    """Also the transport's network backend, since httpx times each read and not their sum."""

    def __init__(self, server: _Server) -> None:
        super().__init__()
        self.client, self._transport = server.open()
        if pool := getattr(self._transport, "_pool", None):  # a mock has none
            pool._network_backend = self  # httpx has no argument for it

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        timeout = min(self.clock.left(), CONNECT_SECONDS)
        return _Stream(super().connect_tcp(host, port, timeout), self)

    def hang_up(self) -> None:
        self._transport.close()


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, line: _Line) -> None:
        self._stream, self._line = stream, line

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._line.clock.left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            self._stream.write(buffer[start : start + _WRITE_BYTES], self._line.clock.left())

    def close(self) -> None:
        self._stream.close()

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        secured = self._stream.start_tls(ssl_context, server_hostname, self._line.clock.left())
        return _Stream(secured, self._line)

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class _Blocking(Blocking):
    def __init__(self, pool: Pool[_Line], address: Address, body: bytes, clock: Clock) -> None:
        self._pool, self._server = pool, _server(address, httpx.Client, httpx.HTTPTransport)
        self._line = pool.take(self._server) or _Line(self._server)
        self._line.clock = clock
        super().__init__(self._line.client, _request(address, body), clock)

    async def close(self) -> None:
        await super().close()  # httpx drops a connection that was not read to its end
        self._pool.put(self._server, self._line)


class BlockingEngine:
    errors = ERRORS

    def __init__(self) -> None:
        self._pool = Pool[_Line]()

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Blocking(self._pool, address, body, clock)

    def close(self) -> None:
        self._pool.close()


_Idle = defaultdict[_Server, list[tuple[Any, Any]]]


async def _close_all(idle: _Idle) -> None:
    for lines in list(idle.values()):
        for _, transport in lines:
            await transport.aclose()


_idle = PerLoop[_Idle](lambda: defaultdict(list), _close_all)


class _Suspending(Suspending):
    def __init__(self, address: Address, body: bytes, clock: Clock) -> None:
        self._server = _server(address, httpx.AsyncClient, httpx.AsyncHTTPTransport)
        super().__init__(None, _request(address, body), clock)

    async def start(self) -> None:
        self._lines = (await _idle.get(asyncio.get_running_loop()))[self._server]
        self._client, self._transport = self._lines.pop() if self._lines else self._server.open()
        await super().start()

    async def close(self) -> None:
        if self._response is not None:
            await super().close()
            self._lines.append((self._client, self._transport))


class SuspendingEngine:
    errors = ERRORS

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Suspending(address, body, clock)

    def close(self) -> None:
        """The clients belong to the event loop."""
