"""What an evidence policy leaves of a run."""

import itertools
import re
import subprocess
import sys

import pytest

from support.agent_flows import acting, editing, scanning
from support.flows import make_dag, stored_bytes, write
from trueup import AgentSpec, AgentTask, Dag, LLMCaller, RecordingWarning, StoreError
from trueup.evals import Variant, bench
from trueup.flow import RunChanged
from trueup.report.runs import report_run
from trueup.testing import ScriptedTransport

KEY = "sk-planted-0123456789abcdef"


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    monkeypatch.setenv("PLANTED_API_KEY", KEY)


def marks(folder):
    stored = stored_bytes(folder / ".trueup")
    assert KEY.encode() not in stored
    return set(re.findall(r"MARK-([a-z]+)", stored.decode(errors="replace")))


def fail(text):
    raise ValueError(text)


def everything(root, **options):
    dag, requests = make_dag(root, **options)
    dag.node("source", cache="auto")(lambda: ["MARK-result"])
    dag.map("ask", over="source")(lambda item, ctx: ctx.call(f"MARK-prompt {item} {KEY}"))
    dag.node("raises")(lambda: fail(f"MARK-error {KEY}"))
    dag.node("effect")(lambda ctx: ctx.effect("send", fail, f"MARK-effect {KEY}"))
    dag.node("pause")(lambda ask, ctx: ctx.checkpoint("review", {"text": "MARK-payload"}) and ask)
    files = {"a": "MARK-staged", "b": KEY}
    for name, tools in (("edit", ["Edit"]), ("shell", ["Bash"])):
        invoker = acting(lambda folder: (folder / "c").write_text("MARK-collected") and "ok")
        node = dag.agent_scan(name, over="source", invoker=invoker, spec=AgentSpec(tools=tools))
        node(lambda item, carry: AgentTask(f"MARK-task {KEY}", files=files, collect=["*"]))
    return dag, requests


@pytest.mark.parametrize("level", ["full", "redacted", "hash_only"])
@pytest.mark.parametrize("where", ["dag", "caller"])
def test_only_what_the_policy_keeps_is_stored_and_the_run_still_resumes(tmp_path, level, where):
    policy = {"evidence": level}
    dag, requests = everything(tmp_path, **(policy if where == "dag" else {"caller": policy}))
    run = dag.run()
    assert run.checkpoints == dag.resume(run.run_id).checkpoints
    assert run.checkpoints == {"review": {"text": "MARK-payload"}}
    assert "MARK-error" in run.failures["raises"]["message"]
    stored = dag.get_run(run.run_id)
    assert ("MARK-" in f"{stored.checkpoints}{report_run(stored)}") == (level == "full")
    dag.approve(run.run_id, "review")
    artifacts = dag.resume(run.run_id).artifacts
    assert (artifacts["pause"], artifacts["shell"]) == (run.artifacts["ask"], "ok")
    assert (dag.diff(run, dag.run()).changed, len(requests)) == ([], 1)
    every = {"result", "prompt", "error", "effect", "payload", "staged", "collected", "task"}
    assert marks(tmp_path) == (every if level == "full" else set())


def test_a_subgraph_keeps_its_policy(tmp_path):
    sub = Dag(evidence="hash_only")
    sub.node("ask")(lambda ctx: [ctx.call("MARK-prompt"), "MARK-result"])
    dag, _ = make_dag(tmp_path)
    dag.mount(sub, "sub")
    assert (dag.run().status, marks(tmp_path)) == ("done", set())


def test_a_result_that_was_not_kept_must_come_out_the_same(tmp_path):
    dag, numbers = Dag(root=tmp_path, evidence="redacted"), itertools.count()
    dag.node("number")(lambda: next(numbers))
    dag.node("pause")(lambda number, ctx: ctx.checkpoint("review"))
    with pytest.raises(RunChanged, match="running it again gave another"):
        dag.resume(dag.run().run_id)


def test_a_published_file_is_part_of_the_answer_and_other_files_are_not(tmp_path):
    dag, requests = editing(
        tmp_path, dag={"evidence": "hash_only"}, files={"draft.md": "a", "b": "b"}, collect=["b"]
    )
    dag.run()
    (tmp_path / "out/final.md").unlink()
    run = dag.run()
    assert ((tmp_path / "out/final.md").read_text(), len(requests)) == ("A", 1)
    with pytest.raises(StoreError, match="evidence policy"):
        dag.attachments(run.run_id, "edit")


