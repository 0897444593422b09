"""Calls against a server that fails 30% of requests at random."""

import asyncio
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.calls import Verdict, answer
from support.provider_server import Answer, Cut, Fail, ProviderServer, Reset, Stall
from trueup import HTTPTransport, LLMCaller, StdlibTransport, aio, call_many, stream_validated

CALLS = 10_000 if os.environ.get("TRUEUP_SOAK") else 240
TIMEOUT = 6  # long enough that only a stall reaches it, on a busy machine too
MODELS = ["openai/m", "openai-responses/m", "anthropic/m", "gemini/m"]
TRANSIENT = {"rate_limit", "overloaded", "server", "timeout", "connection", "stream_cut"}


class Chaos:
    """Each request's fate follows from its prompt and its number, whatever the order."""

    def __init__(self):
        self.tries, self.lock = {}, threading.Lock()

    def __call__(self, seen):
        number = int(seen.prompt.split()[0])
        with self.lock:
            self.tries[number] = self.tries.get(number, 0) + 1
            rng = random.Random(f"{number} {self.tries[number]}")
        text = answer(number, "a reason that is long enough to be cut in the middle")
        if rng.random() >= 0.3:
            return Answer(text, input_tokens=rng.randint(20, 99), output_tokens=rng.randint(9, 40))
        soon = {"retry-after": "0.01"}
        return rng.choice(
            [
                *(
                    Fail(429, headers=soon),
                    Fail(500),
                    Fail(503, headers=soon),
                    Fail(500, inside=True),
                ),
                *(Reset(), Cut(text), Cut(text, clean=True), rng.choice([Stall(), Stall(text)])),
            ]
        )


def in_threads(caller, prompts):
    return call_many(caller, prompts, Verdict, concurrency=20)


def in_tasks(caller, prompts):
    return asyncio.run(aio.call_many(caller, prompts, Verdict, concurrency=20))


def streamed(caller, prompts):
    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(lambda p: stream_validated(caller, p, Verdict).result, prompts))


@pytest.mark.soak
def test_every_call_ends_in_the_right_value_or_a_typed_failure_and_usage_adds_up():
    styles = [(in_threads, HTTPTransport), (in_tasks, HTTPTransport), (streamed, StdlibTransport)]
    lanes = [(model, *style) for model in MODELS for style in styles]

    def lane(index):
        model, style, kind = lanes[index]
        numbers = range(index, CALLS, len(lanes))
        caller = LLMCaller(
            kind({"default": model}, base_url=server.url), timeout=TIMEOUT, retries=2
        )
        results = style(caller, [str(number) for number in numbers])
        assert sum(result.usage for result in results) == caller.usage
        return caller.usage, dict(zip(numbers, results, strict=True))

    with ProviderServer(Chaos()) as server, ThreadPoolExecutor(len(lanes)) as pool:
        usages, outcomes = zip(*pool.map(lane, range(len(lanes))), strict=True)
    results = {number: result for outcome in outcomes for number, result in outcome.items()}
    assert len(results) == CALLS
    assert all(
        r.value.score == n if r.ok else r.error.kind in TRANSIENT for n, r in results.items()
    )
    succeeded, usage = sum(result.ok for result in results.values()), sum(usages)
    print(f"{succeeded} of {CALLS} calls succeeded: {usage}")
    assert CALLS * 0.93 < succeeded == len(server.delivered)
    assert usage.input_tokens == sum(reply.input_tokens for reply in server.delivered)
    assert usage.output_tokens == sum(reply.output_tokens for reply in server.delivered)
    assert (usage.requests, usage.unknown) == (len(server.seen), len(server.seen) - succeeded)
