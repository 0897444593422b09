"""Staging, replay, attachments and publication, with a Python function as the agent."""

import json
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from support.agent_flows import Summary, acting, editing, scanning, shout
from support.flows import make_dag, snapshot, stored_bytes, write
from trueup import (
    AgentResponse,
    AgentSpec,
    AgentTask,
    ConfigError,
    Dag,
    LLMCaller,
    ProviderError,
    Reply,
    RetryPolicy,
)
from trueup.evals import Variant, bench
from trueup.flow import GraphError, OutputConflict, RunChanged
from trueup.flow.outputs import Output
from trueup.messages import ToolCall
from trueup.report.runs import report_run
from trueup.testing import ScriptedInvoker, ScriptedTransport


@pytest.fixture(autouse=True)
def no_staged_folder_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert list(folder.glob("trueup-stage-*")) == []


def test_a_task_replays_with_its_files_and_is_accounted_like_a_call(tmp_path):
    dag, requests = editing(tmp_path)
    before = snapshot(tmp_path)
    assert (dag.plan().new, snapshot(tmp_path)) == (1, before)
    first = dag.run()
    shutil.rmtree(tmp_path / "out")
    assert (dag.plan().new, dag.plan().replayed, (tmp_path / "out").exists()) == (0, 1, False)
    second = dag.run()

    assert first.artifacts["edit"] == second.artifacts["edit"] == Summary(title="done")
    assert ((tmp_path / "out/final.md").read_text(), len(requests)) == ("TEXT", 1)
    assert first.usage.total_tokens == second.usage.saved.total_tokens > second.usage.total_tokens
    assert dag.diff(first, second).tokens == -first.usage.total_tokens
    assert dag.profile(second.run_id)["run"]["hits"] == 1
    assert "Tighten" in report_run(first)
    assert str(requests[0].cwd).encode() not in stored_bytes(tmp_path)


@pytest.mark.parametrize(
    ("change", "is_new"),
    [
        ({"prompt": "Other"}, True),
        ({"files": {"draft.md": "other"}}, True),
        ({"files": {"draft.md": "text", "more": ""}}, True),
        ({"collect": ["*.txt"]}, True),
        ({"seed": 2}, True),
        ({"spec": {"system": "Be brief"}}, True),
        ({"spec": {"skills": {"a/SKILL.md": b"x"}}}, True),
        ({"spec": {"max_files": 1}}, True),
        ({"spec": {"timeout": 5}}, False),
        ({"publish": {"draft.md": "elsewhere.md"}}, False),
    ],
)
def test_the_key_holds_what_the_agent_sees(tmp_path, change, is_new):
    editing(tmp_path)[0].run()
    dag, requests = editing(tmp_path, **change)
    assert dag.explain("edit").status == ("new" if is_new else "replayed")
    assert (dag.run().status, len(requests)) == ("done", is_new)


def test_the_folder_holds_only_the_declared_files(tmp_path):
    write(tmp_path, {"a.txt": "a", "private.txt": "b"})
    seen = {}

    def look(folder):
        seen.update({str(file.relative_to(folder)): d for file, d in snapshot(folder).items()})

    files = {"a": Path("a.txt"), "b/c.bin": b"\0", "d.json": Summary(title="x")}
    editing(tmp_path, look, files=files, publish={})[0].run()
    assert seen == {"a": b"a", "b/c.bin": b"\0", "d.json": b'{\n  "title": "x"\n}\n'}


def put(name, text="x"):
    return lambda folder: write(folder, {name: text})


def swap_the_folder(folder):
    folder.rename(folder.with_name("moved"))
    folder.symlink_to("moved")


