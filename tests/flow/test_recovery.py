"""Kills, rival processes, changes and damage."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter

import pytest

from support.commands import environment, interrupt
from support.flows import edit, make_dag, served, write
from support.provider_server import Answer, Stall
from trueup import CorruptRecord, Dag, StoreError
from trueup.flow import RunChanged
from trueup.store.receipts import Receipts

FLOW = """
    import os, time, uuid
    from pydantic import BaseModel
    from trueup import Dag, LLMCaller, StdlibTransport

    class Titled(BaseModel):
        title: str

    dag = Dag(LLMCaller(StdlibTransport({"default": "llamacpp/m"})))

    def log(file, line):
        with open(file, "a") as stream:
            stream.write(line + "\\n")

    def send(name, token):
        time.sleep(0.002)
        log("effects.log", name)
        time.sleep(0.002)
        return name.upper()

    @dag.node
    def token():
        return uuid.uuid4().hex

    @dag.node
    def items(ctx):
        if ctx.params:
            ctx.checkpoint("go")
        return list(range(10))

    @dag.map(over=items, key=str)
    def each(item, token, ctx):
        log("bodies.log", ctx.target)
        titled = ctx.call_validated(f"Title {item}", Titled)
        ctx.write(f"out/{item}.txt", titled.title)
        return [titled, ctx.effect("send", send, ctx.target, token)]

    @dag.scan(over=each, start="")
    def fold(pair, carry, token, ctx):
        log("bodies.log", ctx.target)
        text = ctx.call(f"{carry} {pair[0].title}")
        return text + ctx.effect("send", send, ctx.target, token)

    @dag.node
    def publish(fold, token, ctx):
        ctx.write("out/report.txt", fold)
        return ctx.effect("send", send, ctx.target, token)
