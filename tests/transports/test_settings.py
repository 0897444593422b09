"""Which model a name means, and which key goes to which address."""

import json
import pickle
import traceback

import httpx
import pytest

from support.provider_formats import FORMATS, Answer
from support.provider_server import ROUTES
from support.transport_drivers import request_for
from trueup import credentials
from trueup.errors import ConfigError, MissingKey
from trueup.messages import Params, Route
from trueup.transports import HTTPTransport, LiteLLMTransport, StdlibTransport, key_variables


@pytest.fixture
def sent():
    """What a model's request looks like. A mock stands in for the network."""
    requests = []

    def handle(request):
        requests.append(request)
        wire = next(wire for end, wire in ROUTES.items() if request.url.path.endswith(end))
        return httpx.Response(200, json=FORMATS[wire].body(Answer("ok")))

    def send(model, transport=None, params=None, **options):
        transport = transport or send.transport(**options)
        transport.send(request_for(transport, model, params=params or Params()))
        return requests[-1]

    client = httpx.Client(transport=httpx.MockTransport(handle))
    send.transport = lambda **options: HTTPTransport(http_client=client, **options)
    return send


@pytest.mark.parametrize(
    ("provider", "url", "header"),
    [
        ("openai", "https://api.openai.com/v1/chat/completions", "authorization"),
        ("openai-responses", "https://api.openai.com/v1/responses", "authorization"),
        ("anthropic", "https://api.anthropic.com/v1/messages", "authorization"),
        (
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
            "x-goog-api-key",
        ),
        ("azure", "https://mine.invalid/openai/v1/chat/completions", "api-key"),
        ("openrouter", "https://openrouter.ai/api/v1/chat/completions", "authorization"),
        ("ollama", "http://127.0.0.1:11434/v1/chat/completions", "authorization"),
        ("vllm", "http://127.0.0.1:8000/v1/chat/completions", "authorization"),
        ("llamacpp", "http://127.0.0.1:8080/v1/chat/completions", "authorization"),
    ],
)
def test_each_provider_gets_its_own_key_at_its_own_address(
    provider, url, header, sent, monkeypatch
):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.invalid/")
    for variable, *_ in key_variables().values():
        monkeypatch.setenv(variable, f"from-{variable}\n")
    request = sent(f"{provider}/m")
    assert request.url == url
    assert request.headers[header].removeprefix("Bearer ") == f"from-{key_variables()[provider][0]}"


