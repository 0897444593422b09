"""Limits and budgets across processes, counted at the provider."""

import asyncio
import pickle
import signal
import time

import pytest

from support.calls import Peak, scripted
from support.provider_server import Answer, ProviderServer
from support.shared_stores import Machines, output, query, says
from support.waiting import eventually
from trueup import (
    Budget,
    BudgetExceeded,
    ConfigError,
    HTTPTransport,
    Limit,
    LLMCaller,
    Price,
    Reply,
    Usage,
    agent,
    aio,
    call_many,
    stream_validated,
)
from trueup.testing import ScriptedInvoker

CALLS = """
    transport = StdlibTransport(aliases={"default": "openai/m"}, base_url=BASE, api_key="dummy")
    caller = LLMCaller(transport, store=URL, **eval(CONTROLS))
    caller.store.identity()
    print("ready")
    input()
    prompts = [f"{os.getcwd()[-1]} {n}" for n in range(COUNT)]
    results = call_many(caller, prompts, int, concurrency=4, max_tokens=50)
    print(*sorted({"ok" if result.ok else result.error.kind for result in results}))
"""
HOLDS = """
    def answer(request):
        print("sent")
        input()
        return Reply("a", usage=Usage(6, 4))

    LLMCaller(ScriptedTransport(answer), store=URL, **eval(CONTROLS)).call("Hi", max_tokens=500)
"""
HUNDRED = Reply("7", usage=Usage(60, 40))


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
def machines(tmp_path, url):
    with Machines(tmp_path, url) as machines:
        yield machines


def together(machines, script, controls, count):
    with ProviderServer(script) as server:
        names = {"BASE": server.url, "CONTROLS": f"dict({controls})", "COUNT": count}
        programs = [machines.start(CALLS, **names) for _ in range(3)]
        for program in programs:
            says(program, "ready")
        start = time.monotonic()
        for program in programs:
            print(file=program.stdin, flush=True)
        return {output(program) for program in programs}, start


def test_separate_programs_keep_to_one_rate(machines):
    arrivals = []
    ends, start = together(
        machines, lambda _: arrivals.append(time.monotonic()) or "7", "limit=Limit(rpm=1200)", 12
    )
    assert (ends, len(arrivals)) == ({"ok"}, 36)
    assert all(at - start >= 0.05 * number for number, at in enumerate(sorted(arrivals)))


def test_separate_programs_keep_to_one_concurrency_and_take_turns(machines):
    peak, order = Peak(), []

    def answer(seen):
        with peak:
            order.append(seen.prompt[0])
            time.sleep(0.1)
        return "7"

    assert together(machines, answer, "limit=Limit(concurrency=2)", 8)[0] == {"ok"}
    assert (peak.most, len(set(order[:12]))) == (2, 3)


def test_a_429_in_one_program_makes_the_others_wait(machines, url):
    code = """
        slow_down = ProviderError("slow down", kind="rate_limit", retry_after=2)
        caller = LLMCaller(ScriptedTransport([slow_down]), store=URL, retries=0, limit=Limit(9e9))
        caller.store.identity()
        print("ready")
        input()
        print(try_validated(caller, "Hi", int).error.kind)
    """
    says(program := machines.start(code), "ready")
    start = time.monotonic()
    print(file=program.stdin, flush=True)
    says(program, "rate_limit")
    waited = scripted(lambda _: str(time.monotonic() - start), store=url, limit=Limit(9e9))
    assert float(waited.call("Hi")) >= 2


def waits(caller, prompt="Wait"):
    """Whether a call is still unsent after a while."""

    async def main():
        call = asyncio.create_task(aio.call(caller, prompt, max_tokens=50))
        await asyncio.wait([call], timeout=1)
        is_waiting = not caller.transport.requests
        call.cancel()
        await asyncio.wait([call])
        return is_waiting

    return asyncio.run(main())


def test_tokens_per_minute_count_what_other_programs_really_took(machines, url):
    code = """
        reply = Reply("a", usage=Usage(5, 985))
        LLMCaller(ScriptedTransport([reply]), store=URL, limit=Limit(tpm=1000)).call("Hi")
    """
    output(machines.start(code))
    assert waits(scripted(["a"], store=url, limit=Limit(tpm=1000)))
    assert scripted(["a"], store=url, limit=Limit(tpm=1001)).call("Another limit") == "a"
    assert scripted(["a"], store=url, limit=Limit(tpm=1000, name="own")).call("Named") == "a"


def test_a_killed_programs_slot_comes_back(machines, url):
    says(holder := machines.start(HOLDS, CONTROLS="dict(limit=Limit(concurrency=1))"), "sent")
    caller = scripted(["a"], store=url, limit=Limit(concurrency=1))
    assert waits(caller)
    holder.kill()
    assert caller.call("Hi") == "a"
    assert query(url, "SELECT count(*) FROM trueup_shares WHERE busy") == [(1,)]  # the dead one's


