"""Input far past a limit is refused by a process that has too little memory to hold it."""

import gzip
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.commands import environment, python
from trueup import EventLog, LLMCaller
from trueup.testing import ScriptedTransport

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

CAP = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({800 << 20},) * 2)\n"
FEW_ARENAS = {"MALLOC_ARENA_MAX": "1"}  # each thread's own would reserve 64 MiB
COMMAND = CAP + "import sys; from trueup.cli import main; sys.exit(main())"
PROGRAM = """
import asyncio, json, httpx, trueup
from pathlib import Path
from trueup import *
from trueup.evals import load_examples
from trueup.testing import ScriptedInvoker, ScriptedTransport
caller = LLMCaller(ScriptedTransport(lambda request: "1"))
def nested(depth, wrap):
    value = {{}}
    for _ in range(depth):
        value = wrap(value)
    return value
def deep(): return nested(100_000, lambda v: [v])
def wide(): return ["x" * 10_000_000]
def each(item): return 1
def task(): return AgentTask("Hi", collect=["*.md"])
try:
    {}
except TrueupError as error:
    print(type(error).__name__, error)
"""
DAG = "dag = Dag(root='.'); "
CALL = "call -m openai/m --base-url http://unused.invalid --mode replay"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").touch()


def refusal(statement):
    done = python("-c", CAP + PROGRAM.format(statement), cwd=Path.cwd(), env=FEW_ARENAS)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def start(line, *more, stdin=os.devnull):
    with open(stdin, "rb") as source:
        return subprocess.Popen(
            [sys.executable, "-c", COMMAND, *line.split(), *more],
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment(Path.cwd(), **FEW_ARENAS) | {"PATH": os.defpath},
            text=True,
        )


def failure(line, *more, **options):
    with start(line, *more, **options) as process:
        said = process.communicate()[0]
    assert process.returncode > 0, said[-2000:]
    assert "Traceback" not in said, said[-2000:]
    return said


def huge(name):
    """8 GiB that take no room on the disk."""
    with open(name, "ab") as file:
        file.truncate(8 << 30)


def endless(name):
    Path(name).unlink(missing_ok=True)
    os.symlink("/dev/zero", name)


@pytest.mark.parametrize("make", [huge, endless])
@pytest.mark.parametrize(
    ("name", "line", "limit"),
    [
        ("a.json", f"{CALL} Hello -s a.json", "16 MiB"),
        ("a.pdf", f"{CALL} Hello -a a.pdf", "100 MiB"),
        ("a.json", "agent Hello --bin ./absent --mcp a.json", "100 MiB"),
        ("a.yaml", "consume --once --config a.yaml", "1 MiB"),
    ],
)
def test_a_file_given_to_a_command_is_not_read_past_its_limit(make, name, line, limit):
    make(name)
    assert limit in failure(line)


@pytest.mark.parametrize("make", [huge, endless])
def test_a_table_of_examples_is_not_read_past_its_limit(make):
    make("a.csv")
    assert "larger than 256 MiB" in refusal("load_examples('a.csv')")


def test_a_prompt_file_is_not_read_past_its_limit():
    huge("a.md")
    statement = "from trueup.prompts.folder import PromptFolder; PromptFolder(Path()).read('a.md')"
    assert "larger than 16 MiB" in refusal(statement)


def test_a_project_s_instructions_are_not_read_past_their_limit():
    huge("AGENTS.md")
    statement = "agent('Hi', project=True, invoker=ScriptedInvoker(['1']))"
    assert "larger than 1 MiB" in refusal(statement)


def test_a_capsule_is_not_read_past_its_limit():
    Path("agent.toml").touch()
    huge("system.md")
    assert "16 MiB" in refusal("AgentSpec.load('.')")


