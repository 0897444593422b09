import asyncio
import json
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, field_validator

from support.calls import (
    BAD,
    GOOD,
    VALUE,
    Verdict,
    answer,
    at_least,
    recordings,
    scripted,
    sent,
    stored_bytes,
)
from support.commands import python
from trueup import (
    Attachment,
    CacheMiss,
    ConfigError,
    CorruptRecord,
    HTTPTransport,
    LLMCaller,
    ProviderError,
    RecordingWarning,
    StoreError,
    Usage,
    aio,
    call_validated,
    try_validated,
)
from trueup.testing import Reply, ScriptedTransport

KEY = "sk-live-4f9a2c7e1b8d3f6a"


def test_a_replay_spends_nothing_and_reports_what_it_saved(tmp_path):
    script = [Reply(text, usage=Usage(10, 2)) for text in (BAD, f"```json\n{GOOD}\n```")]
    live = try_validated(scripted(script, tmp_path), "Score", Verdict)
    caller = scripted([], tmp_path)
    again = asyncio.run(aio.try_validated(caller, "Score", Verdict))
    assert (live.cached, again.cached, again.value, again.key) == (False, True, VALUE, live.key)
    assert pickle.loads(pickle.dumps(again)).attempts == again.attempts == live.attempts
    assert again.attempts[1].fixes
    assert (caller.usage.requests, caller.usage.cost_usd) == (0, 0)
    assert caller.usage.saved == again.usage.saved == live.usage


def test_replay_validates_what_the_model_said_and_not_what_validators_made_of_it(tmp_path):
    class Bill(BaseModel):
        total: Decimal

        @field_validator("total")
        @classmethod
        def in_cents(cls, total):
            return total * 100

    caller = scripted(['{"total": 12345678901234567890.01}'], tmp_path)
    totals = [call_validated(caller, "Sum", Bill).total for _ in range(2)]
    assert totals == [Decimal("1234567890123456789001")] * 2


def test_without_a_store_nothing_is_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caller = scripted(["one", "two"])
    assert [caller.call("Hi"), caller.call("Hi")] == ["one", "two"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mode", "ambient", "returned", "stored"),
    [
        ("auto", None, "old", "old"),
        ("replay", None, "old", "old"),
        ("refresh", None, "new", "new"),
        ("off", None, "new", "old"),
        (None, "refresh", "new", "new"),
        ("auto", "refresh", "old", "old"),
        ("refresh", "replay", "old", "old"),
        ("off", "replay", "old", "old"),
    ],
)
def test_the_modes(tmp_path, monkeypatch, mode, ambient, returned, stored):
    scripted(["old"], tmp_path).call("Hi")
    caller = scripted(["new"], tmp_path, mode=mode)
    with monkeypatch.context() as patch:
        if ambient:
            patch.setenv("TRUEUP_MODE", ambient)
        assert caller.call("Hi") == returned
    assert scripted([], tmp_path).call("Hi") == stored


def test_replay_never_goes_live_even_with_no_store(monkeypatch):
    monkeypatch.setenv("TRUEUP_MODE", "replay")
    with pytest.raises(CacheMiss, match="no cache_dir"):
        scripted(["live"], mode="off").call("Hi")


def test_a_misspelt_mode_is_refused(monkeypatch):
    with pytest.raises(ConfigError, match="replay"):
        scripted([], mode="replya")
    monkeypatch.setenv("TRUEUP_MODE", "replya")
    with pytest.raises(ConfigError, match="TRUEUP_MODE"):
        scripted(["live"]).call("Hi")


def test_replay_needs_no_key_and_imports_no_http_library(tmp_path):
    transport = ScriptedTransport(["7"], aliases={"default": "anthropic/claude-sonnet-5"})
    call_validated(LLMCaller(transport, tmp_path), "Score", int)
    program = """
import sys, trueup
for kind in trueup.HTTPTransport, trueup.StdlibTransport, trueup.LiteLLMTransport:
    caller = trueup.LLMCaller(kind(aliases={"default": "anthropic/claude-sonnet-5"}), ".", mode="replay")
    print(trueup.call_validated(caller, "Score", int), trueup.try_validated(caller, "Other", int).ok)
print(sorted({"httpx", "aiohttp", "http.client", "litellm", "genai_prices"} & set(sys.modules)))
"""  # noqa: E501
    assert python("-c", program, cwd=tmp_path).stdout == "7 False\n" * 3 + "[]\n"


