"""An LLMCaller as the invoker, with Python functions as tools."""

import asyncio
import json
import threading

import pytest
from pydantic import Field

from support.agent_rigs import Verdict
from support.messages_stub import Hang, MessagesStub, Reply as Said, ToolUse
from support.waiting import eventually
from trueup import Budget, Cancel, ConfigError, HTTPTransport, LLMCaller, Session, agent, aio
from trueup.messages import Reply, ToolCall
from trueup.testing import ScriptedTransport


def calls(name, **arguments):
    return Reply("", "tool_calls", tool_calls=(ToolCall("c1", name, json.dumps(arguments)),))


def caller(*script, **options):
    return LLMCaller(ScriptedTransport(script), **options)


def over_http(stub):
    aliases = {"default": "anthropic/claude-sonnet-4-5"}
    return LLMCaller(HTTPTransport(aliases=aliases, base_url=stub.url, api_key="dummy"))


@pytest.fixture
def add():
    def add(a: int, json: int = 1) -> int:
        """Add two numbers."""
        add.ran.append((a, json, threading.get_ident()))
        if a < 0:
            raise ValueError("a must not be negative")
        return 100 // json and a + json

    add.ran = []
    return add


def test_typed_functions_are_tools_over_a_real_wire(add):
    with MessagesStub([Said(ToolUse("add", {"a": 2, "json": 3})), Said('{"score": 5}')]) as stub:
        result = agent("Add", invoker=over_http(stub), tools=[add], output=Verdict)

    (tool,) = stub.requests[0].body["tools"]
    assert (tool["description"], tool["input_schema"]["required"]) == ("Add two numbers.", ["a"])
    assert "5" in json.dumps(stub.requests[1].body["messages"][-1])
    assert (result.value, result.tool_counts) == (Verdict(score=5), {"add": 1})
    assert add.ran == [(2, 3, threading.get_ident())]
    assert result.usage.cost_usd > 0


def test_the_models_mistakes_go_back_to_it_and_a_tools_bug_is_a_crash(add):
    model = caller(calls("add", a="x"), calls("add", a=-1), calls("sub"), calls("add", a=1, json=0))
    result = agent("Add", invoker=model, tools=[add])

    told = [m.text for m in model.transport.requests[-1].messages if m.role == "tool"]
    for words, text in zip(("valid integer", "negative", "not among"), told, strict=True):
        assert words in text
    assert result.error.kind == "crashed"
    assert isinstance(result.error.__cause__, ZeroDivisionError)

    model = caller("fine")
    assert agent("Go on", invoker=model, session=Session.from_json(result.session.to_json())).ok
    assert "may or may not" in model.transport.requests[0].messages[-2].text


def test_no_function_runs_in_repair(add):
    model = caller("no idea", calls("add", a=1), '{"score": 1}')
    result = agent("Add", invoker=model, tools=[add], output=Verdict)

    assert (result.value, add.ran) == (Verdict(score=1), [])
    assert [request.tools_off for request in model.transport.requests] == [False, True, True]


def test_turns_replay_and_the_functions_run_again(add):
    options = {"tools": [add], "output": Verdict, "cache_dir": "recordings"}
    assert agent("Add", invoker=caller(calls("add", a=1), "bad", '{"score": 2}'), **options).ok
    again = agent("Add", invoker=caller(mode="replay"), **options)

    assert (again.value, again.cached, len(add.ran)) == (Verdict(score=2), True, 2)
    assert (again.usage.requests, again.usage.saved.requests) == (0, 3)


def test_a_function_that_answers_differently_takes_the_next_turn_live():
    answers = iter("ab")

    def look() -> str:
        return next(answers)

    model = caller(calls("look"), "saw a", "saw b", cache_dir="recordings")
    assert [agent("Look", invoker=model, tools=[look]).value for _ in "12"] == ["saw a", "saw b"]


def test_a_failure_replays_only_under_replay():
    def run(*script, mode=None):
        model = caller(*script, cache_dir="recordings", mode=mode)
        return agent("Go", invoker=model, output=Verdict, max_repairs=1)

    assert run("bad", "worse").error.kind == "invalid_output"
    assert run(mode="replay").error.kind == "invalid_output"
    assert run('{"score": 1}').ok
    assert run(mode="replay").ok


def test_max_turns_and_a_budget_hold(add):
    model = LLMCaller(ScriptedTransport(lambda request: calls("add", a=1)))
    assert agent("Go", invoker=model, tools=[add], max_turns=3).error.kind == "max_turns"
    assert len(model.transport.requests) == 3

    result = agent("Go", invoker=model, tools=[add], budget=Budget(tokens=1000))
    assert result.error.kind == "budget"
    assert 0 < result.usage.total_tokens <= 1000

    model.budget = Budget(tokens=10**6)
    result = agent("Go", invoker=model, tools=[add], budget=Budget(tokens=1))
    assert (result.error.kind, result.usage.requests, result.tool_counts) == ("budget", 1, {})


def test_a_token_stops_a_request_that_hangs():
    cancel = Cancel()
    with MessagesStub([Hang()]) as stub:
        threading.Thread(
            target=lambda: (eventually(lambda: stub.requests), cancel.cancel())
        ).start()
        assert agent("Go", invoker=over_http(stub), cancel=cancel).error.kind == "cancelled"


def test_an_async_tool_needs_aio_and_is_cancelled_at_the_timeout():
    async def wait() -> None:
        await asyncio.sleep(300)

    step = aio.agent("Go", invoker=caller(calls("wait"), "so far"), tools=[wait], timeout=0.5)
    result = asyncio.run(step)
    assert (result.error.kind, result.salvage) == ("timeout", "so far")
    assert "aio.agent" in str(agent("Go", invoker=caller(calls("wait")), tools=[wait]).error)


def test_a_tool_must_be_a_typed_function():
    def untyped(a):
        return a

    for tools, words in (([untyped], "with a type"), (["Bash"], "Python functions")):
        with pytest.raises(ConfigError, match=words):
            agent("Go", invoker=caller(), tools=tools, once="a")
    assert agent("Go", invoker=caller("fine"), once="a").ok


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ([calls("add", a=1)._replace(finish="length")], "truncated"),
        (["no idea", calls("add", a=1)], "invalid_output"),
    ],
)
def test_a_tool_call_that_ended_the_step_in_failure_is_asked_for_afresh(add, script, kind):
    options = {"tools": [add], "output": int, "max_repairs": 1, "cache_dir": "recordings"}
    assert agent("Add", invoker=caller(*script), **options).error.kind == kind
    assert agent("Add", invoker=caller(), mode="replay", **options).error.kind == kind
    assert agent("Add", invoker=caller("3"), **options).value == 3


def test_a_field_as_a_parameters_default_gives_the_default_and_the_bounds():
    got = []

    def order(count: int = Field(3, ge=1)) -> None:
        got.append(count)

    model = caller(calls("order"), calls("order", count=0), calls("order", count=2), "done")
    assert agent("Order", invoker=model, tools=[order]).ok
    assert got == [3, 2]
