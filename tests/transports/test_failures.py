"""The facts that tell one provider failure from another."""

import time
from email.utils import formatdate

import pytest

from support.provider_server import Raw
from support.transport_drivers import failure


def quota(name):
    violation = {"violations": [{"quotaId": f"GenerateRequests{name}PerProject"}]}
    return {"code": 429, "message": "Quota exceeded", "details": [violation, {"retryDelay": "36s"}]}


@pytest.fixture
def send(drive, server):
    def send(status, error, headers=None):
        server.script = [Raw({"error": error}, status, headers or {})]
        return drive("stdlib", base_url=server.url).send()

    return send


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (429, {"code": "rate_limit_exceeded"}, "rate_limit", True),
        (429, {"type": "insufficient_quota"}, "quota", False),
        (429, {"code": "project_spend_limit_exceeded"}, "quota", False),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            "quota",
            False,
        ),
        (400, {"message": "Your credit balance is too low"}, "quota", False),
        (429, quota("PerMinute"), "rate_limit", True),
        (429, quota("PerDay"), "quota", False),
        (402, {"code": 402}, "quota", False),
        (529, {"type": "overloaded_error"}, "overloaded", True),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, "auth", False),
        (403, "no", "permission", False),
        (404, None, "not_found", False),
        (408, {}, "timeout", True),
        (400, {"code": "context_length_exceeded"}, "context_length", False),
        (400, {"message": "prompt is too long: 9 > 8"}, "context_length", False),
        (422, {"message": ["odd", {"shape": 1}]}, "bad_request", False),
        (500, {"message": "image input is not supported"}, "bad_request", False),
        (200, {"code": 429, "message": "busy"}, "rate_limit", True),
        (200, {"type": "invalid_request_error"}, "bad_request", False),
    ],
)
def test_only_what_can_succeed_is_retryable(status, error, kind, retryable, send):
    found = failure(send, status, error)
    assert (found.kind, found.retryable, found.status) == (kind, retryable, status)


def test_retry_after_is_read_in_every_form(send):
    assert failure(send, 429, {}, {"retry-after-ms": "250", "retry-after": "9"}).retry_after == 0.25
    assert failure(send, 429, quota("PerMinute")).retry_after == 36
    later = formatdate(time.time() + 1000, usegmt=True)
    assert 900 < failure(send, 429, {}, {"retry-after": later}).retry_after <= 1000
    for nonsense in "soon", "inf", "nan":
        assert failure(send, 429, {}, {"retry-after": nonsense}).retry_after is None
    assert failure(send, 402, {}, {"retry-after": "2"}).kind == "rate_limit"


def test_the_servers_word_on_retrying_holds(send):
    assert not failure(send, 500, {}, {"x-should-retry": "false"}).retryable
    assert failure(send, 400, {}, {"x-should-retry": "true"}).retryable


def test_a_rejected_schema_names_the_way_on(send):
    assert "native=False" in str(failure(send, 400, {"message": "response_format is unavailable"}))
    assert "native=False" not in str(failure(send, 400, {"message": "temperature is too high"}))


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, {"code": "content_filter"}), (403, {"metadata": {"flagged_input": "x"}})],
)
def test_a_filtered_prompt_is_a_refusal_and_no_fault(status, error, send):
    reply = send(status, {**error, "message": "Filtered."})
    assert (reply.finish, reply.text) == ("content_filter", "Filtered.")
