import asyncio
import itertools
import json
import signal
import subprocess
import sys
import threading
import tracemalloc

import pytest

import trueup
from support.calls import BAD, Peak, Verdict, answer, awaited, recordings, scripted, sent
from support.commands import environment, interrupt
from support.provider_server import ProviderServer, Stall
from trueup import ConfigError, ProviderError, aio, iter_many


@pytest.fixture(params=["sync", "async"])
def call_many(request):
    return trueup.call_many if request.param == "sync" else awaited(aio.call_many)


def number_in(request):
    return int(request.messages[0].text.split()[0])


def echo(request):
    return answer(number_in(request))


def numbers(count):
    return map(str, range(count))


def test_results_keep_their_order_and_one_failure_loses_nothing_else(call_many, tmp_path):
    caller = scripted(lambda r: BAD if number_in(r) == 3 else echo(r), tmp_path)
    results = call_many(caller, [*numbers(20), "", "5"], Verdict, concurrency=4, max_repairs=0)
    outcomes = [r.value.score if r.ok else r.error.kind for r in results]
    assert outcomes == [0, 1, 2, "invalid_output", *range(4, 20), "config", 5]
    assert len(sent(caller)) == 20
    assert sum(result.usage for result in results) == caller.usage
    assert call_many(caller, [], Verdict) == []


def test_concurrency_is_reached_and_not_passed(call_many):
    peak, together = Peak(), threading.Barrier(40)

    def script(request):
        with peak:
            together.wait(60)
        return echo(request)

    assert all(call_many(scripted(script), numbers(120), Verdict, concurrency=40))
    assert peak.most == 40


@pytest.mark.parametrize("kind", ["auth", "quota"])
def test_a_failure_that_dooms_all_stops_the_batch(call_many, tmp_path, kind):
    call_many(scripted(echo, tmp_path), ["99"], Verdict)
    caller = scripted(
        lambda r: ProviderError("no", kind=kind) if number_in(r) else echo(r), tmp_path
    )
    results = call_many(caller, numbers(100), Verdict, concurrency=1)
    assert [r.ok or r.error.kind for r in results] == [True, *[kind] * 98, True]
    assert len(sent(caller)) == 2


def test_iter_many_raises_the_doom_rather_than_just_ending():
    caller = scripted(lambda r: ProviderError("no", kind="auth") if number_in(r) else echo(r))
    seen = {}
    with pytest.raises(ProviderError, match="no"):
        seen.update(iter_many(caller, map(str, itertools.count()), Verdict, concurrency=1))
    assert {index: result.ok for index, result in seen.items()} == {0: True, 1: False}


def test_a_bug_in_a_check_propagates(call_many):
    with pytest.raises(ZeroDivisionError):
        call_many(scripted(echo), numbers(50), Verdict, extra_check=lambda v: 1 / v.score)


def test_one_prompt_is_not_taken_for_many(call_many):
    with pytest.raises(ConfigError, match="list of prompts"):
        call_many(scripted([]), "Score this", Verdict)


def test_iter_many_reads_an_endless_iterable_in_flat_memory():
    caller = scripted(lambda request: sent(caller).clear() or echo(request))
    source = itertools.count()
    results = iter_many(caller, map(str, source), Verdict, concurrency=4)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            assert all(i == r.value.score for i, r in itertools.islice(results, 1500))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        results.close()
    assert sizes[1] - sizes[0] < 100_000
    assert next(source) <= 3004


def test_async_iter_many_takes_an_async_source():
    async def prompts():
        for prompt in numbers(9):
            yield prompt

    async def main():
        return {
            i: r.value.score async for i, r in aio.iter_many(scripted(echo), prompts(), Verdict)
        }

    assert asyncio.run(main()) == {number: number for number in range(9)}


def test_the_progress_bar_shows_spend_and_only_on_a_terminal(capsys):
    reply = trueup.Reply(answer(), usage=trueup.Usage(1000, 500, cost_usd=0.25))
    trueup.call_many(scripted([reply] * 2), numbers(2), Verdict)
    assert capsys.readouterr() == ("", "")
    trueup.call_many(scripted([reply] * 2), ["0", "1"], Verdict, progress=True)
    shown = capsys.readouterr().err
    assert ("2/2" in shown, "3,000 tokens, $0.5000" in shown) == (True, True)


PROGRAM = """
import asyncio, sys, trueup
caller = trueup.LLMCaller(trueup.HTTPTransport({"default": "openai/m"}, base_url=sys.argv[1]), "c")
arguments = caller, map(str, range(30)), int
if sys.argv[2] == "sync":
    results = trueup.call_many(*arguments, concurrency=4)
else:
    results = asyncio.run(trueup.aio.call_many(*arguments, concurrency=4))
print([result.value for result in results])
"""


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_after_ctrl_c_or_a_kill_a_rerun_pays_only_for_what_is_missing(tmp_path, style, ending):
    stalled, healthy = threading.Semaphore(0), threading.Event()

    def script(seen):
        number = seen.prompt.split()[0]
        if int(number) < 10 or healthy.is_set():
            return number
        stalled.release()
        return Stall()

    with ProviderServer(script) as server:
        command = [sys.executable, "-c", PROGRAM, server.url, style]
        options = {"cwd": tmp_path, "env": environment(tmp_path)}
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
            assert all(stalled.acquire(timeout=60) for _ in range(4))
            interrupt(process, ending)
            assert process.wait(60) == -ending  # with four replies that never come
        assert len(recordings(tmp_path / "c")) == 10
        healthy.set()
        assert json.loads(subprocess.check_output(command, **options)) == list(range(30))
        assert len(server.delivered) == 30


def test_async_iter_many_yields_results_while_its_source_waits():
    async def main():
        queue = asyncio.Queue()

        async def prompts():
            while (number := await queue.get()) < 4:
                yield str(number)

        queue.put_nowait(0)
        async for index, result in aio.iter_many(scripted(echo), prompts(), Verdict):
            queue.put_nowait(result.value.score + 1)
            last = index
        return last

    assert asyncio.run(asyncio.wait_for(main(), 60)) == 3