@pytest.mark.parametrize(
    ("deed", "cause"),
    [
        (put("stray.txt"), "wrote 'stray.txt'"),
        (put("deep/a.md"), "wrote 'deep/a.md'"),
        (put("rules.txt"), "changed 'rules.txt'"),
        (put("a\x1b.md"), "not plain text"),
        (lambda f: (f / "link.md").symlink_to("draft.md"), "the symlink 'link.md'"),
        (lambda f: (f / "up").symlink_to(f.parent), "the symlink 'up'"),
        (lambda f: os.link(f / "draft.md", f / "twin.md"), "hard link"),
        (lambda f: os.mkfifo(f / "pipe.md"), "not a plain file"),
        (swap_the_folder, "in place of its folder"),
        (lambda f: (f / "draft.md").unlink(), "no file 'draft.md'"),
        (lambda f: write(f, dict.fromkeys(["a.md", "b.md", "c.md"], "")), "max_files"),
        (put("a.md", "x" * 11), "max_file_bytes"),
        (put("a.md", "x" * 10), "max_total_bytes"),
    ],
)
def test_an_agent_that_breaks_the_rules_publishes_nothing(tmp_path, monkeypatch, deed, cause):
    spec = {"max_files": 3, "max_file_bytes": 10, "max_total_bytes": 13}
    files = {"draft.md": "text", "rules.txt": "y"}
    dag, requests = editing(tmp_path, deed, spec=spec, files=files, collect=["*.md"])
    run = dag.run()
    assert run.failures["edit"]["kind"] == "staging"
    assert cause in run.failures["edit"]["message"]
    assert run.usage.total_tokens > 0
    assert (dag.resume(run.run_id).status, len(requests)) == ("failed", 2)
    monkeypatch.setenv("TRUEUP_MODE", "replay")
    assert (dag.run().failures, len(requests)) == (run.failures, 2)
    assert not (tmp_path / "out").exists()


TWO = {"files": {"draft.md": "text", "b": "b"}, "publish": {"draft.md": "one", "b": "two"}}


def test_one_conflict_stops_every_file_and_costs_no_second_step(tmp_path):
    write(tmp_path, {"two": "a person's"})
    dag, requests = editing(tmp_path, **TWO)
    with pytest.raises(OutputConflict) as raised:
        dag.run()
    assert ((tmp_path / "one").exists(), (tmp_path / "two").read_text()) == (False, "a person's")
    (tmp_path / "two").unlink()
    assert (dag.resume(raised.value.run_id).status, len(requests)) == ("done", 1)
    assert [(tmp_path / name).read_text() for name in ("one", "two")] == ["TEXT", "b"]


def test_a_failed_write_puts_the_other_files_back(tmp_path, monkeypatch):
    editing(tmp_path, **TWO)[0].run()
    replace = Output.replace

    def full_disk(output):
        if output.name == "two":
            raise OSError(28, "No space left on device")
        replace(output)

    monkeypatch.setattr(Output, "replace", full_disk)
    files = {"draft.md": "new", "a": "a", "b": "new"}
    dag, _ = editing(tmp_path, files=files, publish={"a": "zero", **TWO["publish"]})
    with pytest.raises(OutputConflict, match="No space"):
        dag.run()
    assert {f.name: f.read_text() for f in tmp_path.glob("[!.]*")} == {"one": "TEXT", "two": "b"}


@pytest.mark.parametrize(
    "places",
    [["../x", "y"], [".git/x", "y"], ["x", "X"], ["x", "x/y"], ["x", "folder"], ["x", "\ud800"]],
)
def test_a_place_that_cannot_work_is_refused_before_the_agent_runs(tmp_path, places):
    (tmp_path / "folder").mkdir()
    dag, requests = editing(tmp_path, publish=dict(zip("ab", places, strict=True)))
    with pytest.raises(OutputConflict):
        dag.run()
    assert requests == []


@pytest.mark.parametrize(
    "task",
    [
        {"files": {"../a": ""}},
        {"files": {"/a": ""}},
        {"files": {"a": "", "A": ""}},
        {"files": {"a": "", "a/b": ""}},
        {"files": ["a"]},
        {"collect": "*.md"},
        {"collect": ["../*"]},
        {"publish": {"a": 1}},
        {"tools": "Bash"},
    ],
)
def test_a_task_that_cannot_work_is_refused(task):
    with pytest.raises(ConfigError, match=next(iter(task))):
        AgentTask("Do it", **task)


def test_a_node_that_cannot_work_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'Edit'"):
        editing(tmp_path, spec={"tools": ["Edt"]})
    with pytest.raises(GraphError, match="Give over= too"):
        editing(tmp_path, node={"key": "id"})
    with pytest.raises(GraphError, match="no option 'cache'"):
        editing(tmp_path, node={"cache": "auto"})
    dag = Dag(root=tmp_path)
    dag.agent("edit", invoker=acting())(lambda: "a prompt")
    with pytest.raises(GraphError, match="must return an AgentTask"):
        dag.run()


def test_then_sees_the_files_and_can_stop_their_publication(tmp_path):
    def check(answer, files):
        raise ValueError(f"{answer.title} {files}")

    dag, requests = editing(tmp_path, put("notes/a.md"), collect=["**/*.md"], then=check)
    for _ in range(2):
        said = dag.run().failures["edit"]["message"]
        assert said == "ValueError: done {'draft.md': b'text', 'notes/a.md': b'x'}"
    assert ((tmp_path / "out").exists(), len(requests)) == (False, 1)