def test_a_file_that_an_agent_leaves_is_not_read_past_its_limit():
    leave = "lambda request: str(open(request.cwd / 'a.md', 'ab').truncate(8 << 30))"
    statement = f"{DAG}dag.agent(invoker=ScriptedInvoker({leave}))(task); print(dag.run())"
    assert "max_file_bytes" in refusal(statement)


@pytest.mark.parametrize(
    ("line", "limit"),
    [(CALL, "100 MiB"), ("dispatch -t a.b", "4 MiB"), ("dispatch -t a.b --lines", "256 MiB")],
)
def test_endless_standard_input_is_refused(line, limit):
    assert limit in failure(line, stdin="/dev/zero")


@pytest.mark.parametrize(("make", "cause"), [(huge, "larger than 1 GiB"), (endless, "is damaged")])
def test_a_recording_is_not_read_past_its_limit(make, cause):
    LLMCaller(ScriptedTransport(["1"]), "recordings").call("Hello")
    (file,) = Path("recordings").glob("*/*.json")
    make(file)
    assert cause in refusal("LLMCaller(caller.transport, 'recordings').call('Hello')")
    assert cause in failure("cache verify -d recordings")


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("parse_reply('[1,' * 50_000_000, list)", "2,000,000"),
        ("parse_reply('[' * 1_900_000, list)", "100 levels"),
        ("parse_reply('{a ' * 600_000, dict)", "InvalidReply"),
        ("EventLog('log').dispatch('a.b', ['x' * 1000] * 100_000)", "4 MiB"),
        ("EventLog('log').dispatch('a.b', nested(100_000, lambda v: [v]))", "100 levels"),
        (DAG + "dag.node(deep); dag.run()", "64 levels"),
        (DAG + "dag.node(wide); dag.map(over='wide', key=str)(each); dag.run()", "500"),
        ("inject(nested(100_000, lambda v: [v]))", "PromptError"),
        *(
            (f"call_validated(caller, 'Hi', nested({depth}, lambda v: {wrap}))", "UnsupportedType")
            for depth in (300, 100_000)
            for wrap in ("{'items': v}", "{'properties': {'a': v}}", "{'anyOf': [v, False]}")
        ),
    ],
)
def test_a_value_past_a_limit_is_refused(statement, said):
    assert said in refusal(statement)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_a_schema_that_doubles_at_each_reference_is_refused(keyword):
    levels = {str(n + 1): {keyword: [{"$ref": f"#/$defs/{n}"}] * 2} for n in range(40)}
    schema = {"$ref": "#/$defs/40", "$defs": levels | {"0": {"type": "null"}}}
    assert "more than 500,000" in refusal(f"call_validated(caller, 'Hi', {schema})")


def test_each_missing_key_of_a_wide_object_does_not_cost_a_copy_of_the_object():
    schema = "{'items': {'required': [f'k{n}' for n in range(4000)]}}"
    said = refusal(f"parse_reply(json.dumps([dict.fromkeys(range(4000), 1)]), {schema})")
    assert '[0]: "k0" is a required property' in said


def test_a_line_of_the_log_past_the_limit_is_skipped_without_being_held():
    with open("events.jsonl", "wb") as file:
        file.seek(1 << 30)
        file.write(b"\n")
    sent = EventLog("events.jsonl").dispatch("a.b", {})
    with start("events") as process:
        said = process.communicate()[0]
    assert "longer than 4 MiB" in said
    assert sent.id in said


def test_endless_output_of_a_watched_command_is_refused():
    assert "256 MiB" in failure("watch yes -t a.b --once")


def test_endless_output_of_a_step_fails_its_event():
    step = {"source": {"types": ["a.b"]}, "uniform": {"prompt": "Go"}, "run": {"command": ["yes"]}}
    Path("a.yaml").write_text(json.dumps(step | {"lifecycle": {"failed": "a.failed"}}))
    log = EventLog("events.jsonl")
    log.dispatch("a.b", {})
    failure("consume --once --config a.yaml")
    (failed,) = log.events("a.failed")
    assert "256 MiB" in failed.payload["error"]["message"]


