"""What every engine promises about time, size, connections, TLS and proxies."""

import asyncio
import itertools
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
import trustme

from support.local_model import free_port
from support.provider_formats import Chat
from support.provider_server import Answer, Drip, LoopbackServer, ProviderServer, Raw, Stall
from support.proxy_server import ProxyServer
from support.transport_drivers import ENGINES, OWN_ENGINES, failure, request_for
from trueup.errors import ConfigError
from trueup.transports import HTTPTransport

every_engine = pytest.mark.parametrize("engine", ENGINES)
own_engines = pytest.mark.parametrize("engine", OWN_ENGINES)


@every_engine
def test_the_timeout_bounds_a_whole_request_and_a_streams_silence(engine, drive, server):
    driver = drive(engine, base_url=server.url)
    for step in Stall(), Stall("Half of this never comes."):
        server.script = [step]
        for streamed in False, True:
            error = failure(driver.ask, streamed, timeout=0.1)
            assert (error.kind, error.retryable) == ("timeout", True)
    server.script = [Drip()]
    assert failure(driver.send, timeout=0.15).kind == "timeout"


@own_engines
def test_the_timeout_bounds_a_head_that_drips(engine, drive, server):
    server.script = [Drip(in_head=True)]
    assert failure(drive(engine, base_url=server.url).send, timeout=0.15).kind == "timeout"


@own_engines
def test_a_stream_may_outlast_the_timeout_and_comes_in_pieces(engine, drive, server):
    server.script = [Answer("word" * 35, pace=0.02)]
    *pieces, reply = drive(engine, base_url=server.url).stream(timeout=0.6)
    assert reply.text == "word" * 35
    assert len(pieces) > 5


@pytest.mark.parametrize("engine", ["aiohttp", "stdlib", "stdlib-async"])
def test_the_events_of_one_read_come_as_one_piece(engine, drive, server):
    server.script = ["word" * 2000]
    *pieces, _ = drive(engine, base_url=server.url).stream()
    assert "".join(pieces) == "word" * 2000
    assert len(pieces) < 100


@every_engine
def test_an_endless_response_is_refused(engine, drive, server, monkeypatch):
    monkeypatch.setattr("trueup.transports.service.MAX_RESPONSE_BYTES", 1 << 20)
    monkeypatch.setattr("trueup.transports.service.MAX_STREAM_BYTES", 1 << 20)
    server.script = [Raw(b"data: " + b"x" * (2 << 20))]
    for streamed in False, True:
        error = failure(drive(engine, base_url=server.url).ask, streamed)
        assert (error.kind, error.retryable) == ("bad_response", False)
        assert "more than 1 MB" in str(error)


@every_engine
def test_an_unreachable_server_is_named(engine, drive):
    port = free_port()
    error = failure(drive(engine, base_url=f"http://127.0.0.1:{port}/v1").send)
    assert (error.kind, error.retryable) == ("connection", True)
    assert f"127.0.0.1:{port}" in str(error)


@every_engine
def test_a_large_request_and_reply_arrive_whole(engine, drive, server):
    server.script = lambda seen: seen.prompt
    text = "é0123456" * 300_000
    assert drive(engine, base_url=server.url).send(text).text == text


@every_engine
def test_an_address_may_hold_spaces_and_accents(engine, drive, server):
    drive(engine, base_url=f"{server.origin}/my café%2F/v1?team=a b").send()
    assert server.seen[0].path == "/my%20caf%C3%A9%2F/v1/chat/completions?team=a%20b"


