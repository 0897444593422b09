"""What an agent step may do, on the real claude CLI against the stub."""

import shutil

import pytest

from support.agent_clis import Claude
from support.messages_stub import MessagesStub, Reply

claude = Claude()


def test_an_agent_cannot_edit_the_log_or_the_files_that_give_it_its_tools(project, use_stub):
    guarded = [
        "events.jsonl",
        "link",
        "events.jsonl.archive/x.jsonl.gz",
        "step.yaml",
        "other.yaml",
        "pyproject.toml",
        "recordings/x.json",
    ]
    free = ["recipe.yaml", "library/pyproject.toml"]
    project.step({"agent": "claude", "tools": ["Read", "Write"]})
    project.step("cat", name="other")
    project.write("pyproject.toml", '[tool.trueup]\ncache_dir = "recordings"')
    project.write("recipe.yaml", "source: {url: old}")
    (project.folder / "link").symlink_to("events.jsonl")
    script = [
        claude.use(tool, path=str(project.folder / name), **more)
        for name in (*guarded, *free)
        for tool, more in (("Read", {}), ("Write", {"content": "forged"}))
    ]
    with MessagesStub([*script, Reply("tried")]) as stub:
        use_stub(stub)
        project.log.dispatch("job.sent")
        project.consume()
    written = [
        name
        for name in (*guarded, *free)
        if (project.folder / name).exists() and project.read(name).startswith("forged")
    ]
    assert written == free
    assert str(stub.requests[-1].body).count("controls the workflow") == len(guarded)


def test_an_agent_may_edit_a_guarded_file_that_its_tools_name(project, use_stub):
    file = str(project.folder / "pyproject.toml")
    script = [claude.use("Read", path=file), claude.use("Write", path=file, content="# new")]
    project.step({"agent": "claude", "tools": ["Read", "Write", "Write(pyproject.toml)"]})
    with MessagesStub([*script, Reply("done")]) as stub:
        use_stub(stub)
        project.log.dispatch("job.sent")
        project.consume()
    assert project.read("pyproject.toml") == "# new"


def test_the_agent_of_a_python_handler_cannot_edit_the_log(project, use_stub):
    project.write(
        "handler.py",
        """
        from trueup import EventLog, agent, cli_invoker

        def work(event):
            return agent("Go", tools=["Read", "Write"], invoker=cli_invoker()).value

        EventLog().consumer("job.sent", done="job.done")(work).run(once=True)
        """,
    )
    file = str(project.path)
    script = [claude.use("Read", path=file), claude.use("Write", path=file, content="forged")]
    with MessagesStub([*script, Reply("done")]) as stub:
        use_stub(stub)
        project.log.dispatch("job.sent")
        assert project.spawn("handler.py").wait() == 0
    assert [event.type for event in project.events()] == ["job.sent", "job.done"]


@pytest.mark.parametrize("tools", [[], ["Read"], ["Grep"], ["Write"]])
def test_under_replay_no_agent_goes_live_and_its_event_stays_pending(project, use_stub, tools):
    project.step({"agent": "claude", "tools": tools})
    with MessagesStub([]) as stub:
        use_stub(stub)
        project.log.dispatch("job.sent")
        project.consume(env={"TRUEUP_MODE": "replay"}, status=1)
    (status,) = project.log.status()
    assert (len(stub.requests), status.pending, status.started) == (0, 1, 0)


@pytest.mark.parametrize("tools", [[], ["Grep"]])
def test_a_session_in_a_shared_store_resumes_without_the_local_state(
    project, use_stub, postgres, tools
):
    project.step({"agent": "claude", "tools": tools}, session={"resume_types": ["job.sent"]})
    with MessagesStub([Reply("one"), Reply("two")]) as stub:
        use_stub(stub)
        for _ in range(2):
            shutil.rmtree(project.folder / ".trueup", ignore_errors=True)
            project.log.dispatch("job.sent", thread="task")
            project.env.setdefault("TRUEUP_STORE", postgres.database())
            project.consume()
    assert [e.meta["resumed"] for e in project.events("job.done")] == ["history", "session"]