def test_a_miss_shows_what_changed_against_the_nearest_recording(tmp_path):
    long = "Lorem ipsum. " * 500
    recorder = scripted(lambda request: GOOD, tmp_path, seed=1)
    for prompt in ("Something else entirely", f"{long}Score the opening.\nBe brief.", "Or this"):
        call_validated(recorder, prompt, Verdict)
    caller = scripted([], tmp_path, seed=2, mode="replay")
    with pytest.raises(CacheMiss) as caught:
        call_validated(caller, f"{long}Score the ending.\nBe brief.", Verdict)
    lines = str(pickle.loads(pickle.dumps(caught.value))).splitlines()
    assert "What changed: seed, messages" in lines[2]
    assert lines[3:5] == ["- seed: 1", "+ seed: 2"]
    assert (lines[5][0], lines[5][-10:]) == ("-", " opening.'")
    assert (lines[6][0], lines[6][-9:]) == ("+", " ending.'")
    assert max(map(len, lines[3:])) < 160


def test_two_checks_on_one_prompt_do_not_evict_each_other(tmp_path):
    caller = scripted([answer(3), answer(9)], tmp_path)
    call_validated(caller, "Score", Verdict)
    replayer = scripted([], tmp_path, mode="replay")
    with pytest.raises(CacheMiss, match="at least 8"):
        call_validated(replayer, "Score", Verdict, extra_check=at_least(8))
    call_validated(caller, "Score", Verdict, extra_check=at_least(8))

    def scores():
        checks = (None, at_least(8))
        return [call_validated(replayer, "Score", Verdict, extra_check=c).score for c in checks]

    assert scores() == [3, 9]
    refresher = scripted([answer(10), answer(4)], tmp_path, mode="refresh")
    call_validated(refresher, "Score", Verdict, extra_check=at_least(8))
    assert scores() == [3, 10]
    call_validated(refresher, "Score", Verdict)
    assert scores() == [4, 10]


@pytest.mark.parametrize("reply", [BAD, Reply("No.", "refusal"), Reply(GOOD[:5], "length")])
def test_a_failure_replays_as_itself_and_is_tried_afresh_under_auto(tmp_path, reply):
    live = try_validated(scripted(lambda request: reply, tmp_path), "Score", Verdict)
    again = try_validated(scripted([], tmp_path, mode="replay"), "Score", Verdict)
    assert (type(again.error), str(again.error)) == (type(live.error), str(live.error))
    assert (again.error.attempts, again.cached) == (live.attempts, True)
    assert call_validated(scripted([GOOD], tmp_path), "Score", Verdict) == VALUE
    assert not try_validated(scripted(lambda r: reply, tmp_path, mode="refresh"), "Score", Verdict)
    assert call_validated(scripted([], tmp_path, mode="replay"), "Score", Verdict) == VALUE


def test_transport_errors_are_not_recorded(tmp_path):
    caller = scripted([BAD, ProviderError("no", kind="auth")], tmp_path)
    assert try_validated(caller, "Score", Verdict).error.kind == "auth"
    assert not recordings(tmp_path)


@pytest.mark.parametrize("rival", [GOOD, BAD])
def test_the_loser_of_a_race_between_processes_returns_the_winners_value(tmp_path, rival):
    def lose(request):
        program = f"""
from pydantic import create_model
from trueup import LLMCaller, call_validated
from trueup.testing import ScriptedTransport
Verdict = create_model("Verdict", score=(int, ...), reason=(str, ...))
call_validated(LLMCaller(ScriptedTransport([{answer(1)!r}]), "."), "Score", Verdict)"""
        assert python("-c", program, cwd=tmp_path).returncode == 0
        return rival

    result = try_validated(scripted(lose, tmp_path), "Score", Verdict, max_repairs=0)
    assert (result.value.score, result.cached, result.usage.requests) == (1, False, 1)
    assert call_validated(scripted([], tmp_path), "Score", Verdict).score == 1


class Gated(ScriptedTransport):
    """Holds its first request until a number of calls are waiting for it."""

    def __init__(self, script):
        super().__init__(script)
        self.arrived, self.go = threading.Event(), threading.Event()

    def send(self, request):
        self.arrived.set()
        assert self.go.wait(60)
        return super().send(request)


def test_equal_calls_in_flight_share_one_request_across_threads_and_loops(tmp_path):
    transport = Gated([GOOD])
    caller = LLMCaller(transport, tmp_path)

    async def several():
        tasks = [asyncio.create_task(aio.try_validated(caller, "Go", Verdict)) for _ in range(10)]
        await asyncio.sleep(0)
        transport.go.set()
        return await asyncio.gather(*tasks)

    with ThreadPoolExecutor(10) as pool:
        futures = [pool.submit(try_validated, caller, "Go", Verdict) for _ in range(10)]
        transport.arrived.wait(60)
        results = asyncio.run(several()) + [future.result() for future in futures]
    assert [result.value for result in results] == [VALUE] * 20
    assert len({id(result.value) for result in results}) == 20
    assert (caller.usage.requests, caller.usage.saved.requests) == (1, 19)


