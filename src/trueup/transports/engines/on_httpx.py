"""The engine of sync calls while httpx is patched, on its transport layer.

Each connection has an httpx transport of its own, because httpx's pool looks at every
connection for every request.
"""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpcore
import httpx

from trueup.transports.engines import CONNECT_SECONDS, Address, Clock, Exchange
from trueup.transports.engines.network import proxy_for, tls_context
from trueup.transports.engines.pool import FRAMING_BYTES, Line, Pool

_WRITE_BYTES = 65536
_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=None)  # our pool expires them


class _Prepared(NamedTuple):
    server: tuple[str, str, str | None]  # scheme, host and proxy
    url: httpx.URL
    headers: httpx.Headers


def _prepare(address: Address) -> _Prepared:
    url, proxy = address.url, proxy_for(address.url)
    server = url.scheme, url.netloc, proxy.geturl() if proxy else None
    headers = httpx.Headers({"host": url.netloc, **address.headers})
    return _Prepared(server, httpx.URL(url.geturl()), headers)


class _Line(Line, httpcore.SyncBackend):
    """Also the transport's network backend, since httpx times each read and not their sum."""

    def __init__(self, scheme: str, proxy: str | None) -> None:
        super().__init__()
        self.last_read = b""
        # httpx wants a context even for plain HTTP, where an empty one spares loading the CAs.
        context = tls_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.transport = httpx.HTTPTransport(verify=context, proxy=proxy, limits=_LIMITS)
        self.transport._pool._network_backend = self  # httpx has no argument for it

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        timeout = min(self.clock.left(), CONNECT_SECONDS)
        return _Stream(super().connect_tcp(host, port, timeout), self)

    def hang_up(self) -> None:
        self.transport.close()


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, line: _Line) -> None:
        self._stream, self._line = stream, line
        self._unsent = b""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        line = self._line
        if self._unsent:
            self._flush()
        data = line.last_read = self._stream.read(max_bytes, line.clock.left())
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer  # the head and the body leave in one packet, before the read

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                self._stream.write(data[start : start + _WRITE_BYTES], self._line.clock.left())
        except httpcore.WriteError:
            pass  # a server may answer and hang up before it has read a body that it rejects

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


class _Exchange(Exchange):
    _response: httpx.Response | None = None

    def __init__(self, pool: Pool[_Line], address: Address, body: bytes, clock: Clock) -> None:
        prepared = address.prepared.get(_Prepared)
        if prepared is None:
            prepared = address.prepared[_Prepared] = _prepare(address)
        self._pool, self._server = pool, prepared.server
        self._request = httpx.Request(
            address.method, prepared.url, headers=prepared.headers, stream=httpx.ByteStream(body)
        )
        self._request.headers["content-length"] = str(len(body))
        self._line = pool.take(self._server) or _Line(self._server[0], self._server[2])
        self._line.clock = clock
        self._reusable = False
        self._failure: Exception | None = None

    async def start(self) -> None:
        response = self._response = self._line.transport.handle_request(self._request)
        self.status = response.status_code
        self.headers = dict(response.headers.multi_items())
        self._chunks: Iterator[bytes] = filter(None, response.stream)  # type: ignore[arg-type]

    async def read(self) -> bytes:
        if self._failure:
            raise self._failure
        data = next(self._chunks, b"")
        self._reusable = not data
        # httpx gives one chunk at a time, though a read may have brought hundreds. Each lies
        # within that read, so its place there shows whether the next can come without waiting.
        pieces, arrived, place = [data], self._line.last_read, 0
        try:
            while data and arrived is self._line.last_read:
                place = arrived.find(data, place)
                if place < 0 or len(arrived) - (place := place + len(data)) <= FRAMING_BYTES:
                    break
                pieces.append(data := next(self._chunks, b""))
        except HttpxEngine.errors as error:
            self._failure = error
        return b"".join(pieces)

    async def close(self) -> None:
        if self._response is not None:
            self._response.close()
        if self._reusable:
            self._pool.put(self._server, self._line)
        else:
            self._line.hang_up()


class HttpxEngine:
    errors = (OSError, httpx.TransportError)

    def __init__(self) -> None:
        self._pool = Pool[_Line]()

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Exchange(self._pool, address, body, clock)

    def close(self) -> None:
        self._pool.close()
