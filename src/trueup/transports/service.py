"""One model at one address. Sending and streaming are written here once, over any engine."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult

from pydantic_core import from_json

from trueup.errors import ProviderError
from trueup.messages import Reply, Request, Route
from trueup.transports import failures, wires
from trueup.transports.engines import Address, Clock, Engine, Exchange
from trueup.transports.providers import PROVIDERS, Dialect
from trueup.transports.sse import EventReader

MAX_RESPONSE_BYTES = 64 << 20
MAX_STREAM_BYTES = 256 << 20  # each token comes in an envelope of its own
GRACE_SECONDS = 0.5  # for the bytes after a stream's last event, which free the connection

_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",  # so that the size cap is a cap on memory
    "user-agent": "trueup",
}


class Service:
    def __init__(
        self,
        route: Route,
        dialect: Dialect,
        root: SplitResult,
        headers: Mapping[str, str],
        key: str | None,
    ) -> None:
        self.route = route
        self.wire = wires.load(route, dialect)
        self._root = root
        self._headers = headers
        self._key = key
        self._addresses: dict[tuple[bool, str | None], Address] = {}
        self._name = f"{route} at {root.netloc}"

    def address(
        self, method: str, path: str, version: str | None, content_type: str | None = None
    ) -> Address:
        """``path`` is below the API's root, and may have a query."""
        key_header = PROVIDERS[self.route.provider].key_header
        headers = {**_HEADERS, **self.wire.headers(key_header, self._key, version), **self._headers}
        if content_type:
            headers["content-type"] = content_type
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (self._root.query, query)))
        url = self._root._replace(path=self._root.path + path, query=query, fragment="")
        return Address(method, url, headers)

    async def send(self, engine: Engine, request: Request) -> Reply:
        address, body = self._prepare(request, stream=False)
        exchange, data = await self.fetch(engine, address, body, request.timeout)
        return self._reply(exchange, data, request)

    async def fetch(
        self, engine: Engine, address: Address, body: bytes, timeout: float
    ) -> tuple[Exchange, bytes]:
        """One whole exchange within the timeout, whatever its status."""
        exchange = engine.exchange(address, body, Clock(timeout))
        try:
            await exchange.start()
            return exchange, await self._rest(exchange, b"")
        except engine.errors as error:
            raise self._broken(error, exchange, timeout) from None
        finally:
            await exchange.close()

    async def stream(self, engine: Engine, request: Request) -> AsyncGenerator[str | Reply, None]:
        address, body = self._prepare(request, stream=True)
        clock = Clock(request.timeout)
        exchange = engine.exchange(address, body, clock)
        decoder, reader, size = self.wire.decoder(), EventReader(), 0
        try:
            await exchange.start()
            data = await self._first(exchange, clock)
            if exchange.status != 200 or data.startswith((b"{", b"[", b"<")):  # no events
                reply = self._reply(exchange, await self._rest(exchange, data), request)
                if reply.text:
                    yield reply.text
            else:
                while True:
                    size += len(data)
                    self._check_size(size, MAX_STREAM_BYTES)
                    if text := self._feed(decoder, reader, data):
                        yield text
                    if not data or decoder.ended or reader.done:
                        break
                    clock.restart()
                    data = await exchange.read()
                reply = self.wire.streamed_reply(self._name, exchange.headers, decoder, request)
                # llama.cpp hangs up after each stream without saying so, and the next request
                # would race with that. Left unread, the connection is dropped.
                if data and exchange.headers.get("server") != "llama.cpp":
                    clock.restart(GRACE_SECONDS)
                    with suppress(ProviderError, *engine.errors):
                        await self._rest(exchange, b"")
        except engine.errors as error:
            failure = failures.from_network(error, self._name, request.timeout, cut=size > 0)
            raise self._with_facts(failure, exchange, decoder) from None
        except ProviderError as failure:
            self._with_facts(failure, exchange, decoder)
            raise
        finally:
            await exchange.close()
        yield reply

    async def lines(
        self, engine: Engine, address: Address, timeout: float
    ) -> AsyncGenerator[bytes, None]:
        """The lines of a download that may be too large to hold."""
        clock = Clock(timeout)
        exchange = engine.exchange(address, b"", clock)
        try:
            await exchange.start()
            if exchange.status != 200:
                raise self.failure(exchange, await self._rest(exchange, b""))
            rest = b""
            while data := await exchange.read():
                *whole, rest = (rest + data).split(b"\n")
                self._check_size(len(rest), MAX_RESPONSE_BYTES)
                for line in filter(bytes.strip, whole):
                    yield line
                clock.restart()
            if rest.strip():
                yield rest
        except engine.errors as error:
            raise self._broken(error, exchange, timeout) from None
        finally:
            await exchange.close()

    def failure(self, exchange: Exchange, data: bytes) -> ProviderError:
        body, is_bare = _parse(data), not (self._key or self._headers)
        return failures.from_response(self._name, exchange.status, exchange.headers, body, is_bare)

    def _broken(self, error: BaseException, exchange: Exchange, timeout: float) -> ProviderError:
        failure = failures.from_network(error, self._name, timeout)
        failure.status = exchange.status or None  # set if the response had begun
        return failure

    def _prepare(self, request: Request, stream: bool) -> tuple[Address, bytes]:
        body = self.wire.body(request, stream)
        variant = stream, self.wire.version(request)
        address = self._addresses.get(variant)
        if address is None:
            address = self.address("POST", self.wire.path(stream), variant[1])
            self._addresses[variant] = address
        return address, body

    async def _first(self, exchange: Exchange, clock: Clock) -> bytes:
        """The first bytes that say something. Gateways send blank lines while they wait."""
        size = 0
        while True:
            clock.restart()
            data = await exchange.read()
            if not data.isspace():
                return data.removeprefix(b"\xef\xbb\xbf").lstrip()
            size += len(data)
            self._check_size(size, MAX_RESPONSE_BYTES)

    async def _rest(self, exchange: Exchange, start: bytes) -> bytes:
        pieces, size = [start], len(start)
        while data := await exchange.read():
            pieces.append(data)
            size += len(data)
            self._check_size(size, MAX_RESPONSE_BYTES)
        return b"".join(pieces)

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise ProviderError(
                f"{self._name} sent more than {limit >> 20} MB in one response. Check the address.",
                kind="bad_response",
                retryable=False,
            )

    def _reply(self, exchange: Exchange, data: bytes, request: Request) -> Reply:
        if exchange.status == 401:  # the wire does not know whether a key was sent
            raise self.failure(exchange, data)
        return self.wire.reply(self._name, exchange.status, exchange.headers, _parse(data), request)

    def _feed(self, decoder: wires.Decoder, reader: EventReader, data: bytes) -> str:
        try:
            return decoder.feed(reader.feed(data) if data else reader.flush())
        except wires.MALFORMED as error:
            raise failures.malformed(self._name, repr(error)) from None

    def _with_facts(
        self, failure: ProviderError, exchange: Exchange, decoder: wires.Decoder
    ) -> ProviderError:
        """Add what had arrived before a stream failed."""
        failure.request_id = failure.request_id or failures.request_id(exchange.headers)
        if not failure.usage.lines:
            failure.usage = self.wire.usage_in(decoder.body) or failure.usage
        return failure


def _parse(data: bytes) -> Any:
    """JSON data, or else the start of the text, for an error to quote."""
    try:
        return from_json(data)
    except ValueError:
        return data[:4096].decode(errors="replace")