def sending(response, hang_up=True):
    """A server that answers with just these bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(response)
            if not hang_up:
                self.server.stopping.wait()

    return LoopbackServer(Handler)


BODY = json.dumps(Chat.body(Answer("ok"))).encode()
SIZE = b"Content-Length: %d" % len(BODY)
sync_engines = pytest.mark.parametrize("engine", ["httpx", "stdlib"])


@sync_engines
@pytest.mark.parametrize(
    "head",
    [
        SIZE + b"\r\n" + SIZE,
        SIZE + b", %d" % len(BODY),
        SIZE.replace(b" ", b"\r\n\t"),
        b"X: a\r\n Content-Length: 1\r\n" + SIZE,
        b"X: caf\xc3\xa9\r\n" * 300 + SIZE,
    ],
    ids=["repeated", "listed", "folded", "in a fold", "many"],
)
def test_odd_headers_are_read_as_httpx_reads_them(engine, head, drive):
    with sending(b"HTTP/1.1 200\r\n%b\r\n\r\n%b" % (head, BODY), hang_up=False) as server:
        assert drive(engine, base_url=f"http://127.0.0.1:{server.port}").send().text == "ok"


@own_engines
@pytest.mark.parametrize(
    "head",
    [SIZE + b"\r\nContent-Length: 2", b"Content-Length: -1", b"Transfer-Encoding: odd, chunked"],
)
def test_a_body_whose_end_is_unclear_is_refused_at_once(engine, head, drive):
    with sending(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (head, BODY), hang_up=False) as server:
        driver = drive(engine, base_url=f"http://127.0.0.1:{server.port}")
        assert failure(driver.send).kind == "connection"


@own_engines
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Ty",
        b"Server: x\r\n",
        b"Content-Length: 9\r\n\r\n{}",
        b"Transfer-Encoding: Chunked\r\nContent-Length: 2\r\n\r\n2\r\n{}\r\n",
        b"X: " + b"x" * 300_000 + b"\r\n\r\n{}",
        b"X: x\r\n" * 50_000 + b"\r\n{}",
    ],
    ids=["in a header", "in the head", "in the body", "in the chunks", "long line", "many lines"],
)
def test_a_response_that_is_cut_or_has_an_endless_head_is_a_broken_connection(engine, rest, drive):
    with sending(b"HTTP/1.1 200 OK\r\n" + rest) as server:
        driver = drive(engine, base_url=f"http://127.0.0.1:{server.port}")
        assert failure(driver.send).kind == "connection"


@own_engines
@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.0 200 OK\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nCONNECTION:Close\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\n",
        b"SSH-2.0-not HTTP at all\r\n\r\n",
    ],
)
def test_a_body_may_end_with_its_connection(engine, head, drive):
    with sending(head + BODY) as server:
        driver = drive(engine, base_url=f"http://127.0.0.1:{server.port}")
        if head.startswith(b"HTTP"):
            assert [driver.send().text, driver.send().text] == ["ok", "ok"]
        else:
            assert failure(driver.send).kind == "connection"


@every_engine
def test_calls_and_streams_share_one_connection(engine, drive, server):
    driver = drive(engine, base_url=server.url)
    assert [driver.ask(streamed).text for streamed in (0, 1, 0, 1)] == ["ok"] * 4
    assert len({seen.peer for seen in server.seen}) == 1


@own_engines
def test_llamacpps_connection_is_not_reused_after_a_stream(engine, drive, server):
    server.script = [Answer("ok", pace=0.02)]
    server.headers = {"server": "llama.cpp"}
    driver = drive(engine, base_url=server.url)
    assert [driver.ask(streamed).text for streamed in (0, 1, 0)] == ["ok"] * 3
    assert server.seen[0].peer == server.seen[1].peer != server.seen[2].peer


@pytest.mark.parametrize("engine", ["httpx", "stdlib", "stdlib-async"])
def test_a_connection_that_the_server_closed_is_not_used(engine, drive, server):
    driver = drive(engine, base_url=server.url)
    driver.send()
    server.drop_connections()
    assert driver.send().text == "ok"
    driver.transport.close()
    assert driver.send().text == "ok"
    assert len({seen.peer for seen in server.seen}) == 3


@pytest.mark.parametrize("engine", [*OWN_ENGINES, "client-async"])
def test_hundreds_of_calls_are_in_flight_at_once(engine, drive, server):
    count = 90 if "client" in engine else 200  # a client has its own limit of 100
    together = threading.Barrier(count, timeout=30)
    server.script = lambda seen: (together.wait(), seen.prompt)[1]
    driver, prompts = drive(engine, base_url=server.url), [f"p{n}" for n in range(count)]

    async def fan_out():
        return await asyncio.gather(*(driver.transport.asend(driver.request(p)) for p in prompts))

    if driver.blocking:
        with ThreadPoolExecutor(count) as threads:
            replies = list(threads.map(driver.send, prompts))
    else:
        replies = driver.runner.run(fan_out())
    assert [reply.text for reply in replies] == prompts


@pytest.mark.parametrize("engine", ["aiohttp", "stdlib-async", "async-client"])
def test_cancelling_a_call_hangs_up(engine, drive, server):
    arrived = threading.Event()
    server.script = lambda seen: (arrived.set(), Stall())[1]
    driver = drive(engine, base_url=server.url)

    async def cancel():
        task = asyncio.create_task(driver.transport.asend(driver.request(timeout=60)))
        await asyncio.to_thread(arrived.wait)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert driver.runner.run(cancel())
    assert server.hangups.acquire(timeout=10)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def tls_server(tls):
    with ProviderServer(tls=tls) as server:
        yield server


@pytest.fixture(scope="module")
def authority_file(authority):
    with authority.cert_pem.tempfile() as path:
        yield path


@own_engines
def test_a_private_ca_works_once_it_is_trusted(
    engine, drive, tls_server, authority_file, monkeypatch
):
    error = failure(drive(engine, base_url=tls_server.url).send)
    assert (error.kind, error.retryable) == ("connection", False)
    assert "SSL_CERT_FILE" in str(error)

    monkeypatch.setenv("SSL_CERT_FILE", authority_file)
    driver = drive(engine, base_url=tls_server.url)
    assert [driver.ask(streamed).text for streamed in (0, 1, 0)] == ["ok"] * 3
    assert len({seen.peer for seen in tls_server.seen}) == 1

    wrong_name = tls_server.url.replace("127.0.0.1", "localhost")
    assert not failure(drive(engine, base_url=wrong_name).send).retryable


@pytest.mark.parametrize("engine", ["aiohttp", "stdlib", "stdlib-async"])
@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.parametrize("surplus", ["a line break", "the response again"])
def test_bytes_past_a_body_are_not_taken_for_the_next_answer(
    engine, is_secure, surplus, drive, tls, authority_file, monkeypatch
):
    numbers = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            body = json.dumps(Chat.body(Answer(str(next(numbers))))).encode()
            head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
            self.wfile.write(head)
            self.wfile.write(body + (b"\r\n" if surplus == "a line break" else head + body))

    monkeypatch.setenv("SSL_CERT_FILE", authority_file)
    with LoopbackServer(Handler, tls=tls if is_secure else None) as server:
        driver = drive(engine, base_url=server.origin)
        assert [driver.send().text for _ in range(3)] == ["0", "1", "2"]


@own_engines
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_environments_proxy_is_used_unless_exempt(
    engine, scheme, drive, server, tls_server, authority_file, monkeypatch
):
    target = tls_server if scheme == "https" else server
    monkeypatch.setenv("SSL_CERT_FILE", authority_file)
    with ProxyServer(target.port) as proxy:
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        driver = drive(engine, base_url=target.url, api_key="secret")
        assert (driver.send().text, driver.stream()[-1].text) == ("ok", "ok")
        (head,) = proxy.heads
        start = f"CONNECT 127.0.0.1:{target.port}" if scheme == "https" else f"POST {target.url}"
        assert head.startswith(start)
        assert "Basic bWU6cEBzcw==" in head
        if scheme == "https":
            assert head.startswith(f"{start} HTTP/1.1")
            assert f"host: 127.0.0.1:{target.port}" in head.lower()
            assert "secret" not in head
            assert "proxy-authorization" not in target.seen[0].headers

        monkeypatch.setenv("NO_PROXY", "example.invalid,127.0.0.1")
        assert drive(engine, base_url=target.url).send().text == "ok"
        assert len(proxy.heads) == 1


@own_engines
@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:{}", "https://127.0.0.1:{}"])
def test_another_kind_of_proxy_is_refused_not_bypassed(engine, proxy, drive, server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.format(server.port))
    with pytest.raises(ConfigError, match="ALL_PROXY"):
        drive(engine, base_url=server.url).send()
    assert not server.seen


@own_engines
def test_a_proxy_that_refuses_or_drips_is_not_bypassed(engine, drive, tls_server, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            if self.headers["proxy-authorization"] is None:
                self.wfile.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
                return
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.stopping.wait(0.02):
                self.wfile.write(b"a")

    with LoopbackServer(Handler) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.port}")
        assert "407" in str(failure(drive(engine, base_url=tls_server.url).send))
        monkeypatch.setenv("HTTPS_PROXY", f"me:word@127.0.0.1:{proxy.port}")
        assert failure(drive(engine, base_url=tls_server.url).send, timeout=0.2).kind == "timeout"
    assert not tls_server.seen


def test_a_given_client_carries_sync_and_async_calls():
    marks = []

    def handle(request):
        marks.append(request.headers["x-mark"])
        return httpx.Response(200, json=Chat.body(Answer("mocked")))

    options = {"transport": httpx.MockTransport(handle), "headers": {"x-mark": "mine"}}
    transport = HTTPTransport(api_key="dummy", http_client=httpx.Client(**options))
    request = request_for(transport, "openai/m")
    assert transport.send(request).text == asyncio.run(transport.asend(request)).text == "mocked"

    transport = HTTPTransport(api_key="dummy", http_client=httpx.AsyncClient(**options))
    assert asyncio.run(transport.asend(request)).text == "mocked"
    with pytest.raises(ConfigError, match=r"trueup\.aio"):
        transport.send(request)
    assert marks == ["mine"] * 3
