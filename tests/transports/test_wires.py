"""What is particular to one wire format or one server."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from support.provider_formats import FORMATS, Answer, Chat, Responses, frame
from support.provider_server import Cut, Raw
from support.sdk_types import check_body
from support.transport_drivers import MODELS, failure
from trueup.errors import ConfigError, ProviderError
from trueup.messages import Attachment, Message, Params, Reply
from trueup.usage import Usage

USER = [{"role": "user", "content": "hi"}]
GOOD = {
    "chat": {"model": "m", "messages": USER},
    "responses": {"model": "m", "input": USER},
    "anthropic": {"model": "m", "max_tokens": 1, "messages": USER},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]},
}


@pytest.fixture
def ask(drive, server):
    def ask(model, step, streamed=False, prompt="hi", **fields):
        server.script = [step]
        return drive("stdlib", model, base_url=server.url).ask(streamed, prompt, **fields)

    return ask


def events(*items):
    return Raw(tuple(map(frame, items)))


@pytest.mark.parametrize(
    ("wire", "change"),
    [
        ("chat", {"max_token": 5}),
        ("chat", {"messages": [{"role": "robot", "content": "hi"}]}),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "image_url", "url": "x"}]}]}),
        ("responses", {"response_format": {"type": "json_object"}}),
        ("responses", {"input": [{"type": "function_call_output", "result": "x"}]}),
        ("anthropic", {"temperature": 0}),
        ("anthropic", {"messages": [{"role": "user", "content": [{"type": "text", "txt": "x"}]}]}),
        ("gemini", {"generationConfig": {"maxTokens": 5}}),
        ("gemini", {"generationConfig": {"max_output_tokens": 5}}),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "NEVER"}}}),
    ],
)
def test_the_sdk_check_rejects_a_bad_body(wire, change):
    check_body(wire, GOOD[wire])
    with pytest.raises((ValueError, UserWarning)):
        check_body(wire, GOOD[wire] | change)


def test_the_test_server_answers_in_the_sdks_types():
    import anthropic.types
    import openai.types.chat
    import openai.types.responses
    from google.genai.types import GenerateContentResponse
    from pydantic import TypeAdapter

    types = {
        "chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
        "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
        "anthropic": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
        "gemini": (GenerateContentResponse, GenerateContentResponse),
    }
    answer = Answer("Some text.", calls=(("f", {"a": 1}),), reasoning="Hmm.")
    for wire, (whole, piece) in types.items():
        assert whole.model_validate(FORMATS[wire].body(answer))
        stream = [e for e in FORMATS[wire].events(answer) if e not in ("[DONE]", {"type": "ping"})]
        assert len(TypeAdapter(list[piece]).validate_python(stream)) > 3


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("chat", {**Chat.body(Answer()), "choices": []}),
        ("responses", {**Responses.body(Answer()), "output": []}),
        ("gemini", {"usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 10}}),
    ],
)
def test_a_response_with_no_reply_keeps_its_usage(wire, body, ask):
    error = failure(ask, MODELS[wire], Raw(body))
    assert (error.kind, error.retryable, error.usage) == ("empty_choices", True, Usage(20, 10))


def test_a_cut_stream_keeps_the_usage_that_had_come(ask):
    error = failure(ask, "anthropic/m", Cut(), True)
    assert (error.usage.input_tokens, error.request_id) == (20, "req_1")


def test_a_null_in_anthropics_last_usage_keeps_the_earlier_count(ask):
    stream = FORMATS["anthropic"].events(Answer("ok"))
    stream[-2]["usage"] = {"input_tokens": None, "output_tokens": 10}
    assert ask("anthropic/m", events(*stream), True).usage == Usage(20, 10)


def test_done_without_a_finish_reason_is_a_cut(ask):
    step = events(*Chat.events(Answer("Half of it"))[:2], "[DONE]")
    assert failure(ask, "openai/m", step, True).kind == "stream_cut"


@pytest.mark.parametrize(
    ("model", "reason", "retryable"),
    [
        ("anthropic/m", "schema_enforcement_failed", True),
        ("anthropic/m", "pause_turn", False),
        ("gemini/m", "MALFORMED_FUNCTION_CALL", True),
        ("openrouter/m", "error", True),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_generation_that_failed_is_discarded(model, reason, retryable, streamed, ask):
    error = failure(ask, model, Answer("{}", reason), streamed)
    assert (error.retryable, error.usage) == (retryable, Usage(20, 10))


def test_a_prompt_that_gemini_blocks_is_filtered(ask):
    body = {"promptFeedback": {"blockReason": "SAFETY"}}
    assert ask("gemini/m", Raw(body)).finish == "content_filter"
    assert ask("gemini/m", events(body), True).finish == "content_filter"


def test_commentary_is_echoed_but_is_not_the_answer(ask):
    body = Responses.body(Answer("42"))
    aside = {**Responses.body(Answer("Let me see."))["output"][0], "phase": "commentary"}
    body["output"].insert(0, aside)
    reply = ask("openai-responses/m", Raw(body))
    assert (reply.text, reply.echo.data) == ("42", body["output"])


def test_a_completed_response_that_reached_the_cap_is_cut(ask):
    for cap, finish in (10, "length"), (11, "stop"):
        assert ask("openai-responses/m", "{}", params=Params(max_tokens=cap)).finish == finish


def test_a_prompt_that_ollama_cut_is_an_error(ask):
    step = Answer("ok", input_tokens=4096)
    assert ask("ollama/m", step, prompt="word " * 3000).text == "ok"
    error = failure(ask, "ollama/m", step, prompt="word " * 9000)
    assert error.kind == "context_length"


def test_the_cost_is_taken_only_from_a_provider_that_bills_it(ask):
    body = Chat.body(Answer("ok"))
    body["usage"]["cost"] = 0.25
    assert ask("openrouter/m", Raw(body)).usage == Usage(20, 10, cost_usd=0.25)
    assert ask("openai/m", Raw(body)).usage == Usage(20, 10)


def test_calls_that_share_an_index_stay_apart(ask):
    def call(identifier):
        piece = {"index": 0, "id": identifier, "function": {"name": "f", "arguments": "{}"}}
        return {"choices": [{"delta": {"tool_calls": [piece]}}]}

    last = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    reply = ask("openai/m", events(*map(call, "abc"), last), True)
    assert reply.tool_calls == tuple((name, "f", "{}") for name in "abc")
    assert reply.finish == "tool_calls"


def test_extra_body_merges_into_the_request(ask, server):
    extra = {"generationConfig": {"topK": 3}, "labels": {"a": "b"}}
    ask("gemini/m", "ok", params=Params(temperature=0, extra_body=extra))
    assert server.seen[0].body["generationConfig"] == {"temperature": 0, "topK": 3}
    assert server.seen[0].body["labels"] == {"a": "b"}


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        ("openai-responses/m", {"params": Params(stop=("x",))}, "stop sequences"),
        ("openai/m", {"params": Params(extra_body={"x": object()})}, "JSON"),
        ("openai/m", {"prompt": "\ud800"}, "surrogate"),
        ("ollama/m", {"prompt": [Message("user", (Attachment(b"%PDF-"),))]}, "application/pdf"),
        ("anthropic/m", {"prompt": [Message("user", (Attachment(b"x", "audio/wav"),))]}, "wav"),
        ("gemini/m", {"prompt": [Message("system", (Attachment(b"%PDF-"),))]}, "user turn"),
    ],
)
def test_what_a_format_cannot_carry_is_refused_not_dropped(model, fields, words, ask, server):
    with pytest.raises(ConfigError, match=words):
        ask(model, "ok", **fields)
    assert not server.seen


@settings(max_examples=60)
@given(st.data(), st.sampled_from([b"\n", b"\r\n"]), st.sampled_from(list(MODELS)), st.text())
def test_a_stream_reads_the_same_however_it_is_framed(drive, server, data, newline, wire, text):
    frames = [b": ping\n\n" + frame(event) for event in FORMATS[wire].events(Answer(text))]
    frames[0] = frames[0].replace(b"data: {", b"id: 1\ndata:{\ndata: ")
    body = b"".join(frames).replace(b"\n", newline)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(body) - 1), max_size=40)))
    server.script = [Raw(tuple(body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))]
    *pieces, reply = drive("client", MODELS[wire], base_url=server.url).stream()
    assert "".join(pieces) == reply.text == text


def mutations(value):
    """Copies of JSON data with one value replaced by one of another type."""
    yield from (odd for odd in (None, 7, "x", [None], {"x": 1}) if type(odd) is not type(value))
    if isinstance(value, dict):
        yield from ({**value, k: odd} for k in value for odd in mutations(value[k]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], odd, *value[index + 1 :]] for odd in mutations(item))


@pytest.mark.parametrize("wire", MODELS)
def test_a_misshapen_response_is_a_reply_or_a_typed_failure(wire, drive, server):
    driver = drive("stdlib", MODELS[wire], base_url=server.url)
    answer = Answer("ok", calls=(("f", {}),), reasoning="Hm")
    cases = [(False, Raw(json.dumps(b).encode())) for b in mutations(FORMATS[wire].body(answer))]
    for stream in list(mutations(FORMATS[wire].events(answer)))[4:]:
        cases.append(
            (True, Raw(b"".join(b"data: %b\n\n" % json.dumps(e).encode() for e in stream)))
        )
    for streamed, step in cases:
        server.script = [step]
        try:
            reply = driver.ask(streamed)
        except ProviderError:
            continue
        assert isinstance(reply, Reply)
        texts = reply.text, reply.reasoning, *(field for call in reply.tool_calls for field in call)
        assert all(isinstance(text, str) for text in texts)
