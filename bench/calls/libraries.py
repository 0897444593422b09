"""trueup and its peers. An adapter turns a Setup into a function from a prompt to a model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from calls.setup import (
    KEY,
    Call,
    Setup,
    adapter,
    user,
)


def threaded(call: Call) -> Call:
    """Let a blocking client take part in a fan-out, one thread per call in flight."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1000)
    return lambda prompt: asyncio.get_running_loop().run_in_executor(pool, call, prompt)


# This project


def trueup_over(s: Setup, transport_name: str) -> Call:
    import trueup

    aliases = {"default": f"openai/{s.model}"}
    transport = getattr(trueup, transport_name)(aliases=aliases, base_url=s.base_url, api_key=KEY)
    caller = trueup.LLMCaller(transport, cache_dir=s.directory if s.mode == "hit" else None)

    def stream(prompt: str) -> Iterator[Any]:
        events = trueup.stream_validated(caller, prompt, s.schema)
        yield from events
        yield events.value

    if s.mode == "stream":
        return stream
    if s.mode == "async":
        from trueup import aio

        return lambda prompt: aio.call_validated(caller, prompt, s.schema)
    return lambda prompt: trueup.call_validated(caller, prompt, s.schema)


@adapter("trueup", "trueup", "cold sync repair hit async stream")
def trueup_default(s: Setup) -> Call:
    return trueup_over(s, "HTTPTransport")


@adapter("trueup/stdlib", "trueup", "cold sync repair stream")
def trueup_stdlib(s: Setup) -> Call:
    return trueup_over(s, "StdlibTransport")


# Peers


@adapter("instructor", "instructor openai diskcache", "cold sync repair hit async stream")
def instructor_peer(s: Setup) -> Call:
    import instructor
    import openai

    sdk = openai.AsyncOpenAI if s.mode == "async" else openai.OpenAI
    client = instructor.from_openai(sdk(base_url=s.base_url, api_key=KEY))
    options = {"model": s.model, "response_model": s.schema, "max_retries": 2}
    if s.mode == "hit":
        from instructor.cache import DiskCache

        options["cache"] = DiskCache(s.directory)
    create = client.create_partial if s.mode == "stream" else client.create
    return lambda prompt: create(messages=user(prompt), **options)


@adapter("pydantic-ai", "pydantic-ai-slim openai", "cold sync repair async stream")
def pydantic_ai_peer(s: Setup, debounce_s: float | None = 0.1) -> Call:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=s.base_url, api_key=KEY)
    agent = Agent(OpenAIChatModel(s.model, provider=provider), output_type=s.schema)

    async def call(prompt: str) -> Any:
        return (await agent.run(prompt)).output

    async def stream(prompt: str) -> Any:
        async with agent.run_stream(prompt) as result:
            async for partial in result.stream_output(debounce_by=debounce_s):
                yield partial

    modes: dict[str, Call] = {"async": call, "stream": stream}
    return modes.get(s.mode, lambda prompt: agent.run_sync(prompt).output)


@adapter("pydantic-ai/every-chunk", "pydantic-ai-slim openai", "stream")
def pydantic_ai_undebounced_peer(s: Setup) -> Call:
    return pydantic_ai_peer(s, debounce_s=None)


@adapter("kigumi", "kigumi", "cold sync repair hit async")
def kigumi_peer(s: Setup) -> Call:
    from kigumi import LLMCaller, StdlibTransport, call_validated

    caller = LLMCaller(StdlibTransport(s.base_url, KEY, aliases={}), s.directory)

    def call(prompt: str) -> Any:
        return call_validated(caller, prompt, s.schema, model=s.model)

    return threaded(call) if s.mode == "async" else call


