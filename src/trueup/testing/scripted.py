"""A transport that answers from a script."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from typing import TypeAlias

from trueup.messages import Reply, Request, Route
from trueup.usage import Usage

Line: TypeAlias = str | Reply | BaseException

PIECE = 4  # characters in a token, roughly


class ScriptedTransport:
    """Gives each request the next line of a list, or what a function of the request returns.

    A line is text, a ``Reply``, or an exception to raise. ``requests`` keeps what was sent.
    With ``aliases``, it shares recordings with a real transport that has the same ones.
    """

    offline = True

    def __init__(
        self,
        script: Iterable[Line] | Callable[[Request], Line],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(script, str | Reply):
            raise TypeError("A script is a list of replies, or a function of the request.")
        self._script = script if callable(script) else deque(script)
        self._aliases = dict(aliases or {})
        self.requests: list[Request] = []

    def resolve(self, model: str) -> Route:
        provider, slash, name = self._aliases.get(model, model).partition("/")
        return Route(provider, name) if slash else Route("scripted", provider)

    def send(self, request: Request) -> Reply:
        self.requests.append(request)
        try:
            line = self._script(request) if callable(self._script) else self._script.popleft()
        except IndexError:
            if callable(self._script):
                raise
            raise AssertionError(
                f"The script has no reply left for request {len(self.requests)}, which ends: "
                f"{request.messages[-1].text[-500:]}"
            ) from None
        if isinstance(line, BaseException):
            raise line
        reply = Reply(line) if isinstance(line, str) else line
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