"""
TARGETS = [*(f"{node}@{n}" for node in ("each", "fold") for n in range(10)), "publish"]
KILLS = 100 if os.environ.get("TRUEUP_SOAK") else 6


def start(project, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "trueup", *arguments],
        cwd=project.root,
        env=environment(project.root, **project.env),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for(process, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert process.poll() is None or condition(), process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def outcome(project, report):
    del report["artifacts"]["token"]
    return report["artifacts"], {p.name: p.read_text() for p in project.root.glob("out/*")}


@pytest.mark.soak
def test_a_kill_loses_no_finished_call_and_repeats_no_effect(project, tmp_path):
    chance, server = random.Random(6), project.server
    write(tmp_path, {"flow.py": FLOW})
    expected = outcome(project, project.json("run", "flow.py", "-j", "3"))
    whole = Dag(root=tmp_path).get_run(project.json("runs")[0]["run_id"])
    seconds, tally = whole.summary["end"] - whole.manifest["start"], Counter()
    while tally["kills"] < KILLS:
        tally["trials"] += 1
        project.root = root = tmp_path / f"trial{tally['trials']}"
        write(root, {"flow.py": FLOW})
        server.seen.clear()
        process = start(project, "run", "flow.py", "-j", "3")
        # Some way after a random request, so that kills fall all over a run on any machine.
        requests = chance.randrange(21)
        wait_for(process, lambda root=root: list(root.glob(".trueup/runs/*")))
        wait_for(process, lambda requests=requests: len(server.seen) >= requests)
        time.sleep(chance.uniform(0, seconds / 10))
        process.kill()
        process.communicate()
        if process.returncode != -signal.SIGKILL:
            continue
        tally["kills"] += 1
        recorded = {
            json.loads(path.read_text())["request"]["messages"][0]["content"]
            for path in root.glob(".trueup/recordings/*/*.json")
        }
        dag = Dag(root=root)
        run = dag.get_run(next(root.glob(".trueup/runs/*")).stem)
        finished = {target for target, entry in run.latest.items() if entry["status"] == "done"}
        for receipt in Receipts.local(root):
            if receipt.state == "claimed":
                target = receipt.about["target"]
                happened = target in lines(root / "effects.log")
                action, value = ("done", target.upper()) if happened else ("retry", None)
                dag.resolve(run.run_id, target, action, "the log says so", value)
                tally[action] += 1
        assert outcome(project, project.json("resume", "flow.py", "-j", "3")) == expected
        assert sorted(lines(root / "effects.log")) == sorted(TARGETS)
        bodies = Counter(lines(root / "bodies.log"))
        assert all(bodies[target] <= 1 for target in finished)
        sent = Counter(seen.prompt.partition("\n")[0] for seen in server.seen)
        again = {prompt for prompt, times in sent.items() if times > 1}
        assert len(sent) == 20
        assert len(again) <= 3  # one for each worker
        assert not again & recorded
        tally["calls sent again"] += len(again)
    print(dict(tally))


def test_a_kill_inside_an_effect_waits_for_a_decision(project):
    dying = FLOW.replace("return name.upper()", "return os.kill(os.getpid(), 9)")
    write(project.root, {"flow.py": dying})
    project("run", "flow.py", "-j", "1", status=-9)
    assert project.json("runs")[0]["status"] == "interrupted"
    edit(project.root / "flow.py", "os.kill(os.getpid(), 9)", "name.upper()")
    report = project.json("run", "flow.py", status=1)
    assert {t: error["kind"] for t, error in report["failures"].items()} == {
        "each@0": "outcome_unknown"
    }
    assert lines(project.root / "effects.log").count("each@0") == 1


def test_two_processes_resuming_one_run_do_no_work_twice(project):
    write(project.root, {"flow.py": FLOW})
    project("run", "flow.py", "-p", "pause=1", status=75)
    project("approve", "last", "go")
    gate = threading.Event()
    project.server.script = lambda seen: gate.wait(60) and Answer(served(seen))
    first = start(project, "resume", "flow.py", "--json")
    wait_for(first, lambda: project.server.seen)
    second = start(project, "resume", "flow.py", "--json")
    assert any(f"Waiting for process {first.pid}" in line for line in second.stderr)
    assert project.json("runs")[0]["status"] == "running"
    gate.set()
    reports = [json.loads(process.communicate()[0]) for process in (first, second)]
    assert reports[0] == reports[1]
    assert reports[0]["status"] == "done"
    assert len(project.server.seen) == 20
    assert sorted(lines(project.root / "effects.log")) == sorted(TARGETS)
    assert sorted(lines(project.root / "bodies.log")) == sorted(TARGETS[:-1])


def test_ctrl_c_waits_for_no_reply_and_the_run_resumes(project):
    write(project.root, {"flow.py": FLOW})
    project.server.script = [Stall()]
    process = start(project, "run", "flow.py")
    wait_for(process, lambda: project.server.seen)
    interrupt(process)
    assert "trueup resume flow.py" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    project.server.script = served
    run = Dag(root=project.root).get_run(project.json("resume", "flow.py")["run_id"])
    attempts = [(entry["attempt"], entry["status"]) for entry in run.history("each@0")]
    assert attempts == [(1, "running"), (2, "running"), (2, "done")]


def test_an_edit_of_the_code_stops_a_resume_and_a_comment_does_not(project):
    flow = """
        import helpers
        from trueup import Dag
        dag = Dag()

        @dag.node
        def first():
            import late
            return helpers.LIMIT + late.MORE

        @dag.node
        def gate(first, ctx):
            return ctx.checkpoint("go")  # remark
    """
    files = {"helpers.py": "LIMIT = 1", "late.py": "MORE = 1"}
    write(project.root, {"flow.py": flow, **files, "start.py": "import flow; flow.dag.run()"})
    subprocess.run([sys.executable, "-B", "start.py"], cwd=project.root, check=True)
    for name in files:
        edit(project.root / name, "1", "2")
    refusal = project("resume", "flow.py", status=2).stderr
    assert "the code in helpers.py, the code in late.py" in refusal
    write(project.root, {**files, "start.py": "import flow"})
    edit(project.root / "flow.py", "remark", "other remark\n")
    project("approve", "last", "go")
    assert project.json("resume", "flow.py")["artifacts"] == {"first": 2, "gate": True}


def build(root, body=lambda: 1, extra=False, params=None, aliases=None, **caller):
    dag, _ = make_dag(root, caller=caller, params=params, aliases=aliases)
    dag.node("first")(body)
    dag.node("gate")(lambda ctx: [ctx.call("hi", "fast"), ctx.checkpoint("go")])
    if extra:
        dag.node("extra")(lambda: 1)
    return dag


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"body": lambda: 2}, "the code of the node first"),
        ({}, {"body": lambda gate: 1}, "the definition of the node first"),
        ({}, {"extra": True}, r"the node extra \(added\)"),
        ({"extra": True}, {}, "has no node extra"),
        ({}, {"params": {"p": 1}}, "the params of the node"),
        ({}, {"seed": 1}, "the seed of the node"),
        ({}, {"aliases": {"default": "a/b"}}, "the model of the node"),
        ({}, {"aliases": {"fast": "a/b"}}, "the model fast of the node gate"),
    ],
)
def test_a_resume_after_a_change_names_the_cause(tmp_path, before, after, cause):
    run = build(tmp_path, **before).run()
    with pytest.raises(RunChanged, match=cause):
        build(tmp_path, **after).resume(run.run_id)
    assert build(tmp_path, **before).resume(run.run_id).status == "pending"


@pytest.mark.parametrize(
    "pattern", ["runs/*", "logs/*/00000001.json", "logs/*/summary.json", "logs/*/approvals/*"]
)
def test_a_resume_from_damaged_state_names_the_file(tmp_path, pattern):
    dag = build(tmp_path)
    run_id = dag.run().run_id
    dag.approve(run_id, "go")
    (path,) = (tmp_path / ".trueup").glob(pattern)
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for damaged in (b"", whole[:-5], flipped):
        path.write_bytes(damaged)
        with pytest.raises(CorruptRecord, match=path.name):
            dag.resume(run_id)
    path.write_bytes(whole.replace(b'"format":1', b'"format":2', 1))
    with pytest.raises(StoreError, match="newer trueup"):
        dag.resume(run_id)
    path.write_bytes(whole)
    assert dag.resume(run_id).status == "done"


@pytest.mark.parametrize("place", [0, -1])
def test_a_missing_part_of_the_journal_is_damage(tmp_path, place):
    dag = build(tmp_path)
    run_id = dag.run().run_id
    path = sorted(tmp_path.glob(".trueup/logs/*/0*.json"))[place]
    path.unlink()
    with pytest.raises(CorruptRecord, match=f"{path.name} is damaged: it is missing"):
        dag.resume(run_id)


@pytest.mark.parametrize("loss", ["missing", "empty", "missing, though synced"])
def test_a_power_cut_repeats_no_effect(tmp_path, monkeypatch, loss):
    synced, sent, fsync = set(), [], os.fsync

    def noting(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        held.append(os.dup(descriptor))  # so that no other file gets its number
        fsync(descriptor)

    held, dag = [], Dag(root=tmp_path)
    monkeypatch.setattr(os, "fsync", noting)
    dag.node("orders")(lambda: [uuid.uuid4().hex for _ in range(3)])
    dag.map("ship", over="orders", key=str)(lambda order, ctx: ctx.effect("e", sent.append, order))
    run_id = dag.run().run_id
    for path in list(tmp_path.glob(".trueup/**/*.json")):
        if path.stat().st_ino not in synced or ("synced" in loss and path.stem.isdecimal()):
            path.write_bytes(b"") if loss == "empty" else path.unlink()
    for descriptor in held:
        os.close(descriptor)
    if loss == "missing":
        assert set(dag.resume(run_id).artifacts["orders"]) == set(sent)
    else:
        with pytest.raises(CorruptRecord, match="is damaged"):
            dag.resume(run_id)
    assert len(sent) == 3


def test_a_resume_under_another_python_names_both_versions(tmp_path):
    dag = build(tmp_path)
    run = dag.run()
    compiled = dict.fromkeys(run.manifest["nodes"], "other bytecode")
    binding = run.manifest["binding"] | {"the code of the node": compiled}
    manifest, name = run.manifest | {"binding": binding}, f"runs/{run.run_id}.json"
    dag.state.put(name, manifest | {"python": "Python 3.9"})
    with pytest.raises(RunChanged, match=r"began under Python 3\.9, and this is Python 3\.1\d"):
        dag.resume(run.run_id)
    del manifest["python"]  # as in a run of an earlier trueup
    dag.state.put(name, manifest)
    with pytest.raises(RunChanged, match="the code of the node"):
        dag.resume(run.run_id)
