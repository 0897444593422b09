import json
import shlex
import shutil

import pytest

from support.components import ROOT
from support.flows import Project, edit, served, snapshot, write
from support.provider_server import Fail, ProviderServer


@pytest.fixture
def trueup(tmp_path):
    with ProviderServer(served) as server:
        yield Project(tmp_path, server)


def next_commands(text):
    return [shlex.split(line)[1:] for line in text.partition("Next:")[2].strip().splitlines()]


def test_the_example_runs_from_its_recordings_with_no_request(trueup, tmp_path):
    leftovers = shutil.ignore_patterns("out", ".trueup")
    shutil.copytree(ROOT / "examples/pipeline", tmp_path / "pipeline", ignore=leftovers)
    paused = trueup("run", "pipeline/flow.py", status=75).stdout
    assert "0 sent (0 tokens), 12 replayed" in paused
    approve, resume = next_commands(paused)
    trueup(*approve)
    assert "is in out/report.md" in trueup(*resume).stdout
    report = (tmp_path / "pipeline/out/report.md").read_text()
    assert "- T-3: The app crashes when you open the settings page" in report
    assert trueup.server.seen == []


def test_a_new_project_goes_from_init_to_gc(trueup, tmp_path):
    trueup.server.script = lambda seen: json.dumps(
        {"category": "other", "summary": seen.prompt.splitlines()[3]}
    )
    (run,) = next_commands(trueup("init", "-m", "llamacpp/m").stdout)
    before = snapshot(tmp_path)
    assert trueup.json("plan", "flow.py").items() >= {"replayed": 0, "new": 2, "unknown": 1}.items()
    assert (snapshot(tmp_path), trueup.json("runs")) == (before, [])
    first = trueup.json(*run, status=75)
    assert list(first["checkpoints"]) == ["review"]
    assert trueup.json("approve", first["run_id"][-8:], "review")["next"] == first["next"][-1:]
    assert trueup.json("resume", "flow:dag")["status"] == "done"
    assert "- other: My parcel has not arrived." in (tmp_path / "out/report.md").read_text()

    edit(tmp_path / "tickets.json", "has not", "never")
    assert trueup.json("init")["created"] == []
    assert "+ user: 'My parcel never arrived.'" in trueup("explain", "flow.py", "sort@T-2").stdout
    assert trueup.json("explain", "flow.py", "sort@T-1")["status"] == "replayed"
    assert "sort     1         1" in trueup("plan", "flow.py").stdout
    trueup("run", "flow.py", "-t", "sort")
    assert len(trueup.server.seen) == 3
    diff = trueup.json("diff")
    assert (diff["changed"], diff["removed"]) == (["tickets", "sort@T-2", "sort"], ["report"])
    assert "changed  sort@T-2" in trueup("diff", first["run_id"], "last").stdout
    assert "sort     done    2/2    2      1" in trueup("runs", "last").stdout

    assert "Would remove 1 run, 0 results, 1 recording" in trueup("gc", "--keep", "1").stdout
    assert first["run_id"] in trueup("runs").stdout
    assert trueup.json("gc", "--keep", "1", "--yes")["runs"] == [first["run_id"]]
    assert len(trueup.json("runs")) == 1


def test_cron_can_tell_pending_failed_and_done_apart(trueup, tmp_path):
    flow = """
        from trueup import Dag, LLMCaller, RetryPolicy
        print("noise")
        nightly = Dag(LLMCaller("llamacpp/m"))

        @nightly.node(retry=RetryPolicy(2, 0))
        def ask(ctx):
            print("more noise")
            return [ctx.call("hello"), dict(ctx.params)]
    """
    write(tmp_path, {"my flow.py": flow})
    trueup.server.script = [Fail(503), Fail(503, message="down \x1b[2J"), "fine"]
    pending = trueup("run", "my flow.py", "-p", "n=1", "-p", "s=text", status=75).stdout
    assert "attempt 1 failed, and the next is due at" in pending
    (resume,) = next_commands(pending)
    failed = trueup(*resume, status=1).stdout
    assert next_commands(failed) == [resume]
    assert "\x1b" not in failed
    assert trueup.json(*resume)["artifacts"] == {"ask": ["fine", {"n": 1, "s": "text"}]}


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        ("", ["run", "nope.py"], "There is no file nope.py"),
        ("x = 1\n1 / 0", ["run", "flow.py"], "division by zero"),
        ("a = Dag(); b = Dag()", ["plan", "flow.py"], "flow.py:NAME with one of: a, b"),
        ("dag = Dag(); dag.node('a')(lambda a: 1)", ["run", "flow.py"], "cycle: a -> a"),
        ("dag = Dag()", ["resume", "flow.py"], "There are no runs"),
        ("", ["approve", "123", "review"], "There is no run '123'"),
    ],
)
def test_bad_input_is_named_and_exits_with_2(trueup, tmp_path, source, arguments, cause):
    write(tmp_path, {"flow.py": f"from trueup import Dag\n{source}"})
    assert cause in trueup(*arguments, status=2).stderr
