"""The engine on ``http.client``."""

from __future__ import annotations

import http.client
import io
import socket
import ssl
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from trueup.errors import ConfigError
from trueup.transports.engines import CONNECT_SECONDS, Address, Clock, Exchange
from trueup.transports.engines.network import proxy_for, proxy_headers, request_head, tls_context
from trueup.transports.engines.pool import FRAMING_BYTES, Line, Pool
from trueup.transports.engines.response import Response

_READ_BYTES = 65536


class _Prepared(NamedTuple):
    server: tuple[str, str, SplitResult | None]
    proxy: SplitResult | None
    head: bytes


def _prepare(address: Address) -> _Prepared:
    url, proxy = address.url, proxy_for(address.url)
    return _Prepared((url.scheme, url.netloc, proxy), proxy, request_head(address, proxy))


class _Line(Line):
    sock: socket.socket

    def connect(self, url: SplitResult, proxy: SplitResult | None) -> None:
        secure = url.scheme == "https"
        host, port = url.hostname or "", url.port or (443 if secure else 80)
        first = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        # Looked up each time: a mock may have stood in its place while this module loaded.
        connection = http.client.HTTPConnection(*first, min(self.clock.left(), CONNECT_SECONDS))
        try:
            connection.connect()
            if not hasattr(connection.sock, "recv_into"):
                raise ConfigError(
                    "A mock has replaced http.client, and cannot carry this request. Use "
                    "HTTPTransport with a mock of httpx, or trueup.testing.ScriptedTransport."
                )
            self.sock = connection.sock
            if secure:
                if proxy:
                    self._tunnel(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", proxy)
                self.sock.settimeout(self.clock.left())
                self.sock = tls_context().wrap_socket(self.sock, server_hostname=host)
        except BaseException:
            connection.close()
            raise

    def _tunnel(self, target: str, proxy: SplitResult) -> None:
        """Not ``set_tunnel``, which ignores the clock and speaks HTTP/1.0 on Python 3.11."""
        headers = {"host": target, **proxy_headers(proxy)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.send(f"CONNECT {target} HTTP/1.1\r\n{lines}\r\n".encode())
        with Response(_Reader(self)) as response:  # type: ignore[arg-type]
            response.begin()
        if response.status >= 300:
            raise ConnectionError(f"the proxy refused the tunnel with status {response.status}")

    def send(self, data: bytes) -> None:
        """Not ``sendall``, which over TLS starts the timeout again for each record."""
        rest = memoryview(data)
        # A server may answer and hang up before it has read a body that it rejects.
        with suppress(ConnectionError, ssl.SSLError):
            while rest:
                self.sock.settimeout(self.clock.left())
                rest = rest[self.sock.send(rest) :]

    def alive(self) -> bool:
        """An idle connection has nothing to read, unless the server has closed it."""
        try:
            self.sock.settimeout(0)
            self.sock.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            pass
        return False

    def hang_up(self) -> None:
        if self.sock is not None:
            self.sock.close()


class _Reader(io.RawIOBase):
    """The socket as ``Response`` reads it, with each read held to the clock."""

    def __init__(self, line: _Line) -> None:
        self._line = line
        self.received = 0

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, _READ_BYTES)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.received

    def readinto(self, buffer: Any) -> int:
        line = self._line
        line.sock.settimeout(line.clock.left())
        size = line.sock.recv_into(buffer)
        self.received += size
        return size


class _Exchange(Exchange):
    def __init__(self, pool: Pool[_Line], address: Address, body: bytes, clock: Clock) -> None:
        prepared = address.prepared.get(_Prepared)
        if prepared is None:
            prepared = address.prepared[_Prepared] = _prepare(address)
        self._prepared: _Prepared = prepared
        self._pool, self._address, self._body = pool, address, body
        self._line = pool.take(prepared.server) or _Line()
        self._line.clock = clock
        self._reusable = False
        self._failure: Exception | None = None

    async def start(self) -> None:
        line, body = self._line, self._body
        if line.sock is None:
            line.connect(self._address.url, self._prepared.proxy)
        line.send(b"%b%d\r\n\r\n%b" % (self._prepared.head, len(body), body))
        self._reader = _Reader(line)
        response = self._response = Response(self._reader)  # type: ignore[arg-type]
        response.begin()
        self.status, self.headers = response.status, response.fields

    async def read(self) -> bytes:
        if self._failure:
            raise self._failure
        response = self._response
        data = b"" if response.length == 0 else response.read1(_READ_BYTES)
        if not data:
            if response.length:
                raise IncompleteRead(b"", response.length)
            self._reusable = not response.will_close
        if not data or not response.chunked:
            return data
        pieces, reader = [data], self._reader
        try:  # http.client gives one chunk at a time, though a read may have brought hundreds
            received = reader.received
            while response.fp and received - response.fp.tell() > FRAMING_BYTES:
                pieces.append(response.read1(_READ_BYTES))
        except StdlibEngine.errors as error:
            self._failure = error
        return b"".join(pieces)

    async def close(self) -> None:
        if hasattr(self, "_response"):  # left to the collector, it finds its reader closed first
            self._response.close()
        if self._reusable:
            self._pool.put(self._prepared.server, self._line)
        else:
            self._line.hang_up()

    def abort(self) -> None:
        self._line.abort()


class StdlibEngine:
    errors = (OSError, HTTPException)

    def __init__(self) -> None:
        self._pool = Pool[_Line]()

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        return _Exchange(self._pool, address, body, clock)

    def close(self) -> None:
        self._pool.close()
