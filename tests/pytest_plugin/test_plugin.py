import pytest

from support.calls import recordings
from support.commands import python
from support.provider_server import ProviderServer

TESTS = """
import pytest, trueup

@pytest.mark.parametrize("number", [1, 2, 3])
def test_echo(llm_caller, number):
    assert trueup.call_validated(llm_caller("openai/gpt-4o"), f"{number} please", int) == number
"""


@pytest.fixture
def server():
    with ProviderServer(lambda seen: seen.prompt.split()[0]) as server:
        yield server


@pytest.fixture
def run(tmp_path, server):
    def run(tests, *arguments, ini="", env=None):
        (tmp_path / "pytest.ini").write_text(f"[pytest]\n{ini}")
        (tmp_path / "test_it.py").write_text(tests)
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "dummy", **(env or {})}
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        return python("-m", "pytest", "-p", "trueup", *arguments, cwd=tmp_path, env=env).stdout

    return run


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "2"]])
def test_it_records_only_when_told_and_then_replays(run, server, tmp_path, workers):
    assert "3 failed" in run(TESTS, *workers, env={"TRUEUP_MODE": "auto"})
    assert server.seen == []
    recorded = run(TESTS, "--llm-record", *workers)
    assert "0 replayed, 3 live, 0 missed; spent 90 tokens, $0.000" in recorded
    replayed = run(TESTS.replace("[1, 2, 3]", "[1, 2]"), *workers)
    assert "2 passed" in replayed
    assert "2 replayed, 0 live, 0 missed; spent 0 tokens; replay saved 60 tokens" in replayed
    [unused] = [path for path in recordings(tmp_path / "tests/recordings") if path.name in replayed]
    assert ("3 please" in unused.read_text(), len(server.seen)) == (True, 3)


def test_a_miss_fails_with_the_diff_even_if_the_application_swallows_it(run):
    run(TESTS, "--llm-record")
    printed = run("""
import pytest, trueup

def test_swallowed(llm_caller):
    trueup.try_validated(llm_caller("openai/gpt-4o"), "1 thanks", int)

def test_asserted(llm_caller):
    assert trueup.try_validated(llm_caller("openai/gpt-4o"), "2 thanks", int).ok

@pytest.fixture
def swallowed(llm_caller):
    trueup.try_validated(llm_caller("openai/gpt-4o"), "3 thanks", int)

def test_in_a_fixture(swallowed):
    pass

def test_expected(llm_caller):
    with pytest.raises(trueup.CacheMiss):
        llm_caller("openai/gpt-4o").call("new")
""")
    assert "3 failed, 1 passed" in printed
    assert all(line in printed for line in ("- user: '1 please'", "+ user: '2 thanks'"))


def test_one_option_forbids_live_requests_from_every_caller_but_not_fakes(run, server):
    tests = """
import subprocess, sys, trueup

AT_IMPORT = trueup.try_validated(trueup.LLMCaller("openai/gpt-4o", mode="off"), "1", int)

def test_at_import():
    assert AT_IMPORT.ok

def test_own_caller(monkeypatch):
    monkeypatch.delenv("TRUEUP_NO_LIVE", raising=False)
    trueup.LLMCaller("openai/gpt-4o", "cache", mode="refresh").call("2")

def test_subprocess():
    subprocess.run([sys.executable, "-m", "trueup", "call", "3", "-m", "openai/gpt-4o"], check=True)

def test_fake():
    assert trueup.LLMCaller(trueup.testing.ScriptedTransport(["4"])).call("Hi") == "4"
"""
    assert "3 failed, 1 passed" in run(tests, ini="llm_forbid_live = true")
    assert server.seen == []
    assert "4 passed" in run(tests, "--llm-record", ini="llm_forbid_live = true")


def test_it_costs_nothing_in_a_project_that_does_not_use_it(run):
    printed = run("""
import sys

def test_loaded():
    ours = [name for name in sys.modules if name.startswith(("trueup", "pydantic"))]
    assert sorted(ours) == ["trueup", "trueup.pytest_plugin"]
""")
    assert ("1 passed" in printed, "= trueup =" in printed) == (True, False)


def test_a_failed_run_calls_no_recording_unused(run):
    run(TESTS, "--llm-record")
    printed = run("def test_broken(llm_caller):\n    assert False")
    assert ("1 failed" in printed, "no test of this run used" in printed) == (True, False)


def test_a_misused_fixture_says_how_to_call_it(run):
    assert "1 passed" in run("""
import pytest

def test_it(llm_caller, llm_invoker):
    with pytest.raises(TypeError, match="llm_recordings"):
        llm_caller("openai/gpt-4o", cache_dir="recordings")
    with pytest.raises(TypeError, match="caller.transport"):
        llm_caller(llm_caller("openai/gpt-4o"))
    with pytest.raises(TypeError, match="model='sonnet'"):
        llm_invoker("sonnet")
""")
