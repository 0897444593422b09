import json
import shutil
import signal
import subprocess
import sys

import pytest

from support.commands import environment, python, trueup
from support.components import ROOT

EXPERIMENT = """
import os, signal
from trueup import LLMCaller, Reply, Usage
from trueup.evals import Judgment, Prompted, Variant
from trueup.testing import ScriptedTransport

HOSTILE = "</script><img src=x onerror=alert(1)>\\x1b[2J"

def model(request):
    with open("sent", "a") as log:
        log.write(".")
    if os.path.getsize("sent") == 7 and "SIGNAL" in os.environ:
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        signal.pause()
    return Reply("1", usage=Usage(10, 2, cost_usd=0.01))

def broken(example, ctx):
    print("chatter")
    if example["id"] == 0:
        raise ValueError(HOSTILE)
    return example["id"] > 1

caller = LLMCaller(ScriptedTransport(model))
variants = [Variant("model", Prompted(caller, "{{text}}", int)), Variant(HOSTILE, broken)]
examples = [{"id": n, "text": f"{n} {HOSTILE}"} for n in range(12)]

def metric(example, output):
    return Judgment(output, HOSTILE)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "experiment.py").write_text(EXPERIMENT)
    return tmp_path


def test_it_prints_a_table_and_writes_json_and_a_page_in_which_text_stays_text(project):
    done = trueup("bench", "experiment.py", "-o", "r.json", "--html", "r.html", cwd=project)
    assert done.returncode == 0, done.stderr
    for fact in ("incumbent", "within noise", "$0.010000", "12 sent", "1 of 24 cells scored 0"):
        assert fact in done.stdout
    assert "\x1b" not in done.stdout
    report = json.loads((project / "r.json").read_text())
    assert (report["format"], len(report["cells"]), report["disagreements"]) == (1, 24, ["0", "1"])
    page = (project / "r.html").read_text()
    assert "<img" not in page
    data = json.loads(page.split('id="data">')[1].split("</script>")[0])
    assert [row["id"] for row in data["rows"]] == ["0", "1"]


def test_missing_cells_give_the_status_75_and_a_rerun_adds_them(project):
    capped = trueup("bench", "experiment.py", "--tokens", "60", "--json", cwd=project)
    assert (capped.returncode, json.loads(capped.stdout)["complete"]) == (75, False)
    assert trueup("bench", "experiment.py", "--seeds", "2", cwd=project).returncode == 0
    assert len((project / "sent").read_text()) == 24


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_experiment_pays_again_only_for_the_request_in_flight(project, number, status):
    command = [sys.executable, "-m", "trueup", "bench", "experiment.py", "-j", "1"]
    killed = subprocess.run(
        command,
        cwd=project,
        env=environment(project, SIGNAL=str(int(number))),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        capture_output=True,
        timeout=60,
    )
    assert killed.returncode == status
    report = json.loads(trueup("bench", "experiment.py", "--json", cwd=project).stdout)
    assert report["this_run"]["saved"]["requests"] == 6
    assert report["variants"][0]["usage"]["cost_usd"] == pytest.approx(0.12)
    assert len((project / "sent").read_text()) == 12 + 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.py"], "no file absent.py"),
        (["string"], "must set variants and examples and metric"),
        (["experiment.py", "-o", "experiment.py"], "must end in .json"),
        (["experiment.py", "--html", "absent/r.html"], "folder that exists"),
    ],
)
def test_a_slip_is_refused_before_any_request(project, arguments, complaint):
    done = trueup("bench", *arguments, cwd=project)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    assert not (project / "sent").exists()


@pytest.mark.parametrize("command", [("-m", "trueup", "bench", "compare.py"), ("evolve.py",)])
def test_the_example_replays_the_scores_that_the_manual_gives(tmp_path, command):
    folder = shutil.copytree(ROOT / "examples/experiment", tmp_path / "copy")
    done = python(*command, cwd=folder, env={"TRUEUP_MODE": "replay"})
    assert done.returncode == 0, done.stderr
    assert done.stdout in (ROOT / "docs/experiments.md").read_text()


def test_a_metric_that_scores_nothing_is_no_success(project):
    (project / "experiment.py").write_text(EXPERIMENT + "metric = lambda example, output: None")
    done = trueup("bench", "experiment.py", cwd=project)
    assert (done.returncode, "metric failed on every output" in done.stderr) == (2, True)
    assert "finite number" in done.stdout
