import signal
import subprocess
import sys
import time

import pytest

from support.calls import awaited, recordings, scripted
from support.commands import environment
from support.provider_server import Answer, Fail, ProviderServer, Reset, Stall
from trueup import (
    Budget,
    ConfigError,
    HTTPTransport,
    LLMCaller,
    ProviderError,
    aio,
    call_many,
    call_validated,
)
from trueup.calls import batch_journal
from trueup.transports.batches import base

PROMPTS = ["0", "1", "2", "3"]
OUTPUT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
VALUES = [{"n": number} for number in range(4)]


def echo(seen):
    return f'{{"n": {seen.prompt.split()[0]}}}'


@pytest.fixture(params=["openai/gpt-4o", "anthropic/claude-sonnet-4-5"])
def model(request):
    return request.param


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(base, "SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(batch_journal, "MAX_POLL", 0.05)


@pytest.fixture
def server():
    with ProviderServer(echo) as server:
        yield server


@pytest.fixture
def caller(model, server, tmp_path):
    return LLMCaller(HTTPTransport({"default": model}, base_url=server.url), tmp_path / "c")


def values(caller, prompts=PROMPTS, many=call_many):
    return [r.value if r.ok else r.error.kind for r in many(caller, prompts, OUTPUT, batch=True)]


def sizes(server):
    return [len(batch.items) for batch in server.batches.submitted]


@pytest.mark.parametrize("many", [call_many, awaited(aio.call_many)])
def test_a_batch_repairs_and_retries_its_items_and_writes_ordinary_recordings(caller, server, many):
    first = {"1": Answer('{"n": "one"}'), "2": Stall()}  # rejected, and left to expire
    server.script = lambda seen: first.pop(seen.prompt.split()[0], None) or echo(seen)
    call_validated(caller, "0", OUTPUT)
    assert values(caller, [*PROMPTS, "3"], many) == [*VALUES, VALUES[3]]
    assert sizes(server) == [3, 2]
    assert sorted(len(seen.turns) for seen in server.seen[-2:]) == [1, 3]
    caller.mode = "replay"
    assert [call_validated(caller, prompt, OUTPUT) for prompt in PROMPTS] == VALUES
    assert not list(caller.store.names("batches/"))


def test_a_batch_costs_half(caller):
    [whole] = call_many(caller, ["1"], OUTPUT)
    [half] = call_many(caller, ["2"], OUTPUT, batch=True)
    assert 0 < half.usage.cost_usd == pytest.approx(whole.usage.cost_usd / 2)


def test_a_budget_holds_back_what_does_not_fit(caller, server):
    caller.budget = Budget(tokens=40_000)
    assert values(caller) == VALUES
    assert sizes(server) == [2, 2]


@pytest.mark.parametrize("lost", ["before_submit", "after_submit"])
def test_a_submission_of_unknown_outcome_is_never_doubled(caller, server, lost):
    getattr(server.batches, lost).append(Reset())
    assert (values(caller), sizes(server)) == (VALUES, [4])


def test_a_refused_submission_fails_every_item_and_leaves_nothing_behind(caller, server):
    server.batches.before_submit.append(Fail(401))
    assert values(caller) == ["auth"] * 4
    assert (values(caller), sizes(server)) == (VALUES, [4])


PROGRAM = f"""
import sys, trueup
transport = trueup.HTTPTransport({{"default": sys.argv[1]}}, base_url=sys.argv[2])
trueup.call_many(trueup.LLMCaller(transport, "c"), {PROMPTS}, {OUTPUT}, batch=True)
"""


@pytest.mark.parametrize("moment", ["submitting", "waiting"])
def test_after_a_kill_a_rerun_collects_the_batch(caller, server, model, tmp_path, moment):
    service = server.batches
    service.polls = None
    service.after_submit += [Stall()] * (moment == "submitting")
    command = [sys.executable, "-c", PROGRAM, model, server.url]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(tmp_path)) as process:
        while not (service.submitted and (moment == "submitting" or service.submitted[0].polls)):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    service.polls = 1
    assert values(caller, [*PROMPTS[2:], "4"]) == [*VALUES[2:], {"n": 4}]
    assert (values(caller), sizes(server)) == (VALUES, [4, 1])
    assert len(recordings(tmp_path / "c")) == 5
    assert not list(caller.store.names("batches/"))


def test_a_batch_needs_a_store_and_a_provider_that_has_the_service(tmp_path):
    with pytest.raises(ConfigError, match="cache_dir"):
        values(LLMCaller("openai/gpt-4o"))
    with pytest.raises(ConfigError, match="no batch service"):
        values(scripted([], tmp_path))


@pytest.mark.parametrize("trouble", ["server", "not_found"])
def test_a_batch_that_cannot_be_reached_is_not_sent_to_a_fallback_or_again(
    caller, server, model, monkeypatch, trouble
):
    def fail(*_):
        raise ProviderError("scripted", kind=trouble)

    caller = LLMCaller(caller.transport, store=caller.store, fallbacks=[f"{model}-spare"])
    with monkeypatch.context() as patch:
        patch.setattr(batch_journal, "MAX_OUTAGE", 0.3)
        patch.setattr(
            type(caller.transport.batch_api(caller.transport.resolve(model))), "results", fail
        )
        assert values(caller) == [trouble] * 4
    assert (values(caller), sizes(server)) == (VALUES, [4])