def test_a_lost_or_damaged_file_is_a_miss_and_never_a_wrong_output(tmp_path):
    dag, requests = editing(tmp_path, node={"cache_dir": tmp_path / "kept"})
    dag.run()
    [blob] = [f for f, data in snapshot(tmp_path / "kept").items() if data == b"TEXT"]
    for damage in (blob.unlink, lambda: blob.write_text("WRONG"), lambda: None):
        damage()
        dag.run()
        assert (tmp_path / "out/final.md").read_text() == "TEXT"
    assert len(requests) == 3


def test_force_runs_it_afresh_once_and_diff_sees_the_file(tmp_path):
    texts = iter("ab")
    dag, requests = editing(tmp_path, lambda folder: put("draft.md", next(texts))(folder))
    first, forced, last = dag.run(), dag.run(force="edit"), dag.run()
    assert (dag.diff(first, forced).changed, dag.diff(forced, last).changed) == (["edit"], [])
    assert ((tmp_path / "out/final.md").read_text(), len(requests)) == ("b", 2)


def test_gc_keeps_what_kept_runs_use(tmp_path):
    for text in ("old one", "new one"):
        dag, requests = editing(tmp_path, files={"draft.md": text})
        run = dag.run()
    dag.gc(keep=1)
    stored = stored_bytes(tmp_path / ".trueup")
    assert [w in stored for w in (b"old one", b"OLD ONE", b"new one")] == [False, False, True]
    assert dag.attachments(run.run_id, "edit") == {"draft.md": b"NEW ONE"}
    assert (dag.run().status, len(requests)) == ("done", 1)


def test_a_transient_failure_is_retried_and_a_changed_spec_is_not_resumed(tmp_path):
    failures = [AgentResponse(error=ProviderError("busy", kind="overloaded"))]
    node = {"retry": RetryPolicy(initial_delay_seconds=0)}

    def deed(folder):
        return failures.pop() if failures else None

    run = editing(tmp_path, deed, node=node)[0].run()
    assert run.status == "pending"
    with pytest.raises(RunChanged, match="definition of the node edit"):
        editing(tmp_path, deed, node=node, spec={"system": "x"})[0].resume(run.run_id)
    assert editing(tmp_path, deed, node=node)[0].resume(run.run_id).status == "done"


class Shouter:
    identity = "shouter"

    async def invoke(self, request):
        shout(request.cwd)
        return AgentResponse("ok")


def letters():
    return ["a", "b", "a"]


async def each(letter):
    return AgentTask("Go", files={"draft.md": letter}, collect=["*"], then=contents)


def contents(answer, files):
    return files["draft.md"].decode()


def test_a_map_of_async_agents_runs_on_a_process_pool(tmp_path):
    dag = Dag(root=tmp_path, agent_slots=1)
    dag.node(letters)
    dag.agent(over=letters, invoker=Shouter(), spec=AgentSpec(tools=["Edit"]))(each)
    with ProcessPoolExecutor(2, get_context("fork")) as pool:
        assert dag.run(executor=pool).artifacts["each"] == ["A", "B", "A"]


def using(name, **arguments):
    return Reply("", "tool_calls", tool_calls=(ToolCall(name, name, json.dumps(arguments)),))


def test_a_model_gets_file_tools_and_its_turns_replay(tmp_path):
    script = [
        using("Read", path="../outside"),
        using("Write", path="other.md", content="x"),
        using("Grep", text="ex"),
        using("Edit", path="draft.md", old="ex", new="EX"),
        '{"title": "done"}',
    ]
    caller = LLMCaller(transport := ScriptedTransport(script))
    dag, _ = editing(tmp_path, invoker=caller, spec={"tools": ["Read", "Grep", "Edit", "Write(a)"]})
    assert dag.plan().new == 1
    first = dag.run()
    shutil.rmtree(tmp_path / "out")
    dag.gc(keep=1)
    assert (dag.plan().new, dag.plan().replayed) == (0, 5)
    assert dag.run().usage.saved.total_tokens == first.usage.total_tokens > 0
    assert ((tmp_path / "out/final.md").read_text(), len(transport.requests)) == ("tEXt", 5)
    said = " ".join(message.text for message in transport.requests[-1].messages)
    assert all(words in said for words in ("stays inside", "Only Write(a)", "draft.md:1:text"))


