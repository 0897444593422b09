import json
import os
import ssl
from pathlib import Path

import httpx
import pytest
import trustme

from support.event_projects import Project, line
from support.waiting import eventually
from trueup import ConfigError, EventLog
from trueup.events import LogError
from trueup.events.errors import LogReplaced
from trueup.events.writing import open_log


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("d"))
    with project.daemon("--http", ":0", "--socket", "d.sock") as (_, addresses, token_file):
        project.unix, project.url, project.token_file = *addresses, token_file
        project.token = Path(token_file).read_text().strip()
        yield project


def client(served, door):
    transport = httpx.HTTPTransport(uds=served.unix[5:] if door == "unix" else None)
    return httpx.Client(transport=transport, base_url=served.url)


@pytest.mark.parametrize("door", ["unix", "http"])
def test_nobody_gets_in_without_the_token(served, door):
    before, good = served.path.read_bytes(), {"Authorization": f"Bearer {served.token}"}
    wrong = [served.token, "Bearer", f"Bearer {served.token[:-1]}", f"Basic {served.token}"]
    routes = ["POST /events", "GET /events", "GET /log/end", "POST /log", "POST /locks/a", "GET /x"]
    with client(served, door) as http:
        for method, path in map(str.split, [*routes, "POST /archive", "GET /log"]):
            for headers in [{}, *({"Authorization": value} for value in wrong)]:
                response = http.request(method, path, headers=headers, json={"type": "a.b"})
                assert response.status_code == 401
        browser = {**good, "Origin": "http://127.0.0.1"}
        assert http.post("/events", headers=browser, json={"type": "a.b"}).status_code == 403
    assert served.path.read_bytes() == before
    assert served.url.startswith("http://127.0.0.1:")
    assert {os.stat(f).st_mode & 0o777 for f in (served.unix[5:], served.token_file)} == {0o600}


def test_any_program_can_dispatch_and_read_over_http(served):
    with client(served, "http") as http:
        http.headers["Authorization"] = f"Bearer {served.token}"
        body = {"type": "hook.called", "id": "h1", "payload": {"token": served.token}}
        answers = [http.post("/events", json=body).json()["new"] for _ in range(2)]
        (event,) = map(json.loads, http.get("/events?type=hook.*").text.splitlines())
        assert (answers, event["payload"]) == ([True, False], {"token": "[redacted]"})
        huge = json.dumps({"type": "a", "payload": "x" * (5 << 20)})
        for bad in ["", "{", "[]", '{"type": "_halted"}', '{"type": "a", "id": 5}', huge]:
            assert http.post("/events", content=bad).json()["error"]["kind"] == "bad_event"
        for query in ("type=", "thread=", "typo=hook.*"):
            assert http.get(f"/events?{query}").status_code == 400
        assert http.post("/log", content=b'{"guard": null}\nrubbish\n').status_code == 400
        assert http.post("/events", content=iter([b" " * (1 << 20)] * 17)).status_code == 413


@pytest.mark.parametrize("kind", ["file", "unix", "http"])
def test_every_log_keeps_the_same_contract(served, kind, monkeypatch):
    monkeypatch.setenv("TRUEUP_TOKEN_FILE", served.token_file)
    log = open_log({"file": served.path, "unix": served.unix, "http": served.url}[kind])
    generation, start = log.end()
    assert log.append(line(f"{kind} 1", "contract"))
    assert not log.append(line(f"{kind} 1", "contract"), (generation, start, [f"{kind} 1"]))
    assert log.append(line(f"{kind} 2", "contract"), (generation, start, [f"{kind} 2"]))
    lines = log.read(generation, start, log.end()[1] - start).splitlines()
    assert [json.loads(text)["id"] for text in lines] == [f"{kind} 1", f"{kind} 2"]
    with pytest.raises(LogReplaced):
        log.read(generation + 1, 0, 1)
    hold = log.hold(kind)
    assert (log.hold(kind), open_log(served.path).hold(kind)) == (None, None)
    hold.release()
    eventually(lambda: open_log(served.path).hold(kind)).release()


@pytest.mark.parametrize("door", ["unix", "url"])
def test_the_commands_use_a_daemon_in_place_of_the_file(served, project, door):
    project.env["TRUEUP_LOG"] = getattr(served, door)
    if door == "url":
        project.env["TRUEUP_TOKEN_FILE"] = served.token_file
    project.step(
        "[ -e fixed ] && trueup dispatch -t part.sent", name=door, source={"types": [door]}
    )
    id = project.run("watch", "echo news", "--type", door, "--once").stdout.strip()
    project.consume(f"{door}.yaml", status=1)
    project.write("fixed", "")
    project.run("redrive", id)
    project.consume(f"{door}.yaml")
    types = [
        json.loads(e)["type"] for e in project.run("events", "--thread", id).stdout.splitlines()
    ]
    assert types == [door, "job.failed", "_redriven", "part.sent", "job.done"]
    project.run("archive", "--older-than", "0")
    assert served.events(door) == []
    assert not project.path.exists()


def test_a_consumer_outlives_a_restart_of_the_daemon(project):
    project.step("cat")
    consume = "consume", "-c", "step.yaml", "--log", "unix:d.sock"
    with project.daemon("--socket", "d.sock") as (first, _, _), project.background(*consume):
        project.log.dispatch("job.sent")
        eventually(lambda: project.events("job.done"))
        first.kill()
        with project.daemon("--socket", "d.sock"):
            project.log.dispatch("job.sent")
            eventually(lambda: len(project.events("job.done")) == 2)
            assert "already running" in project.consume(status=9).stderr


def test_the_token_never_travels_in_the_clear(project, monkeypatch):
    refusal = project.run("daemon", "--http", "example.invalid:4444", status=2)
    assert "--tls-cert" in refusal.stderr
    with pytest.raises(ConfigError, match="unencrypted"):
        EventLog("http://example.invalid:4444")
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("tls.pem")
    authority.cert_pem.write_to_path("ca.pem")
    options = "--http", ":0", "--tls-cert", "tls.pem", "--socket", "d.sock"
    with project.daemon(*options) as (_, (_, url), token_file):
        monkeypatch.setenv("TRUEUP_TOKEN_FILE", token_file)
        with pytest.raises(LogError) as untrusted:
            EventLog(url).dispatch("a.b")
        assert isinstance(untrusted.value.__cause__, ssl.SSLCertVerificationError)
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        assert [EventLog(url).dispatch("a.b")] == project.events()


def test_the_default_socket_works_in_a_deep_folder(tmp_path):
    (folder := tmp_path / ("deep" * 30)).mkdir()
    with (project := Project(folder)).daemon() as (_, (address,), _):
        project.run("dispatch", "--type", "a.b", "--log", address)
    assert len(project.events("a.b")) == 1
