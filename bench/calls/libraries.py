"""The peers, each used in its plain documented way, for the kinds of work that it can do."""

from __future__ import annotations

from typing import Any

from calls.setup import KEY, Call, Setup, adapter


def threaded(call: Call) -> Call:
    """Let a blocking client take part in a fan-out, one thread per call in flight."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1000)
    return lambda prompt: asyncio.get_running_loop().run_in_executor(pool, call, prompt)


@adapter(
    "instructor",
    "instructor openai diskcache",
    "start sync history fenced repair record hit async stream",
)
def instructor_peer(s: Setup) -> Call:
    import instructor
    import openai

    sdk = openai.AsyncOpenAI if s.mode == "async" else openai.OpenAI
    mode = instructor.Mode.MD_JSON if s.mode == "fenced" else instructor.Mode.TOOLS
    client = instructor.from_openai(sdk(base_url=s.base_url, api_key=KEY), mode)
    options = {"model": s.model, "response_model": s.schema, "max_retries": 2}
    if s.is_cached:
        from instructor.cache import DiskCache

        options["cache"] = DiskCache(s.directory)
    create = client.create_partial if s.mode == "stream" else client.create
    return lambda prompt: create(messages=s.messages(prompt), **options)


@adapter("pydantic-ai", "pydantic-ai-slim openai", "start sync fenced repair async stream")
def pydantic_ai_peer(s: Setup) -> Call:
    from pydantic_ai import Agent, PromptedOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=s.base_url, api_key=KEY)
    output = PromptedOutput(s.schema) if s.mode == "fenced" else s.schema
    agent = Agent(OpenAIChatModel(s.model, provider=provider), output_type=output)

    async def call(prompt: str) -> Any:
        return (await agent.run(prompt)).output

    async def stream(prompt: str) -> Any:
        async with agent.run_stream(prompt) as result:
            async for partial in result.stream_output():
                yield partial

    modes: dict[str, Call] = {"async": call, "stream": stream}
    return modes.get(s.mode, lambda prompt: agent.run_sync(prompt).output)


@adapter("kigumi", "kigumi", "start record hit async")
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


@adapter("dspy", "dspy", "start sync fenced record hit async")
def dspy_peer(s: Setup) -> Call:
    import dspy

    cached = s.is_cached
    dspy.configure_cache(cached, enable_memory_cache=False, disk_cache_dir=s.directory)
    lm = dspy.LM(f"openai/{s.model}-wrap", "chat", api_base=s.base_url, api_key=KEY, cache=cached)
    settings = {"lm": lm, "adapter": dspy.JSONAdapter()}
    fields = {"prompt": (str, dspy.InputField()), "result": (s.schema, dspy.OutputField())}
    predict = dspy.Predict(dspy.Signature(fields))

    async def call(prompt: str) -> Any:
        with dspy.context(**settings):  # only one task may ever configure it
            return (await predict.acall(prompt=prompt)).result

    if s.mode == "async":
        return call
    dspy.configure(**settings)
    return lambda prompt: predict(prompt=prompt).result


@adapter("litellm", "litellm", "start sync history hit async")
def litellm_peer(s: Setup) -> Call:
    import litellm

    if s.is_cached:
        litellm.cache = litellm.Cache(type="local")  # in memory: it has no disk backend
    options = {"api_base": s.base_url, "api_key": KEY, "response_format": s.schema}
    model = f"openai/{s.model}"

    def parse(response: Any) -> Any:
        return s.schema.model_validate_json(response.choices[0].message.content)

    async def call(prompt: str) -> Any:
        return parse(await litellm.acompletion(model, s.messages(prompt), **options))

    if s.mode == "async":
        return call
    return lambda prompt: parse(litellm.completion(model, s.messages(prompt), **options))


@adapter("openai", "openai", "start sync history async")
def openai_peer(s: Setup) -> Call:
    import openai

    sdk = openai.AsyncOpenAI if s.mode == "async" else openai.OpenAI
    completions = sdk(base_url=s.base_url, api_key=KEY).chat.completions

    def send(prompt: str) -> Any:
        return completions.parse(
            model=s.model, messages=s.messages(prompt), response_format=s.schema
        )

    async def call(prompt: str) -> Any:
        return (await send(prompt)).choices[0].message.parsed

    return call if s.mode == "async" else lambda prompt: send(prompt).choices[0].message.parsed