@adapter("kigumi/no-cache", "kigumi", "sync repair")
def kigumi_uncached_peer(s: Setup) -> Call:
    """LLMCaller always records to disk; this caller shows the cost without that."""
    from kigumi import StdlibTransport, call_validated

    transport = StdlibTransport(s.base_url, KEY, aliases={})

    class Caller:
        def call(self, messages: Any, model: str, **params: Any) -> str:
            return transport.send(transport.prepare(messages, model, params)).text

    caller = Caller()
    return lambda prompt: call_validated(caller, prompt, s.schema, model=s.model)


@adapter("dspy", "dspy", "cold sync hit async")
def dspy_peer(s: Setup) -> Call:
    import dspy

    cached = s.mode == "hit"
    dspy.configure_cache(cached, enable_memory_cache=False, disk_cache_dir=s.directory)
    lm = dspy.LM(f"openai/{s.model}-wrap", "chat", api_base=s.base_url, api_key=KEY, cache=cached)
    dspy.configure(lm=lm, adapter=dspy.JSONAdapter())
    fields = {"prompt": (str, dspy.InputField()), "result": (s.schema, dspy.OutputField())}
    predict = dspy.Predict(dspy.Signature(fields))

    async def call(prompt: str) -> Any:
        return (await predict.acall(prompt=prompt)).result

    return call if s.mode == "async" else lambda prompt: predict(prompt=prompt).result


@adapter("litellm", "litellm", "cold sync hit async")
def litellm_peer(s: Setup) -> Call:
    import litellm

    if s.mode == "hit":
        litellm.cache = litellm.Cache(type="local")  # in memory: it has no disk backend
    options = {"api_base": s.base_url, "api_key": KEY, "response_format": s.schema}
    model = f"openai/{s.model}"

    def parse(response: Any) -> Any:
        return s.schema.model_validate_json(response.choices[0].message.content)

    async def call(prompt: str) -> Any:
        return parse(await litellm.acompletion(model, user(prompt), **options))

    if s.mode == "async":
        return call
    return lambda prompt: parse(litellm.completion(model, user(prompt), **options))


@adapter("openai", "openai", "cold sync async")
def openai_peer(s: Setup) -> Call:
    import openai

    sdk = openai.AsyncOpenAI if s.mode == "async" else openai.OpenAI
    completions = sdk(base_url=s.base_url, api_key=KEY).chat.completions

    def send(prompt: str) -> Any:
        return completions.parse(model=s.model, messages=user(prompt), response_format=s.schema)

    async def call(prompt: str) -> Any:
        return (await send(prompt)).choices[0].message.parsed

    return call if s.mode == "async" else lambda prompt: send(prompt).choices[0].message.parsed


BAML_SOURCE = """
generator target {
  output_type "python/pydantic"
  output_dir "../"
  version "%s"
}
client<llm> Stub {
  provider "openai-generic"
  options {
    base_url env.STUB_URL
    model env.STUB_MODEL
    api_key "dummy"
  }
}
class Person {
  name string
  age int
  city string
}
class Origin {
  city string
  postcode string
}
class Item {
  id int
  name string
  price float
  note string
  tags string[]
  origin Origin
}
class Catalog {
  title string
  year int
  items Item[]
}
function GetPerson(text: string) -> Person {
  client Stub
  prompt #"{{ text }} {{ ctx.output_format }}"#
}
function GetCatalog(text: string) -> Catalog {
  client Stub
  prompt #"{{ text }} {{ ctx.output_format }}"#
}
"""


@adapter("baml", "baml-py pydantic", "cold sync async stream")
def baml_peer(s: Setup) -> Call:
    os.environ.update(STUB_URL=s.base_url, STUB_MODEL=s.model)
    if s.mode == "async":
        from baml_client.async_client import b
    else:
        from baml_client.sync_client import b
    name = f"Get{s.schema.__name__}"

    def stream(prompt: str) -> Iterator[Any]:
        partials = getattr(b.stream, name)(prompt)
        yield from partials
        yield partials.get_final_response()

    return stream if s.mode == "stream" else getattr(b, name)
