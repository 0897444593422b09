"""LiteLLMTransport, with the real LiteLLM against a loopback server."""

import json
import subprocess
import sys

import pytest

from support.local_model import free_port
from support.provider_formats import SIGNATURE
from support.provider_server import Answer, Cut, Fail, Stall
from support.transport_drivers import failure, request_for
from trueup.errors import ConfigError, MissingKey, ProviderError
from trueup.messages import Message, Params, Tool
from trueup.transports import LiteLLMTransport
from trueup.usage import Usage

# LiteLLM filters these warnings itself, but pytest resets the filters.
pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier", "ignore:Accessing the")

KEY = "sk-lite-0123456789"
MODELS = "anthropic/claude-sonnet-5", "openai/gpt-4o"

FIRST_PROGRAM = """
from pathlib import Path
from pydantic import BaseModel
from trueup import LiteLLMTransport, LLMCaller, call_validated

class Verdict(BaseModel):
    score: int
    reason: str

transport = LiteLLMTransport(aliases={"default": "anthropic/claude-sonnet-5"})
caller = LLMCaller(transport, cache_dir=Path("artifacts/_llm"), seed=20260713)
verdict = call_validated(caller, "Score this opening scene and explain why: ...", Verdict)
"""
WATCH = """
import os, sys
def only_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        print("reached for", args[0], file=sys.stderr)
        raise OSError("not loopback")
sys.addaudithook(only_loopback)
"""
REPORT = 'print(verdict.score, "litellm" in sys.modules, "FROM_DOTENV" in os.environ)'


@pytest.fixture
def lite(drive, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return lambda model, engine="httpx": drive(engine, model, transport=LiteLLMTransport())


def test_the_first_program_runs_and_replays_without_litellm(server, tmp_path):
    server.script = ['{"score": 4, "reason": "brisk"}']
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    live = {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": KEY}
    command = [sys.executable, "-c", WATCH + FIRST_PROGRAM + REPORT]
    for env, expected in (live, "4 True False\n"), ({"TRUEUP_MODE": "replay"}, "4 False False\n"):
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == (expected, "")
    (seen,) = server.seen
    assert (seen.wire, seen.body["model"]) == ("anthropic", "claude-sonnet-5")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("engine", ["httpx", "aiohttp"], ids=["sync", "async"])
@pytest.mark.parametrize("streamed", [False, True])
def test_replies_and_failures_mean_the_same(model, engine, streamed, lite, server):
    driver = lite(model, engine)

    def ask(step, **fields):
        server.script, server.seen = [step], []
        try:
            return driver.ask(streamed, **fields)
        except ProviderError as error:
            return error
        finally:
            assert len(server.seen) == 1, "LiteLLM must not retry"

    reply = ask(Answer("Zoë is here.", input_tokens=100, cached_tokens=60))
    assert reply[:3] == ("Zoë is here.", "stop", Usage(100, 10, cached_tokens=60))
    assert ask(Answer("Cut of", "length")).finish == "length"
    assert ask(Answer("No.", "refusal")).finish in ("refusal", "content_filter")
    error = ask(Fail(429, "rate_limit_error", headers={"retry-after": "7"}))
    assert (error.kind, error.retry_after) == ("rate_limit", 7)
    assert ask(Fail(429, "insufficient_quota")).kind == "quota"
    error = ask(Fail(401, message=f"bad key {KEY}"))
    assert (error.kind, KEY in str(error)) == ("auth", False)
    assert ask(Fail(500)).kind == "server"
    assert ask(Stall(), timeout=0.3).kind == "timeout"
    for cut in Cut(), Cut(clean=True):
        assert ask(cut).kind in ("connection", "stream_cut")
    assert ask(Answer("{}", "never_heard_of")).kind == "bad_response"


@pytest.mark.parametrize("streamed", [False, True])
def test_tool_calls_and_thinking_go_round(streamed, lite, server):
    driver, tools = lite(MODELS[0]), (Tool("f", "A tool.", {"type": "object", "properties": {}}),)
    server.script = [Answer(calls=(("f", {"a": 1}),), reasoning="Let me see."), "done"]
    reply = driver.ask(streamed, tools=tools)
    (call,) = reply.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("f", {"a": 1})
    turn = Message("assistant", reply.text, reply.tool_calls, echo=reply.echo)
    driver.send([Message("user", "hi"), turn, Message("tool", "2", tool_call=call)], tools=tools)
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": SIGNATURE}
    assert server.seen[1].body["messages"][1]["content"][0] == thinking


def test_a_local_server_is_reached_at_the_same_address(lite, server, monkeypatch):
    monkeypatch.setenv("LLAMACPP_BASE_URL", server.url)
    assert lite("llamacpp/m").send(params=Params(max_tokens=7)).text == "ok"
    assert KEY not in str(server.seen[0].headers)
    assert (server.seen[0].body["model"], server.seen[0].body["max_tokens"]) == ("m", 7)


def test_bad_settings_are_typed(lite, server, monkeypatch):
    transport = LiteLLMTransport()
    with pytest.raises(ConfigError, match="bedrock"):
        transport.send(request_for(transport, "nobody/m"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{free_port()}")
    assert failure(lite(MODELS[0]).send).kind == "connection"
    for model, variable in zip(MODELS, ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), strict=True):
        monkeypatch.delenv(variable)
        with pytest.raises(MissingKey, match=variable):
            lite(model).send()
    assert not server.seen
