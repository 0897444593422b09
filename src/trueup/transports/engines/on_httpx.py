"""One exchange on an httpx client, be it the user's or ours."""

from __future__ import annotations

import asyncio
from typing import Any

import httpx

from trueup.errors import ConfigError
from trueup.transports.engines import Clock, Exchange

ERRORS = (OSError, httpx.RequestError)


def _may_unpack(response: httpx.Response) -> bool:
    """One layer of gzip makes a read a thousand times larger at most. Others have no bound."""
    encoding = response.headers.get("content-encoding", "gzip").lower()
    return response.is_stream_consumed or encoding in ("gzip", "deflate")


class _Exchange(Exchange):
    _response: httpx.Response | None = None

    def __init__(self, client: Any, request: httpx.Request, clock: Clock) -> None:
        self._client, self._request, self._clock = client, request, clock

    def _send(self) -> Any:
        return self._client.send(self._request, stream=True, follow_redirects=False)

    def _take(self, response: object) -> httpx.Response:
        if not isinstance(response, httpx.Response):
            raise ConfigError(
                f"A mock of httpx answered with {type(response).__name__}. Make its send() return "
                "an httpx.Response, or use trueup.testing.ScriptedTransport."
            )
        self._response, self.status, self.headers = response, response.status_code, response.headers
        return response


class Blocking(_Exchange):
    async def start(self) -> None:
        response = self._take(self._send())
        self._chunks = response.iter_bytes() if _may_unpack(response) else response.iter_raw()

    async def read(self) -> bytes:
        self._clock.left()  # the client times each read, and this their sum
        return next(self._chunks, b"")

    async def close(self) -> None:
        if self._response is not None:
            self._response.close()


class Suspending(_Exchange):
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
