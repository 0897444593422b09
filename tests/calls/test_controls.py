"""Limits and budgets. The limit's tests run on a clock that only sleeping moves."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.calls import GOOD, Peak, Verdict, awaited, scripted, sent
from support.provider_server import Cut, ProviderServer
from trueup import (
    Budget,
    BudgetExceeded,
    ConfigError,
    HTTPTransport,
    Limit,
    LLMCaller,
    Price,
    ProviderError,
    Reply,
    Usage,
    aio,
    call_many,
    call_validated,
    stream_validated,
    try_validated,
)
from trueup.testing import ScriptedTransport


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds + 1e-9))
    return lambda: round(now[0] - 1000, 3)


def test_requests_are_spaced_across_callers_and_replays_are_free(clock, tmp_path):
    limit, starts = Limit(rpm=30), []
    callers = [
        scripted(lambda r: starts.append(clock()) or "a", tmp_path, limit=limit) for _ in "ab"
    ]
    for prompt in "abcd":
        for caller in callers if prompt in "ac" else reversed(callers):
            caller.call(prompt)
    assert starts == [0, 2, 4, 6]


def test_no_minute_holds_more_tokens_than_the_limit(clock):
    starts = []
    reply = Reply("a", usage=Usage(200, 100))
    caller = scripted(lambda request: starts.append(clock()) or reply, limit=Limit(tpm=1000))
    for _ in range(10):
        caller.call("Hi")
    assert [int(start) for start in starts] == [0, 0, 0, 60, 60, 60, 120, 120, 120, 180]


def test_one_429_makes_every_caller_wait(clock):
    limit = Limit(concurrency=5)
    slow_down = ProviderError("slow down", kind="rate_limit", retry_after=7)
    assert not try_validated(scripted([slow_down], limit=limit, retries=0), "Hi", int).ok
    assert scripted(lambda request: str(clock()), limit=limit).call("Hi") == "7.0"


def test_concurrency_holds_across_threads_and_event_loops():
    peak, together = Peak(), threading.Barrier(3)

    def script(request):
        with peak:
            together.wait(60)
        return GOOD

    caller = scripted(script, limit=Limit(concurrency=3))
    with ThreadPoolExecutor() as pool:
        styles = (call_many, awaited(aio.call_many), awaited(aio.call_many))
        runs = [
            pool.submit(style, caller, ["Go"] * 30, Verdict, concurrency=10) for style in styles
        ]
        assert all(all(run.result()) for run in runs)
    assert peak.most == 3


def test_a_cancelled_wait_gives_its_turn_back_and_a_blocking_call_does_not_deadlock():
    class Stalling(ScriptedTransport):
        async def asend(self, request):
            await asyncio.sleep(60)

    limit = Limit(concurrency=1)
    stalling = LLMCaller(Stalling([]), limit=limit)
    peak = Peak()

    def script(request):
        with peak:
            time.sleep(0.01)
        return GOOD

    async def main():
        tasks = [asyncio.create_task(aio.call(stalling, "Go")) for _ in range(3)]
        await asyncio.sleep(0)
        assert scripted(["inside"], limit=limit).call("Go") == "inside"
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert all(call_many(scripted(script, limit=limit), ["Go"] * 6, Verdict))
    assert peak.most == 1


def wordy(seed, longest):
    """A model that takes a random number of tokens, and obeys max_tokens."""
    rng = random.Random(seed)

    def script(request):
        time.sleep(0.001)
        wanted, cap = rng.randint(1, longest), request.params.max_tokens or longest
        usage = Usage(rng.randint(10, 25), min(wanted, cap))
        return Reply(GOOD, usage=usage) if wanted <= cap else Reply(GOOD[:5], "length", usage)

    return script


@pytest.mark.parametrize("many", [call_many, awaited(aio.call_many)])
@pytest.mark.parametrize("options", [{}, {"max_tokens": 3000}])
@pytest.mark.parametrize("unit", ["usd", "tokens"])
def test_a_budget_holds_under_concurrency_and_is_nearly_all_usable(many, options, unit):
    budget = Budget(usd=0.1, price=Price(1, 1)) if unit == "usd" else Budget(tokens=100_000)
    caller = scripted(wordy(7, 3000), budget=budget)
    results = many(caller, ["Go"] * 300, Verdict, concurrency=64, **options)
    assert {result.ok or result.error.kind for result in results} == {True, "budget"}
    assert 96_000 < caller.usage.total_tokens == budget.spent_tokens <= 100_000
    if unit == "usd":
        assert caller.usage.cost_usd == pytest.approx(budget.spent_usd)


def test_a_reply_cut_by_the_budget_is_not_recorded_as_the_models_failure(tmp_path):
    script = [Reply(GOOD[:5], "length", Usage(30, 60))]
    caller = scripted(script, tmp_path, budget=Budget(tokens=100))
    with pytest.raises(BudgetExceeded, match="90 of 100 tokens") as caught:
        call_validated(caller, "Go", Verdict)
    assert (caught.value.usage.total_tokens, list(tmp_path.iterdir())) == (90, [])
    assert sent(caller)[0].params.max_tokens < 100


def test_a_spent_budget_sends_nothing_and_still_replays(tmp_path):
    scripted(["old"], tmp_path).call("Hi")
    caller = scripted([], tmp_path, budget=Budget(tokens=0))
    assert caller.call("Hi") == "old"
    with pytest.raises(BudgetExceeded):
        caller.call("Other")


def test_a_request_that_may_have_been_billed_counts_against_the_budget():
    budget = Budget(tokens=1000)
    caller = scripted(
        lambda request: ProviderError("x", kind="timeout", retry_after=0), budget=budget
    )
    assert try_validated(caller, "Go", int, max_tokens=400).error.kind == "budget"
    assert (len(sent(caller)), budget.spent_tokens) == (3, 1000)


def test_a_dollar_budget_needs_a_price():
    def caller(model, **price):
        transport = ScriptedTransport([Reply("a", usage=Usage(1000, 100))], {"default": model})
        return LLMCaller(transport, budget=Budget(usd=1, **price))

    with pytest.raises(ConfigError, match="price of vllm/mine is not known"):
        caller("vllm/mine").call("Hi")
    listed, given = caller("openai/gpt-4o"), caller("vllm/mine", price={"vllm/mine": Price(2, 10)})
    assert (listed.call("Hi"), given.call("Hi")) == ("a", "a")
    assert listed.budget.spent_usd == pytest.approx(0.0035)
    assert given.usage.cost_usd == given.budget.spent_usd == pytest.approx(0.003)


@pytest.mark.parametrize(
    "build",
    [
        Budget,
        lambda: Budget(usd=-1),
        lambda: Limit(rpm=0),
        lambda: Limit(concurrency=0.5),
        lambda: Budget(usd=1, price=3),
        lambda: scripted([], budget=5),
        lambda: scripted([], limit=60),
    ],
)
def test_a_senseless_setting_is_refused(build):
    with pytest.raises(ConfigError):
        build()


@pytest.mark.parametrize(
    "control",
    [
        lambda folder: {"cache_dir": folder},
        lambda folder: {"limit": Limit(concurrency=1)},
        lambda folder: {"budget": Budget(tokens=10**6)},
    ],
)
def test_call_many_never_waits_for_the_loop_or_the_stream_that_it_holds_up(control, tmp_path):
    caller = scripted(lambda request: GOOD, **control(tmp_path))

    async def main():
        task = asyncio.create_task(aio.call_validated(caller, "Go", Verdict))
        await asyncio.sleep(0)
        return [*call_many(caller, ["Go", "Other"], Verdict), await task]

    assert all(asyncio.run(main()))
    caller = scripted(lambda request: GOOD, **control(tmp_path / "again"))
    with stream_validated(caller, "Go", Verdict) as stream:
        next(stream)
        assert all(call_many(caller, ["Go", "Other"], Verdict))


def test_one_prompt_too_large_for_the_budget_does_not_doom_the_rest():
    caller = scripted(lambda request: GOOD, budget=Budget(tokens=20_000))
    results = call_many(caller, ["word " * 50_000, *["Go"] * 20], Verdict, concurrency=1)
    assert [result.ok for result in results] == [False, *[True] * 20]


def test_a_reply_whose_body_is_cut_counts_against_the_budget():
    with ProviderServer([Cut()]) as server:
        transport = HTTPTransport({"default": "openai/m"}, base_url=server.url)
        caller = LLMCaller(transport, retries=0, budget=Budget(tokens=1000))
        call_many(caller, ["Go"] * 20, int, max_tokens=400)
    assert len(server.seen) == 3
