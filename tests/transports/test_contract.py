"""One contract, held by every wire format on every engine, plain and streamed."""

import json

import pytest
from pydantic import BaseModel, Field

from support.provider_formats import FORMATS, SIGNATURE
from support.provider_server import Answer, Cut, Fail, Raw, Reset, Stall
from support.sdk_types import check_body
from support.transport_drivers import ENGINES, MODELS
from trueup.errors import ProviderError
from trueup.messages import Attachment, Message, Params, Tool
from trueup.schema.target import target_for
from trueup.usage import Usage

KEY = "sk-contract-0123456789"
TEXT = 'Zoë said:\n\ndata: [DONE]\r\n"日本語 🎉"'
PNG = Attachment(b"\x89PNG\r\n\x1a\npixels")
PDF = Attachment(b"%PDF-1.7 pages")
WEATHER = Tool("weather", "The weather.", {"type": "object", "properties": {"city": {}}})


class Verdict(BaseModel):
    score: int = Field(ge=1, description="out of five")
    reason: str | None = None


@pytest.fixture(params=MODELS)
def wire(request):
    return request.param


@pytest.fixture(params=ENGINES)
def driver(request, drive, server, wire):
    return drive(request.param, MODELS[wire], base_url=server.url, api_key=KEY)


@pytest.fixture
def both(driver, server):
    """Gives the outcome of one step, which must be the same plain and streamed."""

    def outcomes(step, prompt="hi", **fields):
        server.script = [step]
        plain = driver.send(prompt, **fields)
        *pieces, streamed = driver.stream(prompt, **fields)
        assert streamed == plain
        assert plain.finish == "refusal" or "".join(pieces) == plain.text
        return plain

    return outcomes


@pytest.fixture
def failures(driver, server):
    def outcomes(step, **fields):
        server.script, errors = [step], []
        for streamed in False, True:
            before = len(server.seen)
            with pytest.raises(ProviderError) as caught:
                driver.ask(streamed, **fields)
            assert len(server.seen) == before + 1, "a transport tries once"
            errors.append(caught.value)
        return errors

    return outcomes


def test_replies_arrive_with_their_text_usage_and_ending(both, wire):
    counts = {"cached_tokens": 60, "reasoning_tokens": 25}
    reply = both(Answer(TEXT, input_tokens=100, output_tokens=40, **counts))
    assert (reply.text, reply.finish, reply.request_id) == (TEXT, "stop", "req_1")
    assert reply.usage == Usage(100, 40, **counts)
    assert reply.echo is None

    assert both(Answer("x", usage=False)).usage is None
    assert both(Answer('{"a": 1}', "length")).finish == "length"

    reply = both(Answer("I cannot.", "refusal"))
    assert reply.text == "I cannot."
    assert reply.finish == ("content_filter" if wire == "gemini" else "refusal")
    reply = both(Answer('{"a": 1}', "content_filter"))
    assert reply.finish == ("refusal" if wire == "anthropic" else "content_filter")

    reply = both(Answer(reasoning="Let me think."))
    assert (reply.text, reply.reasoning, reply.finish) == ("", "Let me think.", "stop")


def test_a_full_request_fits_the_sdk_types(both, driver, server, wire):
    output = target_for(Verdict)
    native = driver.transport.native(driver.request().route, output)
    parts = ("Look.", Attachment(b"notes"), PNG, PDF)
    history = [Message("system", "Be brief."), Message("user", parts)]
    history += [Message("assistant", "No."), Message("user", "Again.")]
    sampling = {} if wire == "anthropic" else {"temperature": 0, "top_p": 0.5}
    stop = None if wire == "responses" else ("END",)
    params = Params(max_tokens=77, stop=stop, reasoning_effort="low", **sampling)
    both("ok", history, params=params, output=output, native=native)
    for seen in server.seen:
        check_body(wire, seen.body)
        sent = json.dumps(seen.body)
        expected = ["Be brief.", r"Look.\n\nnotes", "iVBORw0KGgpwaXhlbHM=", "JVBERi0xLjcgcGFnZXM="]
        for text in *expected, json.dumps(native.schema), ": 77", *(stop or ()):
            assert text in sent
        assert '"low"' in sent.lower()
        assert any(value.endswith(KEY) for value in seen.headers.values())
        assert KEY not in seen.path + sent


