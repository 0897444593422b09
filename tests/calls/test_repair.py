import asyncio
import copy
import pickle
from dataclasses import dataclass
from typing import Literal

import pytest
from typing_extensions import TypedDict

import trueup
from support.calls import BAD, GOOD, VALUE, Verdict, answer, at_least, awaited, scripted, sent
from trueup import (
    Attachment,
    ConfigError,
    ProviderError,
    Refused,
    RepairExhausted,
    Result,
    TrueupError,
    Truncated,
    UnsupportedType,
    Usage,
    aio,
    repair_loop,
    try_validated,
)
from trueup.testing import Reply


@pytest.fixture(params=["sync", "async"])
def call(request):
    return trueup.call_validated if request.param == "sync" else awaited(aio.call_validated)


@dataclass
class Point:
    x: int


class Named(TypedDict):
    name: str


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (Verdict, GOOD, VALUE),
        (list[Verdict], f"[{GOOD}]", [VALUE]),
        (Point, '{"x": 1}', Point(1)),
        (Named, '{"name": "a"}', {"name": "a"}),
        (Literal["yes", "no"], '"no"', "no"),
        (int | None, "null", None),
        (bool, "false", False),
        ({"type": "array", "items": {"type": "integer"}}, "[1, 2]", [1, 2]),
    ],
)
def test_any_type_comes_back_validated_and_replays(call, tmp_path, output, reply, value):
    caller = scripted([reply], tmp_path)
    assert [call(caller, "Go", output), call(caller, "Go", output)] == [value, value]


def test_a_rejected_reply_goes_back_with_path_expectation_and_value(call):
    caller = scripted([BAD, GOOD])
    assert call(caller, "Score", Verdict) == VALUE
    first, second = (request.messages for request in sent(caller))
    assert second[: len(first)] == first
    assert [message.role for message in second] == ["user", "assistant", "user"]
    assert second[1].text == BAD
    for fact in ("Correction 1 of 2", "score", "integer", '"high"'):
        assert fact in second[2].text


def test_repairs_are_bounded_and_an_unchanged_reply_is_pointed_out(call):
    caller = scripted(lambda request: Reply(BAD, usage=Usage(10, 3)))
    with pytest.raises(RepairExhausted, match="score") as caught:
        call(caller, "Score", Verdict, max_repairs=3)
    corrections = [m.text for m in sent(caller)[-1].messages[2::2]]
    assert ["unchanged" in text for text in corrections] == [False, True, True]
    assert len(sent(caller)) == len(caught.value.attempts) == 4
    assert (caught.value.usage.input_tokens, caught.value.usage.output_tokens) == (40, 12)
    assert caller.usage == caught.value.usage


@pytest.mark.parametrize("nothing", ["", " \n", "<think>hm</think>", Reply("", reasoning="hm")])
def test_an_empty_or_reasoning_only_reply_is_asked_for_again(call, nothing):
    caller = scripted([nothing, GOOD])
    assert call(caller, "Score", Verdict) == VALUE
    assert sent(caller)[0] == sent(caller)[1]


@pytest.mark.parametrize(
    ("finish", "error"), [("refusal", Refused), ("content_filter", Refused), ("length", Truncated)]
)
@pytest.mark.parametrize("text", [GOOD, GOOD[:9], ""])
def test_a_refusal_or_a_cut_is_not_repaired(call, finish, error, text):
    caller = scripted([Reply(text, finish)] * 2)
    with pytest.raises(error) as caught:
        call(caller, "Score", Verdict)
    assert [attempt.text for attempt in caught.value.attempts] == [text]
    with pytest.raises(error):
        caller.call("Score")


def test_extra_check_rejects_with_a_value_error(call):
    caller = scripted([GOOD, answer(9)])
    assert call(caller, "Score", Verdict, extra_check=at_least(8)).score == 9
    assert "score must be at least 8" in sent(caller)[1].messages[-1].text


@pytest.mark.parametrize("bug", [KeyError("mine"), Truncated("from a nested call")])
def test_any_other_exception_in_a_check_propagates(tmp_path, bug):
    def check(value):
        raise bug

    with pytest.raises(type(bug)) as caught:
        try_validated(scripted([GOOD], tmp_path), "Score", Verdict, extra_check=check)
    assert caught.value is bug
    assert not list(tmp_path.iterdir())


def test_a_check_that_returns_false_never_passes_for_approval(call):
    with pytest.raises(ConfigError, match="raise ValueError"):
        call(scripted([GOOD]), "Score", Verdict, extra_check=lambda verdict: verdict.score > 8)


def test_an_async_check_is_awaited():
    async def check(verdict):
        await asyncio.sleep(0)
        at_least(8)(verdict)

    call = awaited(aio.call_validated)
    assert call(scripted([GOOD, answer(9)]), "Score", Verdict, extra_check=check).score == 9


def test_transport_errors_are_retried_and_never_enter_a_prompt(call):
    busy = ProviderError("busy", kind="overloaded", retry_after=0)
    caller = scripted([busy, BAD, ConnectionResetError("gone"), GOOD])
    assert call(caller, "Score", Verdict, max_repairs=1) == VALUE
    assert sent(caller)[0] == sent(caller)[1]
    assert sent(caller)[2] == sent(caller)[3]
    assert (caller.usage.requests, caller.usage.unknown) == (4, 2)