def test_a_file_with_a_credential_is_published_as_it_is_and_not_recorded(tmp_path):
    dag, _ = editing(tmp_path, lambda folder: (folder / "draft.md").write_text(KEY) and None)
    with pytest.warns(RecordingWarning, match="holds a credential"):
        dag.run()
    assert ((tmp_path / "out/final.md").read_text(), marks(tmp_path)) == (KEY, set())


def test_a_scan_replays_but_goes_on_from_a_withheld_session_only_afresh(tmp_path):
    invoker, items = acting(lambda _: None), ["MARK-a", "b"]
    dag = scanning(tmp_path, invoker, items, evidence="hash_only")
    assert [dag.run().status, dag.run().status, len(invoker.requests)] == ["done", "done", 2]
    items.append("c")
    assert dag.run().failures["chat@2"]["kind"] == "unknown_session"
    assert (dag.run(force="chat").status, len(invoker.requests)) == ("done", 5)
    assert ("MARK-a" in invoker.requests[-1].transcript, marks(tmp_path)) == (True, set())


@pytest.mark.parametrize("answers", ["aa", "ab"])
def test_a_finished_task_that_comes_out_otherwise_publishes_nothing(tmp_path, answers):
    turns = iter(zip("12", answers, strict=True))

    def deed(folder):
        text, title = next(turns)
        (folder / "draft.md").write_text(text)
        return {"title": title}

    caller = LLMCaller(ScriptedTransport([]), mode="off", evidence="hash_only")
    dag, _ = editing(tmp_path, deed, dag={"caller": caller})
    dag.node("pause")(lambda edit, ctx: ctx.checkpoint("review"))
    with pytest.raises(RunChanged):
        dag.resume(dag.run().run_id)
    assert (tmp_path / "out/final.md").read_text() == "1"


@pytest.mark.parametrize("level", ["full", "hash_only"])
def test_outputs_that_are_edited_during_a_pause_stay_and_the_run_goes_on(tmp_path, level):
    dag, _ = editing(tmp_path, dag={"evidence": level})
    dag.node("note")(lambda ctx: ctx.write("note.md", "draft") and ctx.read_text("note.md"))
    dag.node("pause")(lambda edit, note, ctx: ctx.checkpoint("review"))
    dag.node("last")(lambda pause, ctx: ctx.read_text("out/final.md") + ctx.read_text("note.md"))
    run = dag.run()
    write(tmp_path, {"out/final.md": "my ", "note.md": "words"})
    dag.approve(run.run_id, "review")
    assert dag.resume(run.run_id).artifacts["last"] == "my words"


def test_a_withheld_result_with_a_set_resumes_in_another_process(tmp_path):
    program = """
from pydantic import BaseModel
from trueup import Dag
class Tags(BaseModel):
    names: set[str]
dag = Dag(evidence="hash_only")
dag.node("tags")(lambda: Tags(names=set("abcdefgh")))
dag.node("pause")(lambda tags, ctx: ctx.checkpoint("review"))
print((dag.resume(dag.runs()[0].run_id) if dag.runs() else dag.run()).status)
"""
    write(tmp_path, {"flow.py": program})
    for seed in "12":
        options = {"cwd": tmp_path, "env": {"PYTHONHASHSEED": seed}, "text": True}
        assert subprocess.check_output([sys.executable, "flow.py"], **options) == "pending\n"


def test_a_file_named_with_a_credential_never_replays_under_another_name(tmp_path):
    task = {"collect": ["sk-*"], "then": lambda _, files: KEY in files}
    dag, _ = editing(tmp_path, lambda folder: (folder / KEY).touch(), **task)
    with pytest.warns(RecordingWarning, match="holds a credential"):
        found = [dag.run().artifacts["edit"] for _ in range(2)]
    assert (found, marks(tmp_path)) == ([True, True], set())


def test_an_experiment_keeps_a_workflows_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dag, _ = make_dag(tmp_path, evidence="hash_only")
    dag.node("ask")(lambda ctx: ctx.call(f"MARK-prompt {KEY}"))
    task = AgentTask("MARK-task", files={"a": "MARK-staged"})
    dag.agent("edit", invoker=acting(lambda _: "ok"))(lambda ask: task)
    report = bench([Variant("v", dag)], ["MARK-example"], lambda _, got: 1)
    assert ([cell.score for cell in report.cells], marks(tmp_path)) == ([1], set())
