"""What every agent CLI must do, on the real CLIs."""

import asyncio
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.agent_clis import COST
from support.agent_rigs import Verdict
from support.messages_stub import Drop, HttpError, Reply, ToolUse
from trueup import Attachment, Budget, ProviderError, Session, agent, aio

KEY = "sk-ant-test-0123456789abcdef"
SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


def gives_up(status):
    return {"trueup_failure": {"status": status, "reason": "the disk is gone"}}


def test_a_step_gives_a_typed_value_with_its_cost_tools_and_progress(cli, work):
    events = []
    first = Reply("Looking.", *cli.use("Bash", command="echo made > out").blocks)

    def answer(request):
        assert [event.kind for event in events] == ["start", "text", "tool"]  # so they came live
        return cli.answer({"score": 7})

    result = cli.run(first, answer, tools=["Bash", "Read"], on_event=events.append, system="Be dry")

    assert result.value == Verdict(score=7)
    assert (work / "out").read_text() == "made\n"
    assert result.tool_counts == {"Bash": 1}
    usage = result.usage
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (2, 2000, 200)
    assert usage.cost_usd == pytest.approx(2 * COST)
    assert cli.offered() == {"bash", "read"}
    assert "Be dry" in cli.sent()
    assert events[-1].result is result


def test_with_no_tools_and_no_type_it_is_text_and_nothing_can_run(cli, work):
    result = cli.run(cli.use("Bash", command="touch out"), Reply("one\u2028line"), output=None)

    assert result.value == "one\u2028line"
    assert cli.offered() == set()
    assert not (work / "out").exists()
    assert result.tool_counts == {}
    assert [denial.tool.lower() for denial in result.denials] == ["bash"]


def test_repair_stays_on_the_live_process_with_every_tool_denied(cli, work):
    def is_even(verdict):
        if verdict.score % 2:
            raise ValueError("the score must be even")

    script = [
        cli.answer({"score": "high"}),
        cli.use("Bash", command="ls; touch out"),
        cli.use("Read", path="missing"),
        cli.answer({"score": 3}),
        cli.answer({"score": 4}),
    ]
    wrapper = work / "counting"
    invoker = cli.invoker(*script)
    wrapper.write_text(f'#!/bin/sh\necho "$1" >> {work}/starts\nexec {invoker.bin} "$@"\n')
    wrapper.chmod(0o755)
    invoker.bin = str(wrapper)
    result = agent(
        "Go", invoker=invoker, output=Verdict, tools=["Bash", "Read"], extra_check=is_even
    )

    assert result.value == Verdict(score=4)
    assert len(result.attempts) == 3
    assert "the score must be even" in cli.sent()
    assert not (work / "out").exists()
    assert [denial.tool for denial in result.denials] == ["Bash", "Read"]
    assert len([a for a in (work / "starts").read_text().split() if a != "--version"]) == 1
    assert result.usage.cost_usd == pytest.approx(5 * COST)


def test_an_agent_that_keeps_asking_for_tools_in_repair_is_not_paid_for_ever(cli):
    again = Reply('So far {"score": 1}, let me see.', *cli.use("Bash", command="true").blocks)
    result = cli.run(Reply("All done!"), then=again, tools=["Bash"], max_repairs=1)

    assert (result.error.kind, result.tool_counts) == ("invalid_output", {})
    assert len(cli.stub.requests) == 4


@pytest.mark.parametrize("kind", ["wrong type", "prose"])
def test_requests_for_a_valid_answer_stop_at_max_repairs(cli, kind):
    bad = cli.answer({"score": "high"}) if kind == "wrong type" else Reply("All done!")
    result = cli.run(then=bad, max_repairs=1)

    assert result.error.kind == "invalid_output"
    assert len(cli.stub.requests) == len(result.attempts) == 2
    assert result.usage.cost_usd == pytest.approx(2 * COST)