@pytest.mark.parametrize(
    ("error", "requests"),
    [
        (ProviderError("busy", kind="rate_limit", retry_after=0), 3),
        (ProviderError("come back tomorrow", kind="rate_limit", retry_after=86400), 1),
        (ProviderError("no", kind="auth"), 1),
        (ProviderError("spent", kind="quota", status=429), 1),
    ],
)
def test_only_what_can_succeed_is_retried(error, requests):
    caller = scripted(lambda request: error, retries=2)
    result = try_validated(caller, "Score", Verdict)
    assert (result.error.kind, len(sent(caller))) == (error.kind, requests)


def test_retry_after_sets_the_delay():
    events = []
    slow_down = ProviderError("busy", kind="rate_limit", retry_after=0.03)
    assert try_validated(scripted([slow_down, GOOD], on_event=events.append), "Go", Verdict).ok
    assert [event.delay for event in events if event.kind == "retry"] == [0.03]


def test_a_provider_error_keeps_the_attempts_and_usage_so_far():
    script = [Reply(BAD, usage=Usage(10, 3)), ProviderError("no", kind="auth", status=401)]
    result = try_validated(scripted(script), "Score", Verdict)
    assert isinstance(result, Result)
    assert (result.ok, result.value, bool(result)) == (False, None, False)
    for error in (result.error, pickle.loads(pickle.dumps(result)).error):
        assert (error.kind, error.status, str(error)) == ("auth", 401, "no")
        assert [attempt.text for attempt in error.attempts] == [BAD]
        assert error.usage.input_tokens == 10


@pytest.mark.parametrize("name", trueup.__all__)
def test_every_public_name_loads_and_every_error_is_a_trueup_error(name):
    thing = getattr(trueup, name)
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    assert not is_error or issubclass(thing, TrueupError | Warning)


@pytest.mark.parametrize("loop", [repair_loop, awaited(aio.repair_loop)])
def test_repair_loop_repairs_text_that_is_not_json(loop, tmp_path):
    caller = scripted(["twelve", "<think>11?</think>12"], tmp_path)
    assert [loop(caller, "How many?", int), loop(caller, "How many?", int)] == [12, 12]
    assert "invalid literal" in sent(caller)[1].messages[-1].text
    assert "JSON" not in repr(sent(caller)[1].messages)


def test_a_plain_call_sends_and_returns_the_text_untouched():
    caller = scripted(["  two\r\nlines\n"] * 2)
    assert caller.call("Say {it}") == awaited(aio.call)(caller, "Say {it}") == "  two\r\nlines\n"
    assert sent(caller)[0].messages[0].content == "Say {it}"


def test_a_list_of_messages_is_never_changed():
    messages = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": ["a", "b"]}]
    before = copy.deepcopy(messages)
    caller = scripted([BAD, GOOD])
    assert try_validated(caller, messages, Verdict, lessons=["Scores are digits."]).ok
    assert messages == before
    system, user = sent(caller)[0].messages
    assert (system.text, user.text[:4]) == ("Be fair.", "a\n\nb")
    assert "Scores are digits." in user.text


def test_files_are_attached_by_content(tmp_path):
    (tmp_path / "page").write_bytes(b"%PDF-1.7 \xff")
    caller = scripted([GOOD])
    assert try_validated(caller, ["Read", tmp_path / "page"], Verdict).ok
    assert sent(caller)[0].messages[0].parts[1] == Attachment(b"%PDF-1.7 \xff", "application/pdf")


class Opaque:
    pass


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"output": Opaque}, UnsupportedType, "Opaque"),
        ({"output": {"type": "thing"}}, UnsupportedType, "not valid"),
        ({"output": {"$ref": "http://127.0.0.1:9/schema"}}, UnsupportedType, "not valid"),
        ({"prompt": " "}, ConfigError, "empty"),
        ({"prompt": []}, ConfigError, "empty"),
        ({"prompt": None}, ConfigError, "NoneType"),
        ({"prompt": b"bytes"}, ConfigError, "bytes"),
        ({"prompt": "\ud83d"}, ConfigError, "Unicode"),
        ({"prompt": [{"role": "robot", "content": "x"}]}, ConfigError, "robot"),
        ({"prompt": [{"role": "user", "text": "x"}]}, ConfigError, "content"),
        ({"prompt": [{"role": "assistant", "content": "x"}]}, ConfigError, "user turn"),
        ({"max_repairs": -1}, ConfigError, "max_repairs"),
        ({"temperature": "hot"}, ConfigError, "temperature"),
        ({"extra_body": {"a": object()}}, ConfigError, "extra_body"),
    ],
)
def test_bad_input_is_named_before_anything_is_sent(call, tmp_path, change, error, cause):
    caller = scripted([], tmp_path)
    arguments = {"prompt": "Score", "output": Verdict, **change}
    with pytest.raises(error, match=cause):
        call(caller, **arguments)
    assert isinstance(try_validated(caller, **arguments).error, error)


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"\xff\xfea\0", "UTF-8")])
def test_a_file_that_cannot_be_attached_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "notes.txt").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"notes\.txt.*{cause}"):
        scripted([]).call(["Read", tmp_path / "notes.txt"])


def test_a_misspelt_option_is_not_passed_on():
    with pytest.raises(TypeError, match="temprature"):
        scripted([]).call("Hi", temprature=0)
