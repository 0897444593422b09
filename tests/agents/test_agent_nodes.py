"""Agent nodes on the real CLIs."""

import os
import re
import shutil
import tempfile
from multiprocessing import get_context
from pathlib import Path

import pytest

from support.agent_clis import clean_environment
from support.agent_flows import Summary, editing, scanning
from support.agent_rigs import survivors
from support.commands import python
from support.components import ROOT
from support.flows import stored_bytes
from support.messages_stub import Hang
from support.waiting import eventually
from trueup import AgentSpec, AgentTask, Dag, LLMCaller
from trueup.testing import ScriptedTransport

KEY = "sk-planted-0123456789abcdef"


@pytest.fixture(autouse=True)
def temp(work, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.environ["TMPDIR"])
    yield
    assert list(Path(tempfile.tempdir).glob("trueup-*")) == []


def test_the_example_publishes_an_edit_and_a_rerun_starts_no_process(claude, work):
    folder = shutil.copytree(ROOT / "examples/editing", work / "editing")
    padding = "We are very pleased to announce that exports"
    invoker = claude.invoker(
        claude.use("Read", path="../skills/house-style/SKILL.md"),
        claude.use("Read", path="draft.md"),
        claude.use("Edit", path="draft.md", old_string=padding, new_string="Exports"),
        claude.use("Write", path="queries.md", content="Resumed from where?"),
        claude.answer({"changes": ["Cut the announcement"]}),
    )
    program, starts = work / "counted", work / "starts"
    program.write_text(f'#!/bin/sh\necho >> "{starts}"\nexec "{invoker.bin}" "$@"\n')
    program.chmod(0o755)

    def run():
        env = {**os.environ, **invoker.env, "CLAUDE": str(program)}
        done = python(folder / "flow.py", cwd=work, env=env)
        assert done.returncode == 0, done.stderr
        assert "\nExports are now" in (folder / "out/final.md").read_text()
        assert sorted(os.listdir(folder / "out")) == ["changes.md", "final.md"]
        shutil.rmtree(folder / "out")
        return done.stdout.splitlines()

    assert run() == ["collected draft.md, queries.md", "spent 5500 tokens, replayed 0"]
    assert all(words in claude.sent() for words in ("You edit release notes", "with their units"))
    starts.unlink()
    assert run() == ["collected draft.md, queries.md", "spent 0 tokens, replayed 5500"]
    assert (starts.exists(), len(claude.stub.requests)) == (False, 5)


def test_a_scan_continues_from_a_replayed_prefix_in_a_fresh_home(cli, work, monkeypatch):
    invoker = cli.invoker(cli.answer({"title": "first"}), cli.answer({"title": "second"}))
    run = scanning(work, invoker, ["apples", "pears"], cache_dir=work / "recordings").run()
    assert run.artifacts["chat"] == ["first", "second"]
    assert "Take apples" in cli.sent()

    shutil.rmtree(cli.home)
    cli.home = work.parent / "another home"
    for name, value in clean_environment(cli.home).items():
        monkeypatch.setenv(name, value)
    tempfile.tempdir = os.environ["TMPDIR"]
    kept = shutil.copytree(work / "recordings", work.parent / "clone" / "recordings")
    shutil.rmtree(work / ".trueup")
    invoker = cli.invoker(cli.answer({"title": "third"}))
    run = scanning(kept.parent, invoker, ["apples", "pears", "plums"], cache_dir=kept).run()
    assert (run.artifacts["chat"], len(cli.stub.requests)) == (["first", "second", "third"], 1)
    assert re.search("Take apples.*first.*Take pears.*second.*Take plums", cli.sent())


def test_file_tools_reach_only_the_staged_files(cli, work):
    (work / "agents/editor").mkdir(parents=True)
    (work / "agents/editor/agent.toml").write_text('tools = ["Read", "Write"]')
    invoker = cli.invoker(
        cli.use("Write", path=str(work / "outside.md"), content="x"),
        cli.use("Read", path="draft.md"),
        cli.use("Write", path="draft.md", content="Tight."),
        cli.answer({"title": "done"}),
    )
    dag = Dag(LLMCaller(ScriptedTransport([])), root=".")
    dag.node("digest")(lambda: "Rather loose.")

    @dag.agent(invoker=invoker, spec=AgentSpec.load("agents/editor"))
    def edit(digest, ctx):
        return AgentTask(
            "Tighten draft.md",
            output=Summary,
            files={"draft.md": digest},
            collect=["*.md"],
            publish={"draft.md": "out/final.md"},
        )

    assert [dag.run().artifacts["edit"].title for _ in range(2)] == ["done", "done"]
    assert ((work / "out/final.md").read_text(), len(cli.stub.requests)) == ("Tight.", 4)
    assert not (work / "outside.md").exists()


def test_a_symlink_made_by_a_real_shell_stops_publication(claude, work):
    script = claude.use("Bash", command="ln -s draft.md link.md"), claude.answer({"title": "x"})
    options = {"spec": {"tools": ["Bash"]}, "collect": ["*.md"]}
    run = editing(work, invoker=claude.invoker(*script), **options)[0].run()
    assert "the symlink 'link.md'" in run.failures["edit"]["message"]
    assert not (work / "out").exists()


def test_a_killed_programs_agent_ends_and_gives_up_its_slot(claude, work):
    invoker = claude.invoker(Hang(), claude.answer({"title": "done"}))
    dag, _ = editing(work, invoker=invoker, dag={"agent_slots": 1})
    (child := get_context("fork").Process(target=dag.run)).start()
    try:
        eventually(lambda: claude.stub.requests)
    finally:
        child.kill()
        child.join()
    assert dag.resume(dag.runs()[0].run_id).status == "done"
    eventually(lambda: not survivors(work.parent))


@pytest.mark.parametrize("level", ["full", "hash_only"])
def test_no_stored_byte_has_a_credential_or_what_the_policy_withholds(
    cli, work, monkeypatch, level
):
    monkeypatch.setenv("PLANTED_API_KEY", KEY)
    invoker = cli.invoker(
        cli.use("Read", path="notes.md"),
        cli.use("Read", path=f"../PRIVATE-path-{KEY}"),
        cli.use("Write", path="draft.md", content="Tight."),
        cli.answer({"title": "done"}),
    )
    dag, _ = editing(
        work,
        invoker=invoker,
        dag={"evidence": level},
        spec={"tools": ["Read", "Write"], "system": "PRIVATE-system"},
        prompt=f"PRIVATE-prompt {KEY}",
        files={"notes.md": f"PRIVATE-file {KEY}", "more.md": "PRIVATE-input"},
        collect=["*.md"],
    )
    assert [dag.run().status, dag.run().status, len(cli.stub.requests)] == ["done", "done", 4]
    assert f"PRIVATE-file {KEY}" in cli.sent()
    stored = stored_bytes(work.parent)  # with the CLI's home
    assert KEY.encode() not in stored
    found = set(re.findall(rb"PRIVATE-([a-z]+)", stored))
    assert found == (
        {b"system", b"prompt", b"file", b"input", b"path"} if level == "full" else set()
    )