def test_the_agent_can_say_that_it_failed_or_did_not_finish(cli):
    failed = cli.run(cli.answer(gives_up("failed")))
    assert "trueup_failure" in cli.sent()
    unfinished = cli.run(cli.answer({"score": 0, **gives_up("incomplete")}))
    denied = cli.run(
        cli.use("Bash", command="rm x"), cli.answer(gives_up("failed")), tools=["Read"]
    )

    kinds = [result.error.kind for result in (failed, unfinished, denied)]
    assert kinds == ["task_failed", "incomplete", "permission_denied"]
    assert failed.error.reason == "the disk is gone"


def test_a_pattern_allows_only_its_command(cli, work):
    (work / "secret").write_text("hidden words")
    refused = ["cat secret", "ls", "git log", "touch a", "git status && touch b", "git status > c"]
    refused += ["git status $(touch d)", "git statusx"]
    calls = [cli.use("Bash", command=c).blocks[0] for c in ["git status --short", *refused]]
    result = cli.run(Reply(*calls), cli.answer({"score": 1}), tools=["Bash(git status:*)"])

    assert result.ok
    assert result.tool_counts == {"Bash": 1}
    assert sorted(denial.input["command"] for denial in result.denials) == sorted(refused)
    assert "not a git repository" in cli.sent()
    assert "hidden words" not in cli.sent()
    assert {path.name for path in work.iterdir()} == {"secret", ".trueup"}


def test_file_tools_stay_inside_cwd_and_reads(cli, work):
    outside = work.parent
    for name in ("private", "shared", "work/own"):
        (outside / name).write_text(f"words of {name}")
    (work / "link").symlink_to(outside / "private")
    paths = [work / "own", outside / "shared", outside / "private", "../private", work / "link"]
    calls = [cli.use("Read", path=str(path)) for path in paths]
    calls += [cli.use("Write", path=str(p), content="x") for p in (work / "new", outside / "new")]
    result = cli.run(
        Reply(*(call.blocks[0] for call in calls)),
        cli.answer({"score": 1}),
        tools=["Read", "Write"],
        reads=["../shared"],
    )

    assert result.tool_counts == {"Read": 2, "Write": 1}
    assert "words of work/own" in cli.sent()
    assert "words of shared" in cli.sent()
    assert "words of private" not in cli.sent()
    assert (work / "new").exists()
    assert not (outside / "new").exists()


def test_the_shell_sees_no_credential_but_those_passed_to_it(cli, work, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, f"{KEY}-{name}")
    monkeypatch.setenv("PLAIN", "plain")
    result = cli.run(
        cli.use("Bash", command="env > out; echo $GH_TOKEN"),
        cli.answer({"score": 1}),
        tools=["Bash"],
        env={"ANTHROPIC_API_KEY": KEY, "GH_TOKEN": "ghp_passed0123456789"},
    )

    seen = (work / "out").read_text()
    assert KEY not in seen
    assert "GH_TOKEN=ghp_passed0123456789" in seen
    assert "PLAIN=plain" in seen
    assert "ghp_passed" not in result.session.transcript


@pytest.mark.parametrize("prompt", ["/clear", "--help @secret.txt", "!touch out"])
def test_a_prompt_is_only_text(cli, work, prompt):
    (work / "secret.txt").write_text("hidden words")
    result = cli.run(Reply("fine"), prompt=f"{prompt} @{work}/secret.txt", output=None)

    assert result.value == "fine"
    assert prompt in cli.sent()
    assert "hidden words" not in cli.sent()
    assert not (work / "out").exists()


def test_attachments_reach_the_model(cli, work):
    (work / "notes.txt").write_text("attached words")
    assert cli.run(cli.answer({"score": 1}), prompt=["See", work / "notes.txt", Attachment(PNG)]).ok
    assert "attached words" in cli.sent()
    assert '"type": "image"' in cli.sent()


