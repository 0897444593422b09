"""The engines on an httpx client that the user passed, with its hooks, proxies and mocks."""

from __future__ import annotations

import os
from weakref import WeakKeyDictionary

import httpx

from trueup.errors import ConfigError
from trueup.transports.engines import Address, Clock, Engine, Exchange
from trueup.transports.engines.on_httpx import ERRORS, Blocking, Suspending
from trueup.transports.engines.threads import ThreadedEngine

_used_by: WeakKeyDictionary[httpx.Client | httpx.AsyncClient, int] = WeakKeyDictionary()


def engine_for(client: object, blocking: bool) -> Engine:
    if isinstance(client, httpx.Client):
        engine = _Engine(client, Blocking)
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
    return _Engine(client, Suspending)


class _Engine:
    errors = ERRORS

    def __init__(
        self, client: httpx.Client | httpx.AsyncClient, kind: type[Blocking | Suspending]
    ) -> None:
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
