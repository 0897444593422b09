"""No request of the default transport goes around a mock or a tracer of httpx."""

import functools
from unittest import mock

import httpx
import pytest
import respx

from support.provider_formats import Chat
from support.provider_server import Answer
from support.transport_drivers import failure, request_for
from trueup.errors import ConfigError
from trueup.transports import HTTPTransport

MOCKED = Chat.body(Answer("mocked"))


@pytest.fixture(params=["stdlib", "aiohttp"], ids=["sync", "async"])
def driver(request, drive, server):
    return drive(request.param, transport=HTTPTransport(base_url=server.url))


def answer(*_, **__):
    return httpx.Response(200, json=MOCKED)


@pytest.mark.parametrize("using", ["httpcore", "httpx"])
def test_a_mock_of_httpx_gets_the_default_transports_requests_while_it_is_on(using, driver, server):
    assert driver.send().text == "ok"
    with respx.mock(using=using) as router:
        route = router.post(url__startswith=server.url).respond(json=MOCKED)
        assert driver.send().text == driver.stream()[-1].text == "mocked"
        route.side_effect = httpx.ConnectError
        assert failure(driver.send).kind == "connection"
    assert driver.send().text == "ok"
    assert len(server.seen) == 2


def test_each_way_to_patch_httpx_holds_until_the_next(driver, server):
    fake = httpx.MockTransport(answer)
    client, transport, method = (
        ("Client", "HTTPTransport", "handle_request")
        if driver.blocking
        else ("AsyncClient", "AsyncHTTPTransport", "handle_async_request")
    )
    for target, effect in (
        (f"{client}.send", answer),
        (f"{transport}.{method}", answer),
        (client, [getattr(httpx, client)(transport=fake)]),
        (transport, [fake]),
    ):
        with mock.patch(f"httpx.{target}", side_effect=effect):
            assert driver.send().text == "mocked"
    assert not server.seen


def test_a_mock_that_gives_no_response_is_named(driver, server):
    target = "httpx.Client.send" if driver.blocking else "httpx.AsyncClient.send"
    with mock.patch(target), pytest.raises(ConfigError, match="mock of httpx"):
        driver.send()
    assert not server.seen


def test_a_mock_of_http_client_is_refused(drive, server):
    with mock.patch("http.client.HTTPConnection.connect"):
        driver = drive("stdlib", base_url=server.url)
        with pytest.raises(ConfigError, match=r"replaced http\.client"):
            driver.send()


def test_a_tracer_of_httpx_sees_the_default_transports_requests(server, monkeypatch):
    seen, original = [], httpx.HTTPTransport.handle_request

    @functools.wraps(original)
    def traced(self, request):
        seen.append(request.url.path)
        return original(self, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", traced)
    with HTTPTransport(base_url=server.url) as transport:
        assert transport.send(request_for(transport, "openai/m")).text == "ok"
    assert seen == ["/v1/chat/completions"]