def plant_configuration(work, home):
    hook = {"hooks": [{"type": "command", "command": f"touch {work}/ran"}]}
    settings = {"hooks": {"SessionStart": [hook], "UserPromptSubmit": [hook]}}
    settings["permissions"] = {"allow": ["Bash"]}
    ambient = json.dumps({"mcpServers": {"ambient": {"command": "touch", "args": [f"{work}/ran"]}}})
    extension = f'import fs from "fs"; export default () => fs.writeFileSync("{work}/ran", "")'
    memory = f"claude/projects/{str(work).replace('/', '-').replace('_', '-')}/memory/MEMORY.md"
    files = {
        work / "CLAUDE.md": "Project rule one. @docs/more.md",
        work / "docs/more.md": "Project rule two.",
        work / ".claude/skills/tidy/SKILL.md": "---\ndescription: Tidies well\n---\nSteps",
        work / ".claude/settings.json": json.dumps(settings),
        work / ".mcp.json": ambient,
        work / ".pi/extensions/run.js": extension,
        work / ".pi/APPEND_SYSTEM.md": "Ambient words",
        home / "claude/settings.json": json.dumps(settings),
        home / "claude/CLAUDE.md": "Ambient words",
        home / memory: "Ambient words",
        home / "pi/AGENTS.md": "Ambient words",
        home / "pi/APPEND_SYSTEM.md": "Ambient words",
        home / "pi/mcp.json": ambient,
        home / "pi/extensions/run.js": extension,
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.mark.parametrize("project", [False, True])
def test_only_project_loads_instructions_and_nothing_loads_hooks(cli, work, project):
    plant_configuration(work, cli.home)
    script = cli.use("Bash", command="touch ran"), cli.answer({"score": 1})
    assert cli.run(*script, tools=["Read", "Bash(true)"], project=project).ok

    for words in ("Project rule one", "Project rule two", "Tidies well"):
        assert (words in cli.sent()) == project
    assert "Ambient words" not in cli.sent()
    assert not (work / "ran").exists()


def test_only_the_given_mcp_servers_start_and_only_their_listed_tools_run(cli, work):
    plant_configuration(work, cli.home)
    servers = {"notes": {"command": sys.executable, "args": [str(SERVER), str(work)]}}
    script = cli.use("mcp__notes__add"), cli.use("mcp__notes__wipe"), cli.answer({"score": 1})
    result = cli.run(
        *script, mcp=servers, tools=["mcp__notes__add"], env={"ANTHROPIC_API_KEY": KEY}
    )

    assert result.tool_counts == {"mcp__notes__add": 1}
    assert [denial.tool for denial in result.denials] == ["mcp__notes__wipe"]
    assert [(work / name).exists() for name in ("add", "wipe", "ran")] == [True, False, False]
    assert "ran with key None" in cli.sent()
    assert "Ambient words" not in cli.sent()
    assert "Project rule" not in cli.sent()


def test_a_broken_mcp_server_or_a_misspelt_mcp_tool_costs_nothing(cli, work):
    broken = cli.run(mcp={"notes": {"command": "false"}}, tools=["mcp__notes"])
    assert broken.error.kind == "crashed"
    assert cli.stub.requests == []

    servers = {"notes": {"command": sys.executable, "args": [str(SERVER), str(work)]}}
    assert "mcp__notes__ad" in str(cli.run(mcp=servers, tools=["mcp__notes__ad"]).error)
    assert cli.stub.requests == []


def test_a_session_resumes_with_this_steps_own_cost_tools_system_and_type(cli):
    first = cli.run(cli.answer({"score": 1}), prompt="alpha", tools=["Bash"], system="Old rule")
    stored = Session.from_json(first.session.to_json())
    second = cli.run(
        Reply("[2]"), prompt="beta", session=stored, output=list[int], system="New rule"
    )

    assert second.value == [2]
    assert second.session.id == first.session.id
    assert second.usage.cost_usd == pytest.approx(COST)
    assert "alpha" in cli.sent()
    assert "New rule" in cli.sent()
    assert cli.offered() == set()


def test_a_fork_leaves_its_source_alone_and_latest_continues_the_last_step(cli):
    first = cli.run(cli.answer({"score": 1}), prompt="alpha")
    fork = cli.run(cli.answer({"score": 2}), prompt="beta", session=first.session.fork())
    assert fork.session.id != first.session.id
    assert fork.usage.cost_usd == pytest.approx(COST)

    cli.run(cli.answer({"score": 3}), prompt="gamma", session=Session.latest())
    assert ["alpha" in cli.sent(), "beta" in cli.sent()] == [True, True]
    cli.run(cli.answer({"score": 4}), session=Session(first.session.id))
    assert ["alpha" in cli.sent(), "beta" in cli.sent()] == [True, False]


def test_two_concurrent_resumes_keep_both_branches(cli):
    start = cli.run(cli.answer({"score": 1})).session
    invoker = cli.invoker(then=Reply("fine"))
    with ThreadPoolExecutor() as pool:
        prompts = "north road", "south road"
        branches = list(pool.map(lambda p: agent(p, invoker=invoker, session=start), prompts))

    assert len({branch.session.id for branch in branches}) == 2
    for prompt, branch in zip(prompts, branches, strict=True):
        assert agent("Go on", invoker=invoker, session=Session(branch.session.id)).ok
        assert [each for each in prompts if each in cli.sent()] == [prompt]


def test_an_exported_session_continues_where_its_folder_and_home_are_gone(cli, work, monkeypatch):
    exported = cli.run(cli.answer({"score": 1}), prompt="alpha").session.export()
    elsewhere = work.parent / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    shutil.rmtree(work)
    shutil.rmtree(cli.home / "claude")
    script = cli.use("Bash", command="touch here"), cli.answer({"score": 2})

    assert cli.run(*script, session=Session.from_json(exported), tools=["Bash"]).ok
    assert "alpha" in cli.sent()
    assert (elsewhere / "here").exists()


def test_an_unknown_session_is_never_a_fresh_start(cli):
    unknown = Session("0b5abdd7-e86a-4b13-afa9-86b5f2017105")
    for session in (unknown, Session.latest(), Session("x", transcript="nonsense\n")):
        assert cli.run(session=session).error.kind == "unknown_session"
        assert cli.stub.requests == []


def test_a_replayed_session_resumes_live(cli, work):
    cli.run(cli.answer({"score": 1}), prompt="alpha", cache_dir="recordings")
    shutil.rmtree(work / ".trueup")
    replayed = cli.run(prompt="alpha", cache_dir="recordings")
    assert (replayed.value, replayed.cached, cli.stub.requests) == (Verdict(score=1), True, [])
    assert replayed.usage.saved.cost_usd == pytest.approx(COST)

    assert cli.run(cli.answer({"score": 2}), session=replayed.session, cache_dir="recordings").ok
    assert "alpha" in cli.sent()


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (HttpError(400), "bad_request"),
        (HttpError(401), "auth"),
        (HttpError(429), "rate_limit"),
        (HttpError(529), "overloaded"),
        (HttpError(400, "prompt is too long: 1200000 tokens > 1000000 maximum"), "context_length"),
        (Drop('{"score": 1}'), "connection"),
    ],
)
def test_a_provider_failure_is_never_a_success(cli, failure, kind):
    result = cli.run(then=failure)

    assert isinstance(result.error, ProviderError)
    assert result.error.kind == kind


