"""The batch services: every item gets an outcome, and a lost batch is found again."""

import time

import pytest

from support.provider_server import Answer, Fail, Reset
from support.sdk_types import check_body
from support.transport_drivers import MODELS, failure, request_for
from trueup.errors import ConfigError, ProviderError
from trueup.transports import HTTPTransport, StdlibTransport
from trueup.usage import Usage


@pytest.fixture(params=["chat", "responses", "anthropic"])
def wire(request):
    return request.param


@pytest.fixture(params=[HTTPTransport, StdlibTransport])
def transport(request, server):
    return request.param({"m": MODELS[request.getfixturevalue("wire")]}, base_url=server.url)


@pytest.fixture
def api(transport, wire):
    return transport.batch_api(transport.resolve("m"))


@pytest.fixture
def items(transport):
    return lambda *ids: [(name, request_for(transport, "m", name)) for name in ids]


def test_each_item_gets_its_own_outcome(api, items, server, wire):
    steps = {
        "good": "fine",
        "long": Answer("cu", "length"),
        "bad": Fail(400, "invalid_request_error"),
        "busy": Fail(500, "api_error"),
        "expired": Reset(),
    }
    server.script = lambda seen: steps[seen.prompt]
    batch = api.submit("token", items(*steps))
    assert api.results(batch) is None
    got = dict(api.results(batch))
    assert (got["good"].text, got["good"].usage) == ("fine", Usage(20, 10))
    assert got["long"].finish == "length"
    assert [got[name].retryable for name in ("bad", "busy", "expired")] == [False, True, True]
    for seen in server.seen:
        check_body(wire, seen.body)


@pytest.mark.parametrize("status", ["expired", "cancelled"])
def test_items_that_never_ran_can_be_tried_again(status, api, items, server):
    batch = api.submit("token", items("a", "b"))
    server.batches.end(server.batches.submitted[0], status)
    assert {name: error.retryable for name, error in api.results(batch)} == {"a": True, "b": True}


@pytest.mark.parametrize("clock_ahead", [0, -200_000, 200_000])
def test_a_batch_whose_id_was_lost_is_found_among_others(clock_ahead, api, items, server):
    since, service = time.time(), server.batches
    service.clock_ahead, service.polls = clock_ahead, 0
    api.submit("earlier", items("e1", "e2"))
    service.after_submit.append(Reset())
    with pytest.raises(ProviderError):
        api.submit("lost", items("a", "b"))
    for number in range(4):
        api.submit(f"later{number}", items(f"x{number}", f"y{number}"))
    assert api.find("lost", ["a", "b"], since) == service.submitted[1].id


def test_no_batch_is_reported_only_once_none_can_still_appear(api, items, monkeypatch):
    since = time.time()
    api.submit("other", items("x"))
    error = failure(api.find, f"never{since}", ["a", "b"], since)
    assert error.retryable
    assert error.retry_after > 0
    assert api.find("long-ago", ["a", "b"], since - 7200) is None
    monkeypatch.setattr("trueup.transports.batches.base.SETTLE_SECONDS", 0)
    assert api.find(f"never{since}", ["a", "b"], since) is None


@pytest.mark.parametrize("wire", ["anthropic"])
def test_a_running_batch_of_the_same_size_leaves_the_question_open(api, items, server, wire):
    server.batches.polls, since = None, time.time() - 7200
    api.submit("other", items("x", "y"))
    assert failure(api.find, "mine", ["a", "b"], since).retryable
    server.batches.end(server.batches.submitted[0])
    assert api.find("mine", ["a", "b"], since) is None


@pytest.mark.parametrize("wire", ["chat"])
@pytest.mark.parametrize(("code", "retryable"), [("bad", False), ("token_limit_exceeded", True)])
def test_a_batch_that_fails_as_a_whole_fails_each_item(code, retryable, api, items, server, wire):
    batch = api.submit("token", items("a"))
    server.batches.end(server.batches.submitted[0], "failed", [{"code": code, "message": "why"}])
    ((name, error),) = api.results(batch)
    assert (name, error.retryable, "why" in str(error)) == ("a", retryable, True)


def test_requests_are_split_by_count_and_by_size(api, items):
    api.max_requests = 2
    assert api.split(items(*"abcde")) == [["a", "b"], ["c", "d"], ["e"]]
    api.max_bytes = 200
    assert api.split(items(*"abc")) == [["a"], ["b"], ["c"]]
    with pytest.raises(ConfigError, match="too large"):
        api.split(items("x" * 200))


def test_a_provider_without_batches_says_so():
    transport = HTTPTransport()
    with pytest.raises(ConfigError, match="openai, openai-responses, anthropic"):
        transport.batch_api(transport.resolve("ollama/m"))
