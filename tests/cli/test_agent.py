"""``trueup agent``, on the real CLIs."""

import json
import subprocess
import sys
from contextlib import ExitStack
from typing import get_args

import pytest

from support.agent_clis import COST, Claude, Pi, clean_environment
from support.agent_rigs import Rig, survivors
from support.commands import trueup
from support.messages_stub import HttpError, Reply
from support.waiting import eventually
from trueup.agents.errors import AgentKind
from trueup.cli.output import EXIT_BY_CLASS, EXIT_BY_KIND

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "schema.json").write_text(json.dumps(SCHEMA))
    return tmp_path / "work"


@pytest.fixture
def cli(request, tmp_path):
    with ExitStack() as stack:
        yield Rig(getattr(request, "param", Claude()), tmp_path / "home", stack)


def prepare(cli, script):
    env = clean_environment(cli.home)
    invoker = cli.invoker(*script, then=HttpError(401))
    return [
        "agent",
        "--agent",
        cli.name,
        "--bin",
        invoker.bin,
        "-m",
        invoker.model,
    ], env | invoker.env


def step(cli, work, *arguments, script=(), stdin=""):
    command, env = prepare(cli, script)
    done = trueup(*command, *arguments, cwd=work, env=env, stdin=stdin)
    return done.returncode, json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("cli", [Claude(), Pi()], indirect=True, ids=["claude", "pi"])
def test_the_result_is_json_and_its_session_resumes(cli, work):
    script = [
        Reply("\x1b[2J", *cli.use("Bash", command="echo a,b c").blocks),
        cli.answer({"score": 4}),
    ]
    arguments = (
        "-s",
        "schema.json",
        "-t",
        "Read,Bash(echo a,b:*)",
        "-v",
        "--export-session",
        "s.json",
    )
    status, result, progress = step(cli, work, *arguments, script=script, stdin="alpha")

    assert (status, result["ok"], result["value"]) == (0, True, {"score": 4})
    assert result["tool_counts"] == {"Bash": 1}
    assert result["usage"]["cost_usd"] == pytest.approx(2 * COST)
    assert "tool Bash echo" in progress
    assert "\x1b" not in progress

    id = result["session"]["id"]
    for start, is_same in ((["-r", id], True), (["-r", "s.json", "--fork"], False)):
        _, resumed, _ = step(cli, work, "Go on", *start, script=[Reply("fine")])
        assert (resumed["value"], resumed["session"]["id"] == id) == ("fine", is_same)
        assert "alpha" in cli.sent()


@pytest.mark.parametrize("is_shared", [False, True], ids=["folder", "postgres"])
def test_a_step_replays_and_resumes_from_its_store_in_another_folder(
    is_shared, cli, work, tmp_path, request
):
    store = request.getfixturevalue("postgres").database() if is_shared else tmp_path / "store"
    (other := tmp_path / "other").mkdir()
    _, live, _ = step(cli, work, "alpha", "--store", str(store), script=[Reply("first")])
    status, again, _ = step(cli, other, "alpha", "--store", str(store), "--mode", "replay")

    assert (status, again["value"], live["cached"], again["cached"]) == (0, "first", False, True)
    resume = "--store", str(store), "-r", again["session"]["id"]
    assert step(cli, other, "Go on", *resume, script=[Reply("second")])[1]["value"] == "second"
    assert "alpha" in cli.sent()


@pytest.mark.parametrize(
    ("arguments", "script", "status", "kind"),
    [
        (["-t", "Bsah"], [], 2, "config"),
        (["-s", "schema.json", "--max-repairs", "0"], [Reply("no")], 3, "invalid_output"),
        ([], [], 6, "auth"),
        (["--mode", "replay"], [], 8, "cache_miss"),
        ([], [Reply('{"trueup_failure": {"status": "incomplete"}}')], 10, "incomplete"),
        (["--timeout", "0.001"], [], 14, "timeout"),
        (["--bin", "./nowhere"], [], 16, "cli_missing"),
        (["--continue"], [], 18, "unknown_session"),
    ],
)
def test_a_failure_is_json_too_with_its_own_status(cli, work, arguments, script, status, kind):
    code, result, said = step(cli, work, "Go", *arguments, script=script)

    assert (code, result["ok"], result["error"]["kind"]) == (status, False, kind)
    assert said.startswith(f"trueup: {kind}: ")


def test_every_kind_has_a_status_of_its_own():
    statuses = [*EXIT_BY_KIND.values(), *EXIT_BY_CLASS.values()]
    assert len(set(statuses)) == len(statuses)
    assert set(get_args(AgentKind)) <= EXIT_BY_KIND.keys()


def test_sigterm_stops_the_agent_and_still_prints_the_cost(cli, work):
    command, env = prepare(cli, [cli.use("Bash", command="touch started; sleep 300")])
    with subprocess.Popen(
        [sys.executable, "-m", "trueup", *command, "Go", "-t", "Bash"],
        cwd=work,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        eventually((work / "started").exists)
        process.terminate()
        result = json.loads(process.communicate()[0])

    assert (process.returncode, result["error"]["kind"]) == (130, "cancelled")
    assert result["usage"]["cost_usd"] == pytest.approx(COST)
    assert survivors(work) == []