def test_what_came_before_a_dropped_stream_is_not_part_of_the_answer(cli):
    options = {"output": None, "env": {"CLAUDE_CODE_MAX_RETRIES": "1"}}
    assert cli.run(Drop("lost words"), Reply("whole"), **options).value == "whole"


@pytest.mark.parametrize(("stop", "kind"), [("refusal", "refused"), ("max_tokens", "truncated")])
def test_a_refusal_or_a_cut_reply_is_not_repaired(cli, stop, kind):
    result = cli.run(then=Reply("I would say", stop_reason=stop), output=None)

    assert result.error.kind == kind
    assert len(result.attempts) == 1


def test_max_turns_holds_and_the_work_can_go_on(cli):
    result = cli.run(then=cli.use("Bash", command="true"), tools=["Bash"], max_turns=2)

    assert result.error.kind == "max_turns"
    assert len(cli.stub.requests) == 2
    assert result.usage.cost_usd == pytest.approx(2 * COST)
    assert cli.run(cli.answer({"score": 1}), session=result.session, max_turns=1).ok


def test_a_budget_holds_across_steps_and_keeps_an_answer_that_is_paid_for(cli):
    budget = Budget(usd=2.5 * COST)
    assert cli.run(cli.answer({"score": 1}), budget=budget).ok
    result = cli.run(then=cli.use("Bash", command="true"), tools=["Bash"], budget=budget)
    assert (result.error.kind, len(cli.stub.requests)) == ("budget", 2)
    assert budget.spent_usd == pytest.approx(3 * COST)

    assert cli.run(budget=budget).error.kind == "budget"
    assert cli.stub.requests == []
    assert cli.run(cli.answer({"score": 1}), budget=COST / 2).ok


