"""A transport that answers from a script."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from trueup.messages import Reply, Request, Route
from trueup.testing.script import PIECE, Script
from trueup.usage import Usage

if TYPE_CHECKING:
    from pydantic import BaseModel

    Line: TypeAlias = str | Mapping[str, Any] | BaseModel | Reply | BaseException


class ScriptedTransport:
    """Gives each request the next line of a list, or what a function of the request returns.

    A line is text, a dict or model to send as JSON, a ``Reply``, or an exception to raise.
    ``requests`` keeps what was sent.
    With ``aliases``, it shares recordings with a real transport that has the same ones.
    """

    offline = True

    def __init__(
        self,
        script: Iterable[Line] | Callable[[Request], Line],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._script = Script(script, Reply)
        self._aliases = dict(aliases or {})
        self.requests: list[Request] = []

    def resolve(self, model: str) -> Route:
        provider, slash, name = self._aliases.get(model, model).partition("/")
        return Route(provider, name) if slash else Route("scripted", provider)

    def send(self, request: Request) -> Reply:
        self.requests.append(request)
        reply: Reply = self._script.answer(request, len(self.requests), request.messages[-1].text)
        if reply.usage is not None:
            return reply
        asked = sum(len(message.text) for message in request.messages)
        return reply._replace(usage=Usage(asked // PIECE + 1, len(reply.text) // PIECE + 1))

    def stream(self, request: Request) -> Generator[str | Reply, None, None]:
        reply = self.send(request)
        for start in range(0, len(reply.text), PIECE):
            yield reply.text[start : start + PIECE]
        yield reply

    async def astream(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        import asyncio

        for item in self.stream(request):
            yield item
            await asyncio.sleep(0)
