"""trueup, through each interface that users call."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from calls.setup import KEY, Call, Setup, adapter


def caller_for(s: Setup, kind: str = "HTTPTransport", **options: Any) -> Any:
    import trueup

    aliases = {"default": f"openai/{s.model}"}
    transport = getattr(trueup, kind)(aliases, base_url=s.base_url, api_key=KEY, **options)
    return trueup.LLMCaller(transport, cache_dir=s.directory if s.is_cached else None)


def blocking(s: Setup, caller: Any) -> Call:
    import trueup

    def stream(prompt: str) -> Iterator[Any]:
        events = trueup.stream_validated(caller, prompt, s.schema)
        yield from events
        yield events.value

    if s.mode == "stream":
        return stream
    if s.history:
        return lambda prompt: trueup.call_validated(caller, s.messages(prompt), s.schema)
    return lambda prompt: trueup.call_validated(caller, prompt, s.schema)


@adapter("trueup", "trueup")
def default(s: Setup) -> Call:
    return blocking(s, caller_for(s))


@adapter("trueup/stdlib", "trueup")
def stdlib(s: Setup) -> Call:
    return blocking(s, caller_for(s, "StdlibTransport"))


@adapter("trueup/httpx", "trueup")
def given_client(s: Setup) -> Call:
    import httpx

    return blocking(s, caller_for(s, http_client=httpx.Client()))


@adapter("trueup/replay", "trueup")
def replaying(s: Setup) -> Call:
    return default(s._replace(mode="hit"))


@adapter("trueup/aio", "trueup")
def awaitable(s: Setup) -> Call:
    from trueup import aio

    caller = caller_for(s)

    async def stream(prompt: str) -> AsyncIterator[Any]:
        events = aio.stream_validated(caller, prompt, s.schema)
        async for event in events:
            yield event
        yield events.value

    if s.mode == "stream":
        return stream
    return lambda prompt: aio.call_validated(caller, prompt, s.schema)


@adapter("trueup/many", "trueup", takes_many=True)
def many(s: Setup) -> Call:
    from trueup import call_many

    caller = caller_for(s)

    def call(prompts: list[str]) -> list[Any]:
        results = call_many(caller, prompts, s.schema, concurrency=s.concurrency)
        return [result.unwrap() for result in results]

    return call


@adapter("trueup/aio-many", "trueup", takes_many=True)
def awaitable_many(s: Setup) -> Call:
    from trueup import aio

    caller = caller_for(s)

    async def call(prompts: list[str]) -> list[Any]:
        results = await aio.call_many(caller, prompts, s.schema, concurrency=s.concurrency)
        return [result.unwrap() for result in results]

    return call