@pytest.mark.parametrize("cap", [{"tokens": 3000}, {"usd": 3.0, "price": Price(1000, 1000)}])
def test_a_budget_covers_its_copies_and_is_nearly_all_usable(machines, url, cap):
    budget, answers = Budget(**cap), []
    scripted([], store=url, budget=budget)
    copy = f"budget=pickle.loads({pickle.dumps(budget)})"

    def answer(_):
        answers.append(Answer("7", delay=0.02))
        return answers[-1]

    assert together(machines, answer, copy, 80)[0] <= {"budget", "budget ok"}
    billed = sum(each.input_tokens + each.output_tokens for each in answers)
    assert 2800 < billed == budget.spent_tokens <= 3000
    assert budget.spent_usd == pytest.approx(billed / 1000 if "usd" in cap else 0)


def test_only_a_name_joins_two_budgets_and_it_outlasts_its_program(machines, url):
    code = """
        for budget in (Budget(tokens=900), Budget(tokens=900, name="team")):
            reply = Reply("a", usage=Usage(500, 400))
            LLMCaller(ScriptedTransport([reply]), store=URL, budget=budget).call(repr(budget))
    """
    output(machines.start(code))
    assert scripted([HUNDRED], store=url, budget=Budget(tokens=900)).call("Hi")
    named = scripted([], store=url, budget=Budget(tokens=900, name="team"))
    assert named.budget.is_used_up
    with pytest.raises(BudgetExceeded, match="900 of 900 tokens"):
        named.call("More")
    with pytest.raises(ConfigError, match="name"):
        Budget(tokens=1, name="")


def test_what_a_silent_program_set_aside_is_spent_until_it_says_otherwise(machines, url):
    holder = machines.start(HOLDS, CONTROLS="dict(budget=Budget(tokens=520, name='team'))")
    says(holder, "sent")
    caller = scripted(["a"], store=url, budget=Budget(tokens=520, name="team"))
    assert (waits(caller), caller.budget.spent_tokens) == (True, 0)
    holder.send_signal(signal.SIGSTOP)
    eventually(lambda: caller.budget.spent_tokens > 500)
    with pytest.raises(BudgetExceeded):
        caller.call("A prompt that does not fit in what is left. " * 2)
    holder.send_signal(signal.SIGCONT)
    print(file=holder.stdin, flush=True)
    output(holder)
    assert caller.budget.spent_tokens == 10


def test_what_was_spent_before_the_store_came_counts_once(url):
    budget = Budget(tokens=1000, name="team")
    scripted([HUNDRED], budget=budget).call("Hi")
    scripted([HUNDRED], store=url, budget=budget).call("Hi")
    assert pickle.loads(pickle.dumps(budget)) is budget
    assert scripted([], store=url, budget=Budget(1, name="team")).budget.spent_tokens == 200


def test_agents_are_charged_to_the_fleet_and_stopped_by_it(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def step(prompt):
        invoker, budget = ScriptedInvoker(["word " * 500]), Budget(tokens=100, name="team")
        return agent(prompt, invoker=invoker, store=url, budget=budget), invoker.requests

    assert step("One")[0].ok
    result, requests = step("Two")
    assert (result.error.kind, requests) == ("budget", [])


def test_a_call_within_a_stream_does_not_wait_for_that_stream(url):
    def caller():
        controls = {"limit": Limit(concurrency=1), "budget": Budget(tokens=10**6, name="team")}
        return scripted(lambda _: "[1, 2, 3]", store=url, **controls)

    inner = [caller().call("Inner") for _ in stream_validated(caller(), "Outer", list[int])]
    assert set(inner) == {"[1, 2, 3]"}


def test_cancelled_calls_leave_nothing_held(url):
    controls = {"limit": Limit(concurrency=3), "budget": Budget(tokens=10**7)}
    caller = scripted(lambda _: HUNDRED, store=url, **controls)
    caller.call("Connect")

    async def main():
        for number in range(40):
            call = asyncio.create_task(aio.call(caller, f"Hi {number}"))
            await asyncio.sleep(number / 4000)
            call.cancel()
            await asyncio.wait([call])

    asyncio.run(main())
    eventually(lambda: query(url, "SELECT member FROM trueup_shares WHERE busy") == [])
    assert caller.call("Still works") == "7"


def test_a_batch_holds_back_what_does_not_fit_a_shared_budget(url):
    with ProviderServer(["7"]) as server:
        transport = HTTPTransport({"default": "openai/m"}, base_url=server.url, api_key="dummy")
        caller = LLMCaller(transport, store=url, budget=Budget(tokens=400))
        results = call_many(caller, list("abcd"), int, batch=True, max_tokens=100)
    assert ([result.value for result in results], caller.budget.spent_tokens) == ([7] * 4, 120)
