"""Calls a transport in one way, whether its engine blocks or suspends."""

import asyncio
from contextlib import aclosing

import httpx
import pytest

from trueup.errors import ProviderError
from trueup.messages import Message, Request
from trueup.transports import HTTPTransport, StdlibTransport
from trueup.transports.engines.patched import BlockingEngine, SuspendingEngine

MODELS = {
    "chat": "openai/m",
    "responses": "openai-responses/m",
    "anthropic": "anthropic/m",
    "gemini": "gemini/m",
}
OWN_ENGINES = ("httpx", "httpx-async", "aiohttp", "stdlib", "stdlib-async")
ENGINES = (*OWN_ENGINES, "client", "client-async", "async-client")


def request_for(transport, model, prompt="hi", **fields):
    messages = (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
    return Request(transport.resolve(model), messages, **{"timeout": 20, **fields})


def failure(call, *args, **fields):
    with pytest.raises(ProviderError) as caught:
        call(*args, **fields)
    return caught.value


class OnHttpx(HTTPTransport):
    """Sends as the default transport does while a mock or a tracer has patched httpx."""

    def _new_engine(self, blocking):
        return BlockingEngine() if blocking else SuspendingEngine()


class Driver:
    """All async calls of one driver run on one event loop."""

    def __init__(self, engine, model="openai/m", transport=None, **options):
        self.model = model
        self.blocking = engine in ("httpx", "stdlib", "client")
        self.runner = asyncio.Runner()
        self.client = None
        if "client" in engine:
            kind = httpx.AsyncClient if engine == "async-client" else httpx.Client
            # Not verifying spares loading the CAs; these clients meet only plain HTTP.
            self.client = options["http_client"] = kind(verify=False, follow_redirects=True)
        kind = StdlibTransport if "stdlib" in engine else HTTPTransport
        kind = OnHttpx if "httpx" in engine else kind
        self.transport = transport or kind(**options)

    def request(self, prompt="hi", **fields):
        return request_for(self.transport, self.model, prompt, **fields)

    def send(self, prompt="hi", **fields):
        request = self.request(prompt, **fields)
        if self.blocking:
            return self.transport.send(request)
        return self.runner.run(self.transport.asend(request))

    def stream(self, prompt="hi", first_only=False, **fields):
        request, items = self.request(prompt, **fields), []

        async def gather():
            async with aclosing(self.transport.astream(request)) as stream:
                async for item in stream:
                    items.append(item)
                    if first_only:
                        break

        if self.blocking:
            stream = self.transport.stream(request)
            items += [next(stream)] if first_only else stream
            stream.close()
        else:
            self.runner.run(gather())
        return items

    def ask(self, streamed, prompt="hi", **fields):
        return self.stream(prompt, **fields)[-1] if streamed else self.send(prompt, **fields)

    def close(self):
        if isinstance(self.client, httpx.AsyncClient):
            self.runner.run(self.client.aclose())
        elif self.client:
            self.client.close()
        self.runner.close()
