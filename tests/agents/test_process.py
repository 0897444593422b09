"""The process handling that agents and consumers' commands share."""

import asyncio
import os
import sys

import pytest

from support.agent_rigs import survivors
from trueup.agents.environment import child_environment
from trueup.agents.process import Process, run_command
from trueup.calls.io import BLOCKING, SUSPENDING
from trueup.runtime import run


@pytest.fixture(params=["sync", "async"])
def command(request):
    finish, io = (run, BLOCKING) if request.param == "sync" else (asyncio.run, SUSPENDING)
    return lambda script, **options: finish(run_command(io, ["sh", "-c", script], **options))


def test_large_input_and_output_do_not_deadlock(command):
    data = b"x" * 5_000_000
    status, output, errors = command("tee /dev/stderr; exit 3", input=data, timeout=60)
    assert (status, output == data, len(errors)) == (3, True, 16384)


def test_unread_input_and_an_orphan_that_holds_the_pipes_do_not_hang(command, work):
    assert command("sleep 300 & echo hi", input=b"x" * 500_000, timeout=60)[:2] == (0, b"hi\n")
    assert survivors(work) == []


def test_a_timeout_ends_the_whole_tree(command, work):
    assert command("setsid sleep 300 & env -i sleep 300", timeout=0.3).status is None
    assert survivors(work) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_neither_holds_nor_ends_its_parents_process():
    process = Process(BLOCKING, [sys.executable, "-c", "import sys; sys.stdin.read()"])
    source, sink = os.pipe()
    if not (child := os.fork()):
        process.kill()
        os.read(source, 1)
        os._exit(0)
    run(process.end(30))
    os.write(sink, b"x")
    os.waitpid(child, 0)
    process.kill()
    assert process.status == 0


def test_credentials_are_told_from_settings(monkeypatch):
    secret = ["GITHUB_PAT", "PGPASSWORD", "AWS_ACCESS_KEY_ID", "SECRET_KEY_BASE", "npm_token"]
    plain = ["MAX_THINKING_TOKENS", "TOKENIZERS_PARALLELISM", "KEYBOARD", "GIT_AUTHOR_NAME", "PWD"]
    for name in (*secret, *plain):
        monkeypatch.setenv(name, "x")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:word@db/x")

    assert child_environment({}).keys() & {*secret, *plain, "DATABASE_URL"} == set(plain)
