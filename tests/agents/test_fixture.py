"""The llm_invoker fixture, in a project of its own."""

from support.commands import python

SUITE = """
from pathlib import Path
from trueup import AgentResponse, agent

class Mine:
    identity = "mine/1"

    def invoke(self, request):
        with Path("runs").open("a") as runs:
            runs.write("x")
        return AgentResponse("done")

def test_one(llm_invoker):
    assert agent("Go", invoker=llm_invoker(Mine()), tools=["Bash"]).value == "done"

def test_two(llm_invoker):
    agent("Go", invoker=llm_invoker(Mine()), tools=["Bash"])

def test_unwrapped():
    assert agent("Go", invoker=Mine()).ok
"""


def test_steps_replay_unless_recording_and_a_miss_fails_the_test(work):
    (work / "test_it.py").write_text(SUITE)
    (work / "pytest.ini").write_text("[pytest]\nllm_forbid_live = true\n")

    missed = python("-m", "pytest", "-q", cwd=work).stdout
    assert "3 failed" in missed
    assert "3 missed" in missed
    assert not (work / "runs").exists()

    assert "3 live" in python("-m", "pytest", "--llm-record", cwd=work).stdout
    replayed = python("-m", "pytest", "-k", "test_two", cwd=work).stdout
    assert "1 passed" in replayed
    assert "1 replayed, 0 live" in replayed
    assert (work / "runs").read_text() == "xxx"


def test_a_step_that_could_never_replay_fails_before_it_is_paid_for(work):
    (work / "test_it.py").write_text(SUITE.replace('"Bash"', '"Read"'))

    said = python("-m", "pytest", "--llm-record", "-k", "test_two", cwd=work).stdout
    assert "1 failed" in said
    assert "reads=[globs]" in said
    assert not (work / "runs").exists()