def test_tool_calls_and_signed_reasoning_go_round(both, server, wire):
    calls = ("weather", {"city": "Zürich"}), ("weather", {"city": "Oslo"})
    reply = both(Answer(calls=calls, reasoning="Two cities."), tools=(WEATHER,))
    assert reply.finish == "tool_calls"
    assert tuple((c.name, json.loads(c.arguments)) for c in reply.tool_calls) == calls
    assert len({call.id for call in reply.tool_calls}) == 2

    results = [Message("tool", f"{n} degrees", tool_call=c) for n, c in enumerate(reply.tool_calls)]
    for echo in reply.echo, reply.echo._replace(wire="another"):
        turn = Message("assistant", reply.text, reply.tool_calls, echo=echo)
        both("Mild.", [Message("user", "hi"), turn, *results], tools=(WEATHER,), tools_off=True)
        body = server.seen[-1].body
        sent = json.dumps(body)
        assert (SIGNATURE in sent) == (echo is reply.echo)
        assert all(text in sent for text in ("Oslo", "0 degrees", "1 degrees", "The weather."))
        assert '"none"' in sent.lower()
        if wire in ("anthropic", "gemini"):
            assert len(server.seen[-1].turns) == 3, "the results share one turn"
        if not (wire == "chat" and echo is reply.echo):  # reasoning_details is OpenRouter's own
            check_body(wire, body)


def test_failures_are_typed(failures, wire):
    for error in failures(Fail(429, headers={"retry-after": "1.5"})):
        facts = error.kind, error.status, error.retry_after, error.request_id, error.retryable
        assert facts == ("rate_limit", 429, 1.5, "req_1", True)
    for error in failures(Fail(401, message=f"Bad key {KEY}\x1b[2J")):
        assert (error.kind, error.retryable) == ("auth", False)
        assert KEY not in str(error)
        assert "\x1b" not in str(error)
    for error in failures(Fail(500, "server_error", "it broke", inside=True)):
        assert (error.kind, error.status, error.retryable) == ("server", 200, True)
        assert "it broke" in str(error)
    for error in failures(Answer('{"a": 1}', "never_heard_of")):
        assert (error.kind, error.usage) == ("bad_response", Usage(20, 10))
    for body in b"<html>Welcome</html>", {"hello": "world"}, [1]:
        assert [error.kind for error in failures(Raw(body))] == ["bad_response"] * 2
    assert [error.kind for error in failures(Raw(b"<h1>Bad gateway", 502))] == ["server"] * 2


def test_a_broken_connection_is_never_a_reply(failures, both):
    assert [error.kind for error in failures(Reset())] == ["connection", "connection"]
    assert [error.kind for error in failures(Cut())] == ["connection", "stream_cut"]
    assert [error.kind for error in failures(Cut(clean=True))] == ["connection", "stream_cut"]
    assert both("It works again.").text == "It works again."


def test_a_server_that_ignores_stream_still_answers(both, wire):
    assert both(Raw(FORMATS[wire].body(Answer("plain")))).text == "plain"


def test_leaving_a_stream_early_hangs_up(driver, server):
    server.script = [Stall("A long answer, of which only one half will ever come.")]
    assert driver.stream(first_only=True)[0].startswith("A lo")
    assert server.hangups.acquire(timeout=10)


def test_a_redirect_is_not_followed(failures, server):
    for error in failures(Raw(b"", 307, {"location": f"{server.url}/chat/completions"})):
        assert (error.status, error.retryable) == (307, False)
