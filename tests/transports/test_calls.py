"""Validated calls through each wire format, from the public API down."""

import json

import pytest
from pydantic import BaseModel, Field

from support.provider_server import Fail
from support.transport_drivers import MODELS
from trueup import HTTPTransport, LLMCaller, StdlibTransport, call_validated, stream_validated


class Verdict(BaseModel):
    score: int = Field(le=5)


@pytest.mark.parametrize("model", MODELS.values())
def test_a_call_is_retried_repaired_and_replayed_by_another_transport(model, server, tmp_path):
    server.script = [Fail(429, headers={"retry-after": "0"}), '{"score": 9}', '{"score": 4}']
    options = {"aliases": {"default": model}, "base_url": server.url}
    stream = stream_validated(LLMCaller(HTTPTransport(**options), tmp_path), "Rate it.", Verdict)
    list(stream)
    assert stream.value == Verdict(score=4)
    assert server.seen[2].turns[1] == '{"score": 9}'
    replay = LLMCaller(StdlibTransport(**options), tmp_path, mode="replay")
    assert call_validated(replay, "Rate it.", Verdict) == Verdict(score=4)


def test_a_list_is_wrapped_on_the_wire_only(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin)
    server.script = [json.dumps({"value": [{"score": 1}]})]
    caller = LLMCaller(HTTPTransport({"default": "azure/m"}, api_key="dummy"))
    assert call_validated(caller, "Rate them.", list[Verdict]) == [Verdict(score=1)]
    assert server.seen[0].body["response_format"]["json_schema"]["schema"]["required"] == ["value"]