def test_endless_output_of_an_agent_is_refused():
    Path("claude").write_text("#!/bin/sh\nexec cat /dev/zero\n")
    Path("claude").chmod(0o755)
    assert "256 MiB" in failure("agent Hello --bin", str(Path("claude").absolute()))


def test_the_daemon_refuses_an_endless_body():
    with start("daemon --socket d.sock --token-file token") as daemon:
        try:
            assert any("d.sock" in line for line in daemon.stdout)
            with socket.socket(socket.AF_UNIX) as client:
                client.connect("d.sock")
                head = "POST /events HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n"
                token = Path("token").read_text().strip()
                client.sendall(f"{head}Authorization: Bearer {token}\r\n\r\n".encode())
                piece = b"10000\r\n%b\r\n" % bytes(1 << 16)
                sender = threading.Thread(target=pour, args=(client, piece))
                sender.start()
                with client.makefile("rb") as answer:
                    assert b" 413 " in answer.readline()
                client.shutdown(socket.SHUT_RDWR)
                sender.join()
        finally:
            daemon.terminate()


def pour(connection, piece):
    with suppress(OSError):
        while True:
            connection.sendall(piece)


@contextmanager
def flooding(head, piece):
    """A server that answers with ``head``, and then ``piece`` for ever."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1 << 16)
            self.request.sendall(head)
            pour(self.request, piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def through(url, transport, use):
    made = transport.format(f"aliases={{'default': 'openai/m'}}, base_url={url!r}")
    return refusal(f"caller = LLMCaller({made}, retries=0); {use}")


OK = b"HTTP/1.1 200 OK\r\n"
BLOCKING = "call_validated(caller, 'Hi', str)"
STREAMED = "sum(1 for _ in stream_validated(caller, 'Hi', str))"
GIVEN = "HTTPTransport({}, http_client=httpx.Client())"
ENGINES = pytest.mark.parametrize(
    ("transport", "use"),
    [
        ("StdlibTransport({})", BLOCKING),
        ("HTTPTransport({})", BLOCKING),
        ("HTTPTransport({})", f"asyncio.run(trueup.aio.{BLOCKING})"),
        (GIVEN, BLOCKING),
    ],
    ids=["stdlib", "sync", "async", "given"],
)


@ENGINES
def test_an_endless_response_is_refused(transport, use):
    with flooding(OK + b"\r\n", b"1" * (1 << 16)) as url:
        assert "more than 64 MB" in through(url, transport, use)


@ENGINES
def test_endless_headers_are_refused(transport, use):
    with flooding(OK, b"x-more: %b\r\n" % (b"1" * 4000)) as url:
        assert "ProviderError" in through(url, transport, use)


@pytest.fixture(scope="module")
def compressed():
    """A start, and a piece that can follow it any number of times, each time for 16 MiB."""
    packer = zlib.compressobj(wbits=31)
    return [packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)]


@ENGINES
@pytest.mark.parametrize("twice", [False, True])
def test_a_compressed_response_is_not_unpacked_past_the_limit(transport, use, twice, compressed):
    first, piece = compressed
    head = b"content-encoding: gzip\r\n\r\n" + first
    if twice:
        body = gzip.compress(first + piece * 200)
        head = b"content-encoding: gzip, gzip\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
    with flooding(OK + head, piece) as url:
        assert "ProviderError" in through(url, transport, use)


@pytest.mark.parametrize(
    "piece",
    [b"x" * 4000, b'data: {"choices": [{"delta": {"content": "%b"}}]}\n\n' % (b"x" * 4000)],
    ids=["one line", "events"],
)
def test_an_endless_stream_is_refused(piece):
    with flooding(OK + b"content-type: text/event-stream\r\n\r\n", piece * 16) as url:
        assert "more than 256 MB" in through(url, "HTTPTransport({})", STREAMED)