def test_a_model_that_broke_the_rules_is_asked_afresh(tmp_path):
    script = [using("Write", path="stray", content=""), *['{"title": "done"}'] * 2]
    caller = LLMCaller(ScriptedTransport(script))
    dag, _ = editing(tmp_path, invoker=caller, spec={"tools": ["Write"]})
    assert [dag.run().status for _ in range(3)] == ["failed", "done", "done"]


def test_a_scan_resumes_with_its_session_after_gc(tmp_path):
    script = [{"title": "1"}, {"title": "2"}, ScriptedInvoker.gives_up("later"), {"title": "3"}]
    dag = scanning(tmp_path, invoker := ScriptedInvoker(script), ["a", "b", "c"])
    run = dag.run()
    dag.gc(keep=1)
    assert len(list((tmp_path / ".trueup/carried").rglob("*.json"))) == 2
    assert dag.resume(run.run_id).artifacts["chat"] == ["1", "2", "3"]
    turns = [json.loads(line)["prompt"] for line in invoker.requests[-1].transcript.splitlines()]
    assert (turns, dag.plan().replayed) == (["Take a", "Take b"], 3)


def test_an_experiment_replays_its_agents_and_publishes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dag, requests = editing(tmp_path, spec={"tools": ["Bash"]})
    reports = [bench([Variant("v", dag)], ["x"], lambda _, got: 1, seeds=2) for _ in range(2)]
    assert reports[0].cells == reports[1].cells
    assert [(cell.score, cell.usage.total_tokens > 0) for cell in reports[1].cells] == [
        (1, True)
    ] * 2
    assert (len(requests), (tmp_path / "out").exists()) == (2, False)


def test_the_dags_caller_gives_its_store_seed_and_mode(tmp_path):
    def run(**caller):
        dag, _ = make_dag(tmp_path, caller={"cache_dir": tmp_path / "kept", **caller})
        dag.agent("edit", invoker=acting(lambda _: "ok"))(lambda: AgentTask("Go"))
        return dag.run()

    assert [run().status, run(mode="replay").status] == ["done", "done"]
    assert run(mode="replay", seed=2).failures["edit"]["kind"] == "cache_miss"
    assert b"Go" in stored_bytes(tmp_path / "kept")


def test_a_models_own_functions_run_once_in_each_run_and_never_in_a_plan(tmp_path):
    sent = []

    def send() -> None:
        sent.append(1)

    transport = ScriptedTransport([using("send"), '{"title": "done"}'])
    dag, _ = editing(tmp_path, invoker=LLMCaller(transport), tools=[send])
    assert [dag.run().status, dag.plan().unknown, dag.run().status] == ["done", 1, "done"]
    assert (len(sent), len(transport.requests)) == (2, 2)


def test_a_scan_with_no_session_to_carry_publishes_nothing(tmp_path):
    class Forgetful:
        identity, offline = "forgetful", True

        def invoke(self, request):
            return AgentResponse("ok")

    dag = Dag(root=tmp_path)
    dag.node("items")(lambda: ["a"])
    task = AgentTask("Go", files={"a": "a"}, publish={"a": "out"})
    dag.agent_scan("chat", over="items", invoker=Forgetful())(lambda item, carry: task)
    with pytest.raises(GraphError, match="no session"):
        dag.run()
    assert not (tmp_path / "out").exists()


def test_gc_keeps_the_session_of_a_shell_task_that_has_yet_to_publish(tmp_path):
    dag, invoker = Dag(root=tmp_path), acting(lambda _: "ok")
    dag.node("items")(lambda: ["a", "b"])

    @dag.agent_scan(over="items", invoker=invoker, spec=AgentSpec(tools=["Bash"]))
    def chat(item, carry):
        return AgentTask(f"Take {item}", files={"f": item}, publish={"f": item})

    write(tmp_path, {"a": "a person's"})
    with pytest.raises(OutputConflict) as raised:
        dag.run()
    with pytest.raises(ConfigError, match="has finished"):
        dag.attachments(raised.value.run_id, "chat@0")
    (tmp_path / "a").unlink()
    dag.gc()
    assert (dag.resume(raised.value.run_id).status, len(invoker.requests)) == ("done", 2)
    assert "Take a" in invoker.requests[1].transcript


@pytest.mark.parametrize(
    "files", [{"a": Path("missing")}, {"a": Path(".")}, {"a": Path("\0")}, {"a" * 300: ""}]
)
def test_a_file_that_cannot_be_staged_fails_with_no_outcome_left_open(tmp_path, files):
    dag, requests = editing(tmp_path, spec={"tools": ["Bash"]}, files=files)
    run = dag.resume(dag.run().run_id)
    assert (run.failures["edit"]["kind"], requests) == ("staging", [])