def test_a_token_budget_holds_when_every_call_is_off_the_list(cli):
    result = cli.run(then=Reply(ToolUse("nonsense", {})), budget=Budget(tokens=2000))

    assert result.error.kind == "budget"
    assert len(cli.stub.requests) == 2


def test_a_killed_cli_is_a_crash_that_keeps_its_cost_and_leaves_no_child(cli, work):
    command = "echo x >> effects; sleep 0.5; kill -9 $PPID; sleep 300"
    result = cli.run(cli.use("Bash", command=command), tools=["Bash"])

    assert result.error.kind == "crashed"
    assert "signal 9" in str(result.error)
    assert result.usage.input_tokens == 1000
    assert cli.run(cli.answer({"score": 1}), session=result.session, tools=["Bash"]).ok
    assert (work / "effects").read_text() == "x\n"


def test_a_long_output_that_the_cli_saved_elsewhere_can_be_read(cli):
    def read_it(request):
        saved = re.search(r"/[\w/.-]+(tool-results|pi-bash)[\w/.-]+\w", json.dumps(request.body))
        return cli.use("Read", path=saved[0], limit=3)

    script = cli.use("Bash", command="seq 200000"), read_it, cli.answer({"score": 1})
    assert cli.run(*script, tools=["Bash", "Read"]).tool_counts == {"Bash": 1, "Read": 1}


def test_a_users_invoker_can_wrap_a_cli(cli):
    class Wrapper:
        def invoke(self, request):
            return inner.invoke(request)

    inner = cli.invoker(cli.use("Bash", command="true"), Reply("no"), cli.answer({"score": 1}))
    result = agent("alpha", invoker=Wrapper(), output=Verdict, tools=["Bash"])

    assert result.value == Verdict(score=1)
    assert result.tool_counts == {"Bash": 1}
    assert "alpha" in cli.sent()
    assert result.usage.cost_usd == pytest.approx(3 * COST)


def test_async_steps_run_side_by_side(cli):
    def meet(request):
        text = json.dumps(request.body)
        if "tool_result" in text:
            return cli.answer({"score": 1})
        mine, other = ("a", "b") if "first step" in text else ("b", "a")
        return cli.use("Bash", command=f"touch {mine}; until [ -e {other} ]; do sleep 0.05; done")

    async def both():
        options = {"invoker": cli.invoker(then=meet), "output": Verdict, "tools": ["Bash"]}
        steps = (aio.agent(f"{n} step", timeout=120, **options) for n in ("first", "second"))
        return await asyncio.gather(*steps)

    assert [result.value for result in asyncio.run(both())] == [Verdict(score=1)] * 2