@pytest.mark.parametrize("failure", [BAD, ProviderError("no", kind="auth")])
def test_equal_calls_in_flight_share_a_failure(tmp_path, failure):
    caller = scripted([failure], tmp_path)

    async def several():
        calls = (aio.try_validated(caller, "Go", Verdict, max_repairs=0) for _ in range(5))
        return await asyncio.gather(*calls)

    assert [result.ok for result in asyncio.run(several())] == [False] * 5


def test_a_waiting_call_takes_over_from_a_cancelled_or_less_strict_one(tmp_path):
    class Slow(ScriptedTransport):
        async def asend(self, request):
            reply = self.send(request)
            await asyncio.sleep(60 if len(self.requests) == 1 else 0)
            return reply

    caller = LLMCaller(Slow([answer(1), answer(2), answer(9)]), tmp_path)

    async def main():
        checks = (None, None, at_least(8))
        calls = (aio.call_validated(caller, "Go", Verdict, extra_check=check) for check in checks)
        leader, *others = map(asyncio.create_task, calls)
        await asyncio.sleep(0)
        leader.cancel()
        return [verdict.score for verdict in await asyncio.gather(*others)]

    assert asyncio.run(main()) == [2, 9]


def test_a_blocking_call_inside_a_loop_does_not_wait_for_that_loop(tmp_path):
    caller = scripted([GOOD, GOOD], tmp_path)

    async def main():
        task = asyncio.create_task(aio.call_validated(caller, "Go", Verdict))
        await asyncio.sleep(0)
        return call_validated(caller, "Go", Verdict), await task

    assert asyncio.run(main()) == (VALUE, VALUE)


def test_known_credentials_are_removed_from_all_that_is_stored(tmp_path, monkeypatch):
    HTTPTransport(api_key=KEY)
    monkeypatch.setenv("MISTRAL_API_KEY", "another-secret-0123456789")
    prompt = [f"{KEY} another-secret-0123456789 dummy", Attachment(f"KEY={KEY}".encode())]
    caller = scripted([answer(KEY), GOOD], tmp_path)
    assert [call_validated(caller, prompt, Verdict) for _ in range(2)] == [VALUE] * 2
    stored = stored_bytes(tmp_path)
    assert (KEY.encode() in stored, b"another-secret" in stored) == (False, False)
    assert b"[redacted] [redacted] dummy" in stored


def test_an_answer_that_holds_a_credential_is_returned_whole_and_not_recorded(tmp_path):
    HTTPTransport(api_key=KEY)
    with pytest.warns(RecordingWarning, match="credential"):
        verdict = call_validated(scripted([answer(reason=KEY)], tmp_path), "Score", Verdict)
    assert (verdict.reason, stored_bytes(tmp_path)) == (KEY, b"")


def test_an_attachment_is_stored_once(tmp_path):
    image = Attachment(b"\x89PNG\r\n\x1a\n" + b"pixels" * 1000)
    caller = scripted(["a", "b"], tmp_path)
    assert [caller.call([prompt, image]) for prompt in ("One", "Two")] == ["a", "b"]
    assert stored_bytes(tmp_path).count(image.data) == 1


def test_an_unwritable_folder_does_not_cost_the_answer(tmp_path, caplog):
    (tmp_path / "file").touch()
    caller = scripted([GOOD, GOOD], tmp_path / "file" / "cache")
    with pytest.warns(RecordingWarning, match="Not a directory"):
        assert call_validated(caller, "Score", Verdict) == VALUE
    with warnings.catch_warnings(action="error"):
        assert call_validated(caller, "Score", Verdict) == VALUE
    assert "was not recorded" in caplog.text


def test_a_full_disk_does_not_cost_the_answer_or_leave_half_a_file(tmp_path):
    program = """
import resource, trueup, trueup.testing
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(trueup.LLMCaller(trueup.testing.ScriptedTransport(["paid for"]), "cache").call("Hi"))"""
    done = python("-B", "-c", program, cwd=tmp_path)
    assert done.stdout == "paid for\n"
    assert "File too large" in done.stderr
    assert stored_bytes(tmp_path) == b"*\n"


@pytest.fixture
def recorded(tmp_path):
    call_validated(scripted([GOOD], tmp_path), "Score", Verdict)
    return recordings(tmp_path)[0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:200], "not valid JSON"),
        (lambda data: data.replace(b": 7", b": 8", 1), "checksum"),
        (lambda data: data.replace(b'"Score"', b'"Scare"'), "checksum"),
        (lambda data: b"<<<<<<< ours\n%b=======\n%b>>>>>>>\n" % (data, data), "merge conflict"),
        (lambda data: b"[]", "not a recording"),
        (lambda data: b"\xff" * 9, "not valid JSON"),
    ],
)
def test_a_damaged_recording_is_named_and_refresh_mends_it(tmp_path, recorded, damage, cause):
    recorded.write_bytes(damage(recorded.read_bytes()))
    with pytest.raises(CorruptRecord, match=cause) as caught:
        call_validated(scripted([], tmp_path), "Score", Verdict)
    assert Path(caught.value.path) == recorded
    assert str(recorded) in str(caught.value)
    call_validated(scripted([answer(2)], tmp_path, mode="refresh"), "Score", Verdict)
    assert call_validated(scripted([], tmp_path), "Score", Verdict).score == 2


