"""Runs, receipts and events in format 1 keep opening. Recordings are in store/test_key.py."""

import shutil
import sys
from pathlib import Path

import pytest

from support.commands import python, trueup


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "project")
    (folder / "state").rename(folder / ".trueup")
    (folder / "pyproject.toml").touch()
    return folder


def shown(code, project):
    result = python("-c", f"from flow import *\n{code}", cwd=project)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_run_opens_whole(project):
    code = """
(run,) = dag.runs()
print(run.status, run.checkpoints, run.artifacts["topics"], sep="\\n")
print(sorted(entry["target"] for entry in run.history() if "calls" in entry))
print(dag.plan().new, len(transport.requests), done)
"""
    assert shown(code, project) == [
        "pending",
        "{'review': [{'name': 'café'}, {'name': 'café'}]}",
        "[Topic(name='café'), Topic(name='café')]",
        "['topics@T-1', 'topics@T-2']",
        "0 0 []",
    ]
    assert trueup("report", "--output", "report.html", cwd=project).returncode == 0
    assert "T-2" in (project / "report.html").read_text()


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a run is bound to its bytecode")
def test_a_paused_run_resumes_with_no_call_or_effect_repeated(project):
    code = """
(run,) = dag.runs()
dag.approve(run.run_id, "review", "yes")
run = dag.resume(run.run_id)
print(run.status, run.artifacts["publish"], len(transport.requests), done)
"""
    assert shown(code, project) == ["done yes 0 []"]


def test_a_receipt_still_keeps_a_step_from_running_twice(project):
    assert shown("print(merge().value, invoker.requests)", project) == ["name='merged' []"]


def test_a_log_opens_whole_and_only_its_unanswered_event_runs(project):
    code = """
read.run(once=True)
print(done)
for event in log.events("note.*"):
    print(event.type, event.thread, event.payload.get("text", event.payload.get("name")))
"""
    assert shown(code, project) == [
        "['third']",
        "note.written first café",
        "note.written second None",
        "note.read first café",
        "note.failed second None",
        "note.written third later",
        "note.read third later",
    ]
