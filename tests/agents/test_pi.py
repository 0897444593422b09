"""The ways in which the real Pi misleads a program that drives it."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.agent_clis import BIN, COST
from support.agent_rigs import Verdict
from support.messages_stub import HttpError, Reply, ToolUse
from trueup import ConfigError, Session, agent, pi_invoker


def test_only_the_exact_version_is_run(pi):
    error = agent("Go", invoker=pi_invoker(BIN / "pi", version="1.11.1")).error
    assert error.kind == "cli_version"
    assert "is version 1.11.0" in str(error)

    for loose in ("^1.11.0", "latest", "0.74.2"):  # that one never says that it has settled
        with pytest.raises(ConfigError, match="must be exact"):
            pi_invoker(version=loose)


def test_a_missing_pi_is_not_installed(work):
    error = agent("Go", invoker=pi_invoker(work / "pi")).error

    assert error.kind == "cli_missing"
    assert "Node 22" in str(error)
    assert not (work / "pi").exists()


def test_a_node_that_is_too_old_is_named_as_the_cause(pi, work):
    (work / "node").write_text("#!/bin/sh\necho 'SyntaxError: no enableCompileCache' >&2; exit 1\n")
    (work / "node").chmod(0o755)
    shutil.copy(BIN / "pi", work / "pi")
    error = agent("Go", invoker=pi_invoker(work / "pi", env={"PATH": str(work)})).error

    assert error.kind == "cli_version"
    assert all(words in str(error) for words in ("SyntaxError", "Node 22"))


def test_the_end_before_a_retry_is_not_the_end_and_the_users_settings_stay(pi):
    events = []
    invoker = pi.invoker(HttpError(529), pi.answer({"score": 1}))
    settings = (pi.home / "pi/settings.json").read_text()
    result = agent("Go", invoker=invoker, output=Verdict, on_event=events.append, max_turns=1)

    assert result.value == Verdict(score=1)
    assert len(result.attempts) == 1
    assert result.usage.cost_usd == pytest.approx(COST)
    assert "retry" in [event.kind for event in events]
    assert (pi.home / "pi/settings.json").read_text() == settings


def test_tools_are_named_either_way_and_counted_as_they_were_named(pi, work):
    script = pi.use("ls"), pi.use("Bash", command="true"), pi.answer({"score": 1})
    result = pi.run(*script, tools=["ls", "Bash", "Glob", "grep", "Edit", "write"])

    assert result.tool_counts == {"ls": 1, "Bash": 1}
    assert pi.offered() == {"ls", "bash", "find", "grep", "edit", "write"}
    with pytest.raises(ConfigError, match="no tool 'WebSearch'"):
        pi.run(tools=["WebSearch"])


def test_a_path_in_any_of_pis_spellings_stays_inside(pi, work):
    (pi.home / "private").write_text("hidden words")
    for name in ("it\u2019s", "a b", "e\u0301"):
        (work / name).symlink_to(pi.home / "private")
    paths = ["~/private", f"file://{pi.home}/private", f"file://{work}/%2E%2E/home/private"]
    paths += ["it's", "a\u00a0b", "\u00e9", f"file://{work}/.\t./home/private"]
    calls = [ToolUse("read", {"path": path}) for path in paths]
    pi.run(Reply(*calls), pi.answer({"score": 1}), tools=["Read"])

    assert "hidden words" not in pi.sent()


def test_a_system_prompt_that_is_a_path_stays_text(pi, work):
    (work / "secret.txt").write_text("hidden words")
    assert pi.run(pi.answer({"score": 1}), system="secret.txt").ok
    assert "hidden words" not in pi.sent()


def test_pi_reads_a_key_that_its_shell_cannot(pi, work):
    invoker = pi.invoker(pi.use("Bash", command="env > out"), Reply("fine"))
    invoker.env["STUB_API_KEY"] = "dummy-0123456789abcdef"
    models = pi.home / "pi/models.json"
    models.write_text(models.read_text().replace('"dummy"', '"$STUB_API_KEY"'))

    assert agent("Go", invoker=invoker, tools=["Bash"]).ok
    assert "STUB_API_KEY" not in (work / "out").read_text()
    invoker.env.clear()
    assert agent("Go", invoker=invoker).error.kind == "auth"


def test_a_whole_mcp_server_with_a_hyphen_can_be_allowed(pi, work):
    server = Path(__file__).parents[1] / "support" / "mcp_server.py"
    servers = {"my-notes": {"command": sys.executable, "args": [str(server), str(work)]}}
    script = pi.use("mcp__my_notes__add"), Reply("fine")
    result = pi.run(*script, prompt="/mcp", output=None, mcp=servers, tools=["mcp__my-notes"])

    assert result.tool_counts == {"mcp__my-notes__add": 1}
    assert (work / "add").exists()


def test_a_model_with_no_price_has_an_unknown_cost_and_takes_no_dollar_budget(pi):
    invoker = pi.invoker(then=Reply("fine"))
    models = pi.home / "pi/models.json"
    data = json.loads(models.read_text())
    del data["providers"]["stub"]["models"][0]["cost"]
    models.write_text(json.dumps(data))

    assert agent("Go", invoker=invoker).usage.cost_usd is None
    assert agent("Go", invoker=invoker, budget=1.0).error.kind == "config"


def test_a_session_of_another_cli_is_refused(pi):
    error = pi.run(session=Session("x", "claude", transcript="{}\n")).error
    assert (error.kind, pi.stub.requests) == ("unknown_session", [])


def test_a_key_that_is_not_pis_own_reaches_it_and_its_shell_only_if_passed(pi, work, monkeypatch):
    for name in ("STRIPE_API_KEY", "GROQ_API_KEY"):
        monkeypatch.setenv(name, "dummy")
    script = pi.use("Bash", command="env > shell; cat /proc/$PPID/environ > pi"), Reply("fine")
    assert pi.run(*script, output=None, tools=["Bash"], env={"LINEAR_API_KEY": "dummy"}).ok

    def keys(file):
        return set(re.findall(r"([A-Z]+)_API_KEY", (work / file).read_text()))

    assert (keys("shell"), keys("pi")) == ({"LINEAR"}, {"LINEAR", "GROQ"})


def test_every_key_of_the_pinned_pis_providers_is_its_own():
    source = BIN.parent / "node_modules/@earendil-works/pi-ai/dist/env-api-keys.js"
    names = re.findall(r'"(\w+_API_KEY)"', source.read_text())
    own = pi_invoker().own_variables
    assert len(names) > 20
    assert [name for name in names if not own.fullmatch(name)] == []


def test_a_call_that_pi_rejects_is_not_counted_as_run(pi):
    script = Reply(ToolUse("Bash", {"command": "true"})), Reply("fine")
    result = pi.run(*script, output=None, tools=["Bash"])
    assert (result.tool_counts, len(result.denials)) == ({}, 1)
