"""A transport never surprises the process that it runs in. Each test starts a real one."""

import subprocess
import sys
import textwrap
import threading

import pytest

from support.commands import interrupt
from support.provider_server import Stall

both = pytest.mark.parametrize("kind", ["HTTPTransport", "StdlibTransport"])

PRELUDE = """
import sys
from trueup import transports
from trueup.messages import Message, Request
transport = getattr(transports, sys.argv[1])(base_url=sys.argv[2])
route = transport.resolve("openai/m")
def request(text="hi"):
    return Request(route, (Message("user", text),))
"""


def command(kind, server, code):
    program = PRELUDE + textwrap.dedent(code)
    return [sys.executable, "-W", "always::ResourceWarning", "-c", program, kind, server.url]


def output(kind, server, code):
    done = subprocess.run(command(kind, server, code), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@both
def test_resolving_loads_no_http_library(kind, server):
    code = """
    transports.LiteLLMTransport().resolve("anthropic/m")
    heavy = {"httpx", "aiohttp", "http.client", "ssl", "asyncio", "litellm", "pydantic_core"}
    print(*heavy & set(sys.modules))
    """
    assert output(kind, server, code) == []


@both
def test_a_sync_call_needs_no_other_http_library(kind, server):
    code = """
    print(transport.send(request()).text, *{"httpx", "aiohttp", "certifi"} & set(sys.modules) - old)
    """
    assert output(kind, server, "old = set(sys.modules)" + code.replace("    ", "")) == ["ok"]


def test_importing_httpx_does_not_move_calls_onto_it(server):
    code = """
    import httpcore, httpx
    print(transport.send(request()).text, "trueup.transports.engines.patched" in sys.modules)
    """
    assert output("HTTPTransport", server, code) == ["ok", "False"]


@both
def test_calls_work_across_and_inside_loops_and_leave_no_warning(kind, server):
    code = """
    import asyncio, gc
    async def main():
        print((await transport.asend(request())).text, transport.send(request()).text)
        print(list(transport.stream(request()))[-1].text)
        await anext(transport.astream(request()))  # left open
    asyncio.run(main())
    asyncio.run(main())
    transport.cycle = transport
    del transport
    gc.collect()
    """
    assert output(kind, server, code) == ["ok"] * 6


def test_a_loop_that_is_never_shut_down_leaves_no_session_warning(server):
    code = """
    import asyncio, warnings
    warnings.filterwarnings("ignore", "unclosed (transport|<socket)")  # asyncio's, and deserved
    for _ in range(2):
        loop = asyncio.new_event_loop()
        print(loop.run_until_complete(transport.asend(request())).text)
        loop.close()
    """
    assert output("HTTPTransport", server, code) == ["ok"] * 2


@both
def test_a_forked_child_has_its_own_connections(kind, server):
    server.script = lambda seen: seen.prompt
    code = """
    import asyncio, os, warnings
    warnings.filterwarnings("ignore", ".*multi-threaded")  # a call's thread may still be ending
    def ask(text):
        assert transport.send(request(text)).text == text
        assert asyncio.run(transport.asend(request(text))).text == text
    ask("parent")
    if os.fork() == 0:
        ask("child")
        sys.exit()
    print(os.wait()[1])
    ask("parent")
    """
    assert output(kind, server, code) == ["0"]
    peers = [seen.peer for seen in server.seen]
    assert not set(peers[2:4]) & set(peers[:2])
    assert peers[4] == peers[0], "the child left the parent's connection open"


def test_a_client_that_was_used_before_a_fork_is_refused(server):
    code = """
    import httpx, os
    from trueup.errors import ConfigError
    with httpx.Client() as client:
        transport = transports.HTTPTransport(base_url=sys.argv[2], http_client=client)
        transport.send(request())
        if os.fork() == 0:
            try:
                transport.send(request())
            except ConfigError:
                os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output("HTTPTransport", server, code) == ["7"]


@both
@pytest.mark.parametrize(
    "call", ["transport.send(request())", "asyncio.run(transport.asend(request()))"]
)
def test_ctrl_c_does_not_wait_for_the_reply(kind, call, server):
    arrived = threading.Event()
    server.script = lambda seen: (arrived.set(), Stall())[1]
    code = f"""
    import asyncio, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        {call}
    except KeyboardInterrupt:
        sys.exit(3)
    """
    with subprocess.Popen(command(kind, server, code), stderr=subprocess.PIPE) as process:
        try:
            assert arrived.wait(60)
            interrupt(process)
            assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 3)
        finally:
            process.kill()
