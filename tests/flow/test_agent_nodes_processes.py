"""Receipts and slots, with programs that are killed."""

import os
import signal
import tempfile
import time
from multiprocessing import get_context

import pytest

from support.agent_flows import Summary, acting, editing, shout
from support.commands import python
from support.waiting import eventually
from trueup import AgentSpec, AgentTask, AmbiguousAttemptError, Dag
from trueup.flow import OutputConflict

SHELL = {"tools": ["Bash"]}
FORK = get_context("fork")


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temp")))
    return folder


def test_a_shell_task_runs_once_in_each_run_and_never_under_replay(tmp_path, monkeypatch):
    (tmp_path / "final").write_text("a person's")
    dag, requests = editing(tmp_path, spec=SHELL, publish={"draft.md": "final"})
    with pytest.raises(OutputConflict) as raised:
        dag.run()
    (tmp_path / "final").unlink()
    assert dag.resume(raised.value.run_id).artifacts["edit"] == Summary(title="done")
    assert ((tmp_path / "final").read_text(), len(requests), dag.plan().new) == ("TEXT", 1, 1)
    assert (dag.run().status, len(requests)) == ("done", 2)
    monkeypatch.setenv("TRUEUP_MODE", "replay")
    assert ([dag.run().status, dag.run().status], len(requests)) == (["done", "done"], 2)


def test_a_failed_shell_task_is_repeated_only_after_a_decision(tmp_path):
    deeds = [shout, lambda folder: (folder / "stray").touch()]
    dag, requests = editing(tmp_path, lambda folder: deeds.pop()(folder), spec=SHELL)
    run = dag.run()
    assert "wrote 'stray'" in dag.resume(run.run_id).failures["edit"]["message"]
    assert len(requests) == 1
    dag.resolve(run.run_id, "edit", "retry", "it did no harm")
    assert (dag.resume(run.run_id).status, len(requests)) == ("done", 2)


def killed_in_its_agent(root, spec):
    parent = os.getpid()

    def deed(folder):
        return shout(folder) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    dag, requests = editing(root, deed, spec=spec)
    (child := FORK.Process(target=dag.run)).start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    return dag, requests, dag.runs()[0].run_id


def test_a_killed_confined_task_runs_again_and_its_folder_is_swept(tmp_path, temp):
    dag, requests, run_id = killed_in_its_agent(tmp_path, None)
    assert len(list(temp.glob("trueup-stage-*/work/draft.md"))) == 1
    assert (dag.resume(run_id).status, len(requests)) == ("done", 1)
    assert list(temp.glob("trueup-stage-*")) == []


@pytest.mark.parametrize(("action", "title"), [("retry", "done"), ("done", "mine"), ("fail", None)])
def test_a_killed_shell_task_is_ambiguous_until_it_is_resolved(tmp_path, action, title):
    dag, requests, run_id = killed_in_its_agent(tmp_path, SHELL)
    for again in (dag.run, lambda: dag.resume(run_id)):
        with pytest.raises(AmbiguousAttemptError, match="agent task of edit"):
            again()
    dag.resolve(run_id, "edit", action, "I looked", {"title": title} if action == "done" else None)
    assert dict(dag.resume(run_id).artifacts) == ({"edit": Summary(title=title)} if title else {})
    assert len(requests) == (tmp_path / "out/final.md").exists() == (action == "retry")


INTERRUPTED = """
import os, signal, time
from trueup import AgentTask, Dag
from trueup.testing import ScriptedInvoker

def script(request):
    print(*os.listdir(request.cwd), flush=True)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
dag = Dag()
dag.agent("edit", invoker=ScriptedInvoker(script))(lambda: AgentTask("Go", files={"a": ""}))
dag.run()
"""


def test_ctrl_c_leaves_no_staged_folder(tmp_path, temp):
    done = python("-c", INTERRUPTED, cwd=tmp_path, env={"TMPDIR": str(temp)})
    assert (done.stdout, done.stderr.split()[-1]) == ("a\n", "KeyboardInterrupt")
    assert list(temp.iterdir()) == []


def crowd(root, deed, name, items, slots, **spec):
    dag = Dag(root=root, name=name, agent_slots=slots)
    dag.node("items")(lambda: list(range(items)))
    node = dag.agent("work", over="items", invoker=acting(deed), spec=AgentSpec(**spec))
    node(lambda item: AgentTask(f"{name} {item}", output=Summary))
    return dag


def test_waiting_for_a_slot_does_not_use_up_the_timeout(tmp_path):
    dag = crowd(tmp_path, lambda _: time.sleep(0.2), "flow", 8, 1, timeout=1.2)
    assert dag.run().status == "done"


def test_eight_processes_share_two_slots_while_holders_are_killed(tmp_path):
    (inside := tmp_path / "inside").mkdir()
    doomed = set()

    def deed(folder):
        (mark := inside / f"{os.getpid()}-{folder.parent.name}").touch()
        pids = [int(each.name.partition("-")[0]) for each in inside.iterdir()]
        holders = [pid for pid in pids if not (tmp_path / f"killed-{pid}").exists()]
        with (tmp_path / "counts").open("a") as counts:
            counts.write(f"{len(holders)}\n")
        time.sleep(60 if doomed else 0.05)
        mark.unlink()

    def main(number):
        doomed.update([number] if number < 4 else [])
        # Those that are killed have one task, so that none of theirs begins after the mark.
        run = crowd(tmp_path, deed, f"flow{number}", 1 if doomed else 6, 2).run(workers=3)
        assert run.status == "done"

    children = [FORK.Process(target=main, args=(number,), daemon=True) for number in range(8)]
    try:
        for child in children:
            child.start()
        victims = children[:4]
        while victims:
            eventually(lambda: any(list(inside.glob(f"{v.pid}-*")) for v in victims))
            time.sleep(0.15)
            victim = next(v for v in victims if list(inside.glob(f"{v.pid}-*")))
            (tmp_path / f"killed-{victim.pid}").touch()
            victim.kill()
            victims.remove(victim)
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [-signal.SIGKILL] * 4 + [0] * 4
    finally:
        for child in children:
            child.kill()
    counts = list(map(int, (tmp_path / "counts").read_text().split()))
    assert (len(counts), max(counts)) == (28, 2)