def test_a_recording_under_another_key_is_never_served(tmp_path, recorded):
    caller = scripted([answer(1)], tmp_path)
    key = try_validated(caller, "Other", Verdict).key
    (tmp_path / key[:2] / f"{key}.json").write_bytes(recorded.read_bytes())
    assert try_validated(caller, "Other", Verdict).error.kind == "corrupt_record"


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.rstrip(),
        lambda data: json.dumps(json.loads(data), indent="\t").encode(),
    ],
)
def test_line_ends_and_layout_are_not_damage(tmp_path, recorded, resave):
    recorded.write_bytes(resave(recorded.read_bytes()))
    assert call_validated(scripted([], tmp_path), "Score", Verdict) == VALUE


def test_a_newer_format_asks_for_an_upgrade_and_is_never_overwritten(tmp_path, recorded):
    recorded.write_bytes(newer := b'{"format": 2}')
    with pytest.raises(StoreError, match="Upgrade"):
        call_validated(scripted([], tmp_path), "Score", Verdict)
    with pytest.warns(RecordingWarning):
        call_validated(scripted([GOOD], tmp_path, mode="refresh"), "Score", Verdict)
    assert recorded.read_bytes() == newer


def test_a_fallback_answers_under_its_own_key_and_a_lookup_tries_the_chain(tmp_path):
    def script(request):
        down = ProviderError("down", kind="server", retry_after=0)
        return down if request.route.model == "default" else GOOD

    caller = scripted(script, tmp_path, fallbacks=["spare"], retries=1)
    live, again = (try_validated(caller, "Score", Verdict) for _ in range(2))
    assert [request.route.model for request in sent(caller)] == ["default", "default", "spare"]
    assert (live.model, again.model, again.cached) == ("scripted/spare", "scripted/spare", True)
    alone = scripted([], tmp_path, mode="replay")
    assert try_validated(alone, "Score", Verdict, "spare").value == VALUE
    assert try_validated(alone, "Score", Verdict).error.kind == "cache_miss"


def test_a_refusal_does_not_go_to_a_fallback():
    spare = ScriptedTransport([GOOD])
    caller = scripted([Reply("No.", "refusal")], fallbacks=[spare])
    assert (try_validated(caller, "Score", Verdict).error.kind, spare.requests) == ("refused", [])


def test_a_call_in_flight_shares_neither_its_fallback_nor_its_callers_trouble(tmp_path):
    def script(request):
        return answer(1) if request.route.model == "spare" else ProviderError("no", kind="auth")

    async def beside(leader):
        callers = leader, scripted([GOOD], leader.store.path)
        return await asyncio.gather(*(aio.try_validated(c, "Go", Verdict) for c in callers))

    for folder, fallbacks in [("a", ["spare"]), ("b", [])]:
        leader = scripted(script, tmp_path / folder, fallbacks=fallbacks)
        assert asyncio.run(beside(leader))[1].value == VALUE


def test_a_failure_that_todays_checks_would_not_have_had_is_a_miss(tmp_path):
    strict = {"extra_check": at_least(8), "max_repairs": 0}
    try_validated(scripted([GOOD], tmp_path), "Score", Verdict, **strict)
    caller = scripted([], tmp_path, mode="replay")
    assert try_validated(caller, "Score", Verdict, **strict).error.kind == "invalid_output"
    assert "would pass today" in str(try_validated(caller, "Score", Verdict).error)


def test_no_part_of_a_credential_is_stored_where_text_was_cut(tmp_path):
    HTTPTransport(api_key=(key := "sk-long-" + "".join(f"{n}x" for n in range(60))))
    script = [answer(f"the key is {key}"), Reply(answer(reason=key)[:90], "length")]
    assert try_validated(scripted(script, tmp_path), "Score", Verdict).error.kind == "truncated"
    assert b"5x6x7x" not in stored_bytes(tmp_path)


def test_a_store_that_declines_every_write_does_not_cost_the_answer():
    store = SimpleNamespace(get=lambda name: None, swap=lambda *_: False, names=list)
    with pytest.warns(RecordingWarning, match="declined"):
        assert call_validated(scripted([GOOD], store=store), "Score", Verdict) == VALUE
