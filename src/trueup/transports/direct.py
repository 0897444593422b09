"""The transports that speak the providers' APIs themselves."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping
from typing import TYPE_CHECKING, Any, Self

from trueup import credentials
from trueup.errors import ConfigError
from trueup.runtime import iterate, run
from trueup.transports.providers import PROVIDERS, Dialect, dialect_at
from trueup.transports.routing import checked_aliases, find_route
from trueup.transports.settings import Settings

if TYPE_CHECKING:
    import httpx

    from trueup.messages import Native, Reply, Request, Route
    from trueup.schema import Target
    from trueup.transports.engines import Engine
    from trueup.transports.protocol import BatchAPI
    from trueup.transports.service import Service


class _DirectTransport:
    """All but the choice of engines. Keys and addresses are read when a model is first used."""

    def __init__(
        self,
        aliases: Mapping[str, str] | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        endpoint: str | None = None,
        headers: Mapping[str, str] | None = None,
        native: bool = True,
    ) -> None:
        settings = Settings(checked_aliases(aliases), base_url, api_key, api_key_env, headers)
        self.__setstate__((settings, endpoint, native))

    def __getstate__(self) -> tuple[Settings, str | None, bool]:
        return self._settings, self._endpoint, self._native

    def __setstate__(self, state: tuple[Settings, str | None, bool]) -> None:
        self._settings, endpoint, self._native = state
        self._settings.remember()
        url = self._settings.base_url and credentials.public_url(self._settings.base_url)
        self._endpoint: str | None = endpoint or url
        self._routes: dict[str, Route] = {}
        self._dialects: dict[Route, Dialect] = {}
        self._services: dict[Route, Service] = {}
        self._engines: dict[bool, Engine] = {}

    def resolve(self, model: str) -> Route:
        route = self._routes.get(model)
        if route is None:
            route = find_route(model, self._settings.aliases, PROVIDERS, self._endpoint)
            self._settings.resolved.add(route.provider)
            self._routes[model] = route
        return route

    def check_access(self, model: str) -> None:
        """Raises ``ConfigError`` if the model's key or address cannot be used. Sends nothing."""
        self._service(self.resolve(model))

    def native(self, route: Route, output: Target[Any]) -> Native | None:
        if not self._native:
            return None
        dialect = self._dialect(route)
        return output.derive(_adapt, dialect.subset, dialect.shows_schema)

    def send(self, request: Request) -> Reply:
        return run(self._service(request.route).send(self._engine(blocking=True), request))

    async def asend(self, request: Request) -> Reply:
        return await self._service(request.route).send(self._engine(blocking=False), request)

    def stream(self, request: Request) -> Generator[str | Reply, None, None]:
        return iterate(self._service(request.route).stream(self._engine(blocking=True), request))

    def astream(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        return self._service(request.route).stream(self._engine(blocking=False), request)

    def batch_api(self, route: Route) -> BatchAPI:
        from trueup.transports.batches import batch_class

        return batch_class(route)(self._service(route), self._engine(blocking=True))

    def close(self) -> None:
        """Close the idle connections of sync calls. The transport stays usable."""
        for engine in list(self._engines.values()):
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = f", endpoint={self._endpoint!r}" if self._endpoint else ""
        return f"{type(self).__name__}(aliases={self._settings.aliases!r}{where})"

    def _dialect(self, route: Route) -> Dialect:
        dialect = self._dialects.get(route)
        if dialect is None:
            find_route(str(route), {}, PROVIDERS, None)  # the route may be another transport's
            provider = PROVIDERS[route.provider]
            dialect = dialect_at(provider, self._settings.url(provider), route.model)
            self._dialects[route] = dialect
        return dialect

    def _service(self, route: Route) -> Service:
        service = self._services.get(route)
        if service is None:
            from trueup.transports.service import Service

            service = Service(route, self._dialect(route), *self._settings.access(route.provider))
            self._services[route] = service
        return service

    def _engine(self, blocking: bool) -> Engine:
        engines = self._engines
        return engines.get(blocking) or engines.setdefault(blocking, self._new_engine(blocking))

    def _new_engine(self, blocking: bool) -> Engine:
        raise NotImplementedError


def _adapt(output: Target[Any], subset: str, shown: bool) -> Native | None:
    from trueup.transports.schemas import adapt

    return adapt(output, subset, shown)


class HTTPTransport(_DirectTransport):
    """Reaches ``provider/name`` models over ``http.client``, and over aiohttp for async calls.

    ``base_url`` sends every request to that server, and ``endpoint`` names it in recordings.
    A key from the environment goes there only if ``api_key_env`` names it. ``native=False``
    never asks the server to enforce a schema. ``http_client``, from httpx, replaces both.
    """

    _client: httpx.Client | httpx.AsyncClient | None = None

    def __init__(
        self,
        aliases: Mapping[str, str] | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        endpoint: str | None = None,
        headers: Mapping[str, str] | None = None,
        native: bool = True,
        http_client: httpx.Client | httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(
            aliases,
            base_url=base_url,
            api_key=api_key,
            api_key_env=api_key_env,
            endpoint=endpoint,
            headers=headers,
            native=native,
        )
        self._client = http_client

    def __getstate__(self) -> tuple[Settings, str | None, bool]:
        if self._client is not None:  # a copy without it would bypass its proxy or mock
            raise ConfigError("A transport with an http_client cannot be pickled or copied.")
        return super().__getstate__()

    def _new_engine(self, blocking: bool) -> Engine:
        if self._client is not None:
            from trueup.transports.engines.given import engine_for

            return engine_for(self._client, blocking)
        from trueup.transports.engines.default import DefaultEngine

        if blocking:
            from trueup.transports.engines.on_stdlib import StdlibEngine

            return DefaultEngine(StdlibEngine(), blocking)
        from trueup.transports.engines.on_aiohttp import AiohttpEngine

        return DefaultEngine(AiohttpEngine(), blocking)


class StdlibTransport(_DirectTransport):
    """``HTTPTransport`` on the standard library alone, with threads for async calls."""

    def _new_engine(self, blocking: bool) -> Engine:
        if blocking:
            from trueup.transports.engines.on_stdlib import StdlibEngine

            return StdlibEngine()
        from trueup.transports.engines.threads import ThreadedEngine

        return ThreadedEngine(self._engine(blocking=True))
