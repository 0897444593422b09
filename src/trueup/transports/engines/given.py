"""The engines on an httpx client that the user passed, with its hooks, proxies and mocks."""

from __future__ import annotations

import asyncio
import os
from typing import Any
from weakref import WeakKeyDictionary

import httpx

from trueup.errors import ConfigError
from trueup.transports.engines import Address, Clock, Engine, Exchange
from trueup.transports.engines.threads import ThreadedEngine

_used_by: WeakKeyDictionary[httpx.Client | httpx.AsyncClient, int] = WeakKeyDictionary()


def engine_for(client: object, blocking: bool) -> Engine:
    if isinstance(client, httpx.Client):
        engine = _Engine(client, _Blocking)
        return engine if blocking else ThreadedEngine(engine)
    if not isinstance(client, httpx.AsyncClient):
        raise ConfigError(
            f"http_client must be an httpx.Client or httpx.AsyncClient, not {type(client)!r}."
        )
    if blocking:
        raise ConfigError(
            "A sync call cannot use an httpx.AsyncClient. Use trueup.aio, or pass an "
            "httpx.Client, which serves both."
        )
    return _Engine(client, _Suspending)


def _may_unpack(response: httpx.Response) -> bool:
    """One layer of gzip makes a read a thousand times larger at most. Others have no bound."""
    encoding = response.headers.get("content-encoding", "gzip").lower()
    return response.is_stream_consumed or encoding in ("gzip", "deflate")


class _Given(Exchange):
    _response: httpx.Response | None = None

    def __init__(self, client: Any, request: httpx.Request, clock: Clock) -> None:
        self._client, self._request, self._clock = client, request, clock

    def _send(self) -> Any:
        return self._client.send(self._request, stream=True, follow_redirects=False)

    def _take(self, response: httpx.Response) -> httpx.Response:
        self._response, self.status, self.headers = response, response.status_code, response.headers
        return response


class _Blocking(_Given):
    async def start(self) -> None:
        response = self._take(self._send())
        self._chunks = response.iter_bytes() if _may_unpack(response) else response.iter_raw()

    async def read(self) -> bytes:
        self._clock.left()  # the client times each read, and this their sum
        return next(self._chunks, b"")

    async def close(self) -> None:
        if self._response is not None:
            self._response.close()


class _Suspending(_Given):
    async def start(self) -> None:
        async with asyncio.timeout(self._clock.left()):
            response = self._take(await self._send())
        self._chunks = response.aiter_bytes() if _may_unpack(response) else response.aiter_raw()

    async def read(self) -> bytes:
        async with asyncio.timeout(self._clock.left()):
            return await anext(self._chunks, b"")

    async def close(self) -> None:
        if self._response is not None:
            await self._response.aclose()


class _Engine:
    errors = (OSError, httpx.RequestError)

    def __init__(self, client: httpx.Client | httpx.AsyncClient, kind: type[_Given]) -> None:
        self._client, self._kind = client, kind

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        client = self._client
        if client.is_closed:
            raise ConfigError("The http_client has been closed.")
        if _used_by.setdefault(client, os.getpid()) != os.getpid():
            raise ConfigError(
                "The http_client was used before this process forked, so two processes would "
                "read each other's replies. Make the client after the fork, or pass none."
            )
        request = client.build_request(
            address.method,
            address.url.geturl(),
            content=body,
            headers=address.headers,
            timeout=clock.left(),
        )
        return self._kind(client, request, clock)

    def close(self) -> None:
        """The client is its owner's to close."""