@pytest.mark.parametrize(
    ("model", "variable", "value", "url"),
    [
        ("openai/m", "OPENAI_BASE_URL", "http://h.invalid/x/", "h.invalid/x/chat/completions"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://h.invalid/a", "h.invalid/a/v1/messages"),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "http://h.invalid/v1", "h.invalid/v1/messages"),
        ("ollama/m", "OLLAMA_HOST", "h.invalid", "h.invalid:11434/v1/chat/completions"),
        ("ollama/m", "OLLAMA_HOST", "h.invalid:9", "h.invalid:9/v1/chat/completions"),
        (
            "azure/m",
            "AZURE_OPENAI_ENDPOINT",
            "http://h.invalid/openai/deployments/d?api-version=1",
            "h.invalid/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
def test_the_environment_moves_an_address_but_not_the_route(
    model, variable, value, url, sent, monkeypatch
):
    monkeypatch.setenv(variable, value)
    assert sent(model, api_key="k").url == f"http://{url}"
    assert HTTPTransport().resolve(model).endpoint is None


def test_all_transports_give_one_route():
    aliases = {"default": "openrouter/maker/model"}
    kinds = HTTPTransport, StdlibTransport, LiteLLMTransport
    assert {kind(aliases).resolve("default") for kind in kinds} == {
        Route("openrouter", "maker/model")
    }


def test_a_base_url_enters_the_route_without_its_secrets(sent):
    url = "http://me:password123@h.invalid/v1/?api_key=abcdef123456"
    assert HTTPTransport(base_url=url).resolve("openai/m").endpoint == "http://h.invalid/v1"
    assert HTTPTransport(base_url=url, endpoint="lab").resolve("openai/m").endpoint == "lab"
    request = sent("openai/m", base_url=url)
    assert request.url == "http://h.invalid/v1/chat/completions?api_key=abcdef123456"
    assert request.headers["authorization"] == "Basic bWU6cGFzc3dvcmQxMjM="


@pytest.mark.parametrize(
    ("model", "words"),
    [("opnai/m", "openai, openai-responses"), ("default", "fast"), ("gpt-5", "provider/name")],
)
def test_a_wrong_name_lists_what_exists(model, words):
    with pytest.raises(ConfigError, match=words):
        HTTPTransport({"fast": "openai/m"}).resolve(model)


@pytest.mark.parametrize(
    "url", ["localhost:80", "ftp://h", "http://", "http://h:x", "http://a b", 5]
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(ConfigError, match="base_url"):
        HTTPTransport(base_url=url)


def test_a_missing_key_or_address_names_its_variable(sent):
    with pytest.raises(MissingKey, match="ANTHROPIC_API_KEY"):
        sent("anthropic/m")
    with pytest.raises(MissingKey, match="LAB_TOKEN"):
        sent("openai/m", base_url="http://h.invalid", api_key_env="LAB_TOKEN")
    with pytest.raises(ConfigError, match="AZURE_OPENAI_ENDPOINT"):
        sent("azure/m")
    assert "authorization" not in sent("ollama/m").headers


def test_a_key_from_the_environment_goes_to_a_base_url_only_by_name(sent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "mine")
    assert "authorization" not in sent("openai/m", base_url="http://h.invalid").headers
    named = sent("openai/m", base_url="http://h.invalid", api_key_env="OPENAI_API_KEY")
    assert named.headers["authorization"] == "Bearer mine"


@pytest.mark.parametrize(
    "given", [{"api_key": "mine"}, {"headers": {"Authorization": "Bearer mine"}}]
)
def test_a_key_given_in_code_reaches_one_provider_only(given, sent, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    aliased = sent.transport(aliases={"default": "openai/m"}, **given)
    assert sent("anthropic/m", aliased).headers["authorization"] == "Bearer theirs"
    assert sent("openai-responses/m", aliased).headers["authorization"] == "Bearer mine"

    bare = sent.transport(**given)
    assert sent("openai/m", bare).headers["authorization"] == "Bearer mine"
    assert "authorization" not in sent("ollama/m", bare).headers

    with pytest.raises(ConfigError, match="anthropic and openai"):
        sent("a", aliases={"a": "openai/m", "b": "anthropic/m"}, **given)
    with pytest.raises(ConfigError, match="anthropic and openai"):
        sent("openai/m", aliases={"spare": "anthropic/m"}, **given)
    chain = sent.transport(**given)
    chain.resolve("anthropic/m")
    with pytest.raises(ConfigError, match="anthropic and openai"):
        sent("openai/m", chain)


@pytest.mark.parametrize("key", ["sk-abc\ndef", "sk-abc\u200bdef", "sk-abcédef"])
def test_a_damaged_key_is_refused_and_not_shown(key, server):
    for options in {"api_key": key}, {"headers": {"x-token": key}}:
        transport = StdlibTransport(base_url=server.url, **options)
        with pytest.raises(ConfigError) as caught:
            transport.send(request_for(transport, "openai/m"))
        assert "sk-abc" not in "".join(traceback.format_exception(caught.value))
    assert not server.seen


@pytest.mark.parametrize("kind", [HTTPTransport, StdlibTransport])
def test_a_used_transport_pickles_and_shows_no_key(kind, server):
    key, token = "sk-pickled-0123456789", "header-token-0123456789"
    headers = {"Helicone-Auth": f"Bearer {token}"}
    with kind({"a": "openai/m"}, base_url=server.url, api_key=key, headers=headers) as transport:
        assert credentials.scrub(f"{key} {token}") == "[redacted] [redacted]"
        assert key not in repr(transport)
        transport.send(request_for(transport, "a"))
    copy = pickle.loads(pickle.dumps(transport))
    copy.send(request_for(copy, "a"))
    assert server.seen[0].headers == server.seen[1].headers
    assert token in server.seen[1].headers["helicone-auth"]


def test_the_anthropic_version_is_one_that_takes_the_parameters(sent):
    plain = sent("anthropic/m", api_key="k")
    assert plain.headers["anthropic-version"] == "2026-10-21"
    for params in Params(temperature=0), Params(extra_body={"top_k": 3}):
        headers = sent("anthropic/m", api_key="k", params=params).headers
        assert (headers["anthropic-version"], headers["x-api-key"]) == ("2023-06-01", "k")


@pytest.mark.parametrize(
    ("model", "base_url", "expected"),
    [
        ("openai/gpt-4o", None, {"max_completion_tokens": 9, "store": False}),
        ("openai/llama", "http://h.invalid", {"max_tokens": 9}),
        ("openai/gpt-5", "http://h.invalid", {"max_completion_tokens": 9}),
        ("ollama/m", None, {"max_tokens": 9}),
        ("openai-responses/m", None, {"max_output_tokens": 9, "store": False}),
        (
            "openrouter/m",
            None,
            {"max_tokens": 9, "provider": {"require_parameters": True, "data_collection": "deny"}},
        ),
    ],
)
def test_each_server_gets_the_fields_that_it_knows(model, base_url, expected, sent):
    request = sent(model, params=Params(max_tokens=9), api_key="k", base_url=base_url)
    body = json.loads(request.content)
    assert {k: v for k, v in body.items() if k not in ("model", "messages", "input")} == expected
