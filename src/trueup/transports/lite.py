"""The transport for every provider that LiteLLM knows."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping
from typing import TYPE_CHECKING, Any

from trueup.runtime import iterate, run
from trueup.transports.providers import PROVIDERS
from trueup.transports.routing import checked_aliases, find_route

if TYPE_CHECKING:
    from trueup.messages import Native, Reply, Request, Route
    from trueup.schema import Target
    from trueup.transports.lite_call import LiteCall


class LiteLLMTransport:
    """Reaches ``provider/name`` models through LiteLLM, which loads on the first live request.

    Keys and addresses come from LiteLLM's environment variables. ``native=False`` never asks
    the provider to enforce a schema.
    """

    def __init__(self, aliases: Mapping[str, str] | None = None, *, native: bool = True) -> None:
        self._aliases = checked_aliases(aliases)
        self._native = native
        self._routes: dict[str, Route] = {}

    def resolve(self, model: str) -> Route:
        route = self._routes.get(model)
        if route is None:
            route = self._routes[model] = find_route(model, self._aliases, None, None)
        return route

    def native(self, route: Route, output: Target[Any]) -> Native | None:
        """Never ``shown``: what LiteLLM makes of a schema depends on its version and the model."""
        from trueup.transports.schemas import adapt

        provider = PROVIDERS.get(route.provider)
        if provider is None or not self._native:
            return None
        return output.derive(adapt, (provider.elsewhere or provider.dialect).subset, False)

    def send(self, request: Request) -> Reply:
        return run(_call(request, blocking=True).send())

    async def asend(self, request: Request) -> Reply:
        return await _call(request, blocking=False).send()

    def stream(self, request: Request) -> Generator[str | Reply, None, None]:
        return iterate(_call(request, blocking=True).stream())

    def astream(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        return _call(request, blocking=False).stream()

    def __repr__(self) -> str:
        return f"LiteLLMTransport(aliases={self._aliases!r})"


def _call(request: Request, blocking: bool) -> LiteCall:
    from trueup.transports.lite_call import LiteCall

    return LiteCall(request, blocking)
