"""Never surprise the host: threads, fork, event loops, Ctrl-C and import."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import environment, interrupt, python
from support.provider_server import ProviderServer, Stall
from trueup import (
    HTTPTransport,
    Limit,
    LLMCaller,
    StdlibTransport,
    aio,
    call_validated,
    try_validated,
)


def echo(seen):
    return seen.prompt.split()[0]


@pytest.fixture
def server():
    with ProviderServer(echo) as server:
        yield server


@pytest.fixture(params=[HTTPTransport, StdlibTransport])
def caller(request, server, tmp_path):
    with request.param({"default": "openai/m"}, base_url=server.url) as transport:
        yield LLMCaller(transport, tmp_path, limit=Limit(concurrency=16))


def ask(caller, number):
    return call_validated(caller, str(number), int)


def test_calls_work_from_threads_and_checks_run_on_the_calling_thread(caller):
    def work(number):
        seen = []
        check = lambda value: seen.append(threading.get_ident())  # noqa: E731
        value = call_validated(caller, str(number), int, extra_check=check)
        return value, seen == [threading.get_ident()]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(work, range(200))) == [(number, True) for number in range(200)]
    assert caller.usage.requests == 200


def test_calls_work_inside_a_running_loop_and_across_loops(caller):
    async def main(number):
        return ask(caller, number), await aio.call_validated(caller, str(number + 1), int)

    assert [asyncio.run(main(number)) for number in (0, 2, 4)] == [(0, 1), (2, 3), (4, 5)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_calls_work_after_a_fork_in_the_middle_of_an_equal_call(caller, server):
    arrived, forked = threading.Event(), threading.Event()

    def script(seen):
        if echo(seen) == "7" and not arrived.is_set():
            arrived.set()
            forked.wait(60)
        return echo(seen)

    def child():
        both = ask(caller, 7), asyncio.run(aio.call_validated(caller, "8", int))
        sys.exit(both != (7, 8))

    server.script = script
    assert ask(caller, 1) == 1  # leaves a connection in the pool
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, caller, 7)
        arrived.wait(60)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        forked.set()
        assert (process.exitcode, held.result(), ask(caller, 9)) == (0, 7, 9)


@pytest.mark.parametrize("kind", ["HTTPTransport", "StdlibTransport"])
@pytest.mark.parametrize(
    "call",
    [
        "caller.call('Hi')",
        "asyncio.run(trueup.aio.call(caller, 'Hi'))",
        "trueup.stream_validated(caller, 'Hi', int).value",
    ],
)
def test_ctrl_c_does_not_wait_for_the_reply(server, tmp_path, kind, call):
    arrived = threading.Event()
    server.script = lambda seen: arrived.set() or Stall()
    program = f"""
import asyncio, trueup
caller = trueup.LLMCaller(trueup.{kind}({{"default": "openai/m"}}, base_url="{server.url}"))
{call}"""
    options = {"env": environment(tmp_path), "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **options) as process:
        assert arrived.wait(60)
        interrupt(process)
        assert process.wait(60) == -signal.SIGINT


def test_importing_trueup_loads_nothing_else(tmp_path):
    program = (
        "import sys, trueup; print([m for m in sys.modules if 'trueup' in m or 'pydantic' in m])"
    )
    assert python("-c", program, cwd=tmp_path).stdout == "['trueup']\n"


@pytest.mark.parametrize(
    ("model", "kind", "cause"),
    [("openai/gpt-5", "missing_key", "OPENAI_API_KEY"), ("opneai/gpt-5", "config", "opneai")],
)
def test_no_key_and_an_unknown_provider_are_named(model, kind, cause):
    error = try_validated(LLMCaller(model), "Hi", int).error
    assert (error.kind, cause in str(error), error.usage.requests) == (kind, True, 0)


def test_an_unreachable_server_is_named(tmp_path):
    with ProviderServer() as server:
        transport = HTTPTransport({"default": "openai/m"}, base_url=server.url)
    error = try_validated(LLMCaller(transport, tmp_path, retries=0), "Hi", int).error
    assert (error.kind, str(server.port) in str(error)) == ("connection", True)
