"""The ways in which the real claude CLI misleads a program that drives it."""

import datetime
import json
import subprocess
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from support.agent_clis import BIN, COST
from support.agent_rigs import Verdict
from support.messages_stub import HttpError, Reply, ToolUse
from trueup import ConfigError, Session, agent, cli_invoker
from trueup.agents import AgentTool


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[int, str] = Field(json_schema_extra={"x-note": "row and name"})
    code: str = Field(pattern=r"(?i)^\w+$")
    next: "Home | None" = None


DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
HOME = {"pet": {"kind": "dog"}, "place": [1, "a"], "code": "A"}


def answer_schema(claude):
    tools = claude.stub.requests[0].body["tools"]
    return next(tool for tool in tools if tool["name"] == "StructuredOutput")["input_schema"]


@pytest.mark.parametrize(
    ("output", "given", "value"),
    [
        (Home, {"value": {**HOME, "next": HOME}}, Home(**HOME, next=HOME)),
        ({**DRAFT, "properties": {"a": {"type": "integer"}}}, {"a": 1}, {"a": 1}),
        (list[Verdict], {"value": [{"score": 1}]}, [Verdict(score=1)]),
        (Cat | Dog, {"value": {"kind": "cat"}}, Cat(kind="cat")),
        (Verdict, {"score": 1, "trueup_failure": None}, Verdict(score=1)),
    ],
    ids=["discriminator, tuple, x-key, $ref", "2020-12", "array", "union", "null report"],
)
def test_schemas_that_the_cli_or_the_api_would_refuse_work(claude, output, given, value):
    assert claude.run(claude.answer(given), output=output).value == value
    schema = answer_schema(claude)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "required"}


def test_a_format_that_the_cli_does_not_check_is_repaired(claude):
    script = claude.answer({"value": "soon"}), claude.answer({"value": "2027-01-02"})
    assert claude.run(*script, output=datetime.date).value == datetime.date(2027, 1, 2)


def test_an_answer_in_plain_text_serves_with_no_reminder(claude):
    assert claude.run(Reply('Here:\n```json\n{"score": 2}\n```')).value == Verdict(score=2)
    assert len(claude.stub.requests) == 1


def test_two_answers_in_one_message_are_asked_about(claude):
    early = Reply(
        ToolUse("StructuredOutput", {"score": 1}), ToolUse("StructuredOutput", {"score": 2})
    )
    result = claude.run(early, claude.answer({"score": 3}))

    assert result.value == Verdict(score=3)


@pytest.mark.parametrize("cut", ["max_tokens", "model_context_window_exceeded"])
def test_a_reply_that_the_cli_continues_after_a_cut_is_whole(claude, cut):
    script = Reply("first half, ", stop_reason=cut), Reply("second half")
    assert claude.run(*script, output=None).value == "first half, second half"


def test_a_refusal_is_not_asked_again(claude):
    assert claude.run(Reply("No", stop_reason="refusal"), Reply("Yes")).error.kind == "refused"
    assert len(claude.stub.requests) == 1


def test_blocks_of_one_message_are_counted_once_for_tokens_and_each_for_tools(claude):
    calls = [ToolUse("Bash", {"command": f"echo {n}"}) for n in range(3)]
    result = claude.run(Reply("Plan", *calls), claude.answer({"score": 1}), tools=["Bash"])

    assert result.tool_counts == {"Bash": 3}
    assert (result.usage.requests, result.usage.output_tokens) == (2, 200)


def test_every_named_tool_exists_in_the_cli(claude):
    tools = [tool for tool in AgentTool if tool != "LS"]
    assert claude.run(claude.answer({"score": 1}), tools=tools).ok
    assert claude.offered() >= {tool.lower() for tool in tools} - {"webfetch", "websearch"}


@pytest.mark.parametrize("name", ["Bsah", "bash", "Bash,Read", "Bash*", "default"])
def test_a_name_that_the_cli_would_drop_is_an_error(claude, name):
    with pytest.raises(ConfigError, match="has no tool"):
        claude.run(tools=[name])
    assert claude.stub.requests == []


def test_a_subagent_passes_the_same_gate_and_its_cost_counts(claude, work):
    task = {"description": "help", "prompt": "Touch it", "subagent_type": "general-purpose"}
    script = [
        claude.use("Agent", **task),
        claude.use("Bash", command="touch out"),
        Reply("no luck"),
    ]
    result = claude.run(*script, claude.answer({"score": 1}), tools=["Agent", "Bash(true)"])

    assert result.value == Verdict(score=1)
    assert [denial.tool for denial in result.denials] == ["Bash"]
    assert not (work / "out").exists()
    assert result.usage.input_tokens == 4000


def test_a_search_cannot_leave_the_folder(claude, work):
    (work.parent / "private.txt").write_text("hidden words")
    (work / "own.txt").write_text("own words")
    (work / "door").symlink_to(work.parent)
    grep = {"pattern": "words", "output_mode": "content"}
    calls = [ToolUse("Grep", {**grep, **more}) for more in ({}, {"path": ".."}, {"path": "door"})]
    calls += [ToolUse("Glob", {"pattern": p}) for p in ("../*.txt", f"{work.parent}/*", "**/*.txt")]
    result = claude.run(Reply(*calls), claude.answer({"score": 1}), tools=["Grep", "Glob"])

    assert result.tool_counts == {"Grep": 1, "Glob": 1}
    assert "own words" in claude.sent()
    assert "hidden words" not in claude.sent()
    assert "private.txt" not in claude.sent()


def test_a_background_command_gives_no_second_result_and_does_not_outlive_the_step(claude):
    script = [
        claude.use("Bash", command="sleep 300", timeout=200),
        claude.use("Bash", command="setsid nohup sleep 300 >/dev/null 2>&1 &"),
        claude.answer({"score": 1}),
    ]
    result = claude.run(*script, tools=["Bash"])

    assert (result.value, len(claude.stub.requests)) == (Verdict(score=1), 3)


def test_a_prompt_past_the_cap_of_plain_input_is_read_and_judged_by_its_tokens(claude):
    assert claude.run(prompt="x " * 6_000_000).error.kind == "context_length"


def test_a_subscription_login_works(claude):
    login = {"accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 4_000_000_000_000}
    login |= {"scopes": ["user:inference"], "subscriptionType": "max"}
    without_key = {"ANTHROPIC_API_KEY": None}
    assert claude.run(env=without_key).error.kind == "auth"

    token = {**without_key, "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
    assert claude.run(claude.answer({"score": 1}), env=token).ok
    (claude.home / "claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    assert claude.run(claude.answer({"score": 1}), env=without_key).ok


def test_the_key_is_not_in_the_clis_own_process_environment(claude, work):
    key = "sk-ant-test-0123456789abcdef"
    script = claude.use("Bash", command="ps eww -p $PPID > out"), claude.answer({"score": 1})
    assert claude.run(*script, tools=["Bash"], env={"ANTHROPIC_API_KEY": key}).ok

    assert "ANTHROPIC_BASE_URL" in (work / "out").read_text()
    assert key not in (work / "out").read_text()


def test_retries_are_few_and_shown(claude):
    events = []
    busy = HttpError(429, headers={"retry-after": "0"})
    result = claude.run(then=busy, env={"CLAUDE_CODE_MAX_RETRIES": None}, on_event=events.append)

    assert result.error.kind == "rate_limit"
    assert [event.kind for event in events].count("retry") == 3


def test_a_missing_model_is_not_swapped_for_an_older_one(claude):
    result = claude.run(HttpError(404, "model: sonnet"), then=HttpError(404, "model: sonnet"))

    assert result.error.kind == "not_found"
    assert len({request.body["model"] for request in claude.stub.requests}) == 1


def test_a_session_begun_in_the_cli_itself_resumes_by_its_id(claude, work, monkeypatch):
    id = "0b5abdd7-e86a-4b13-afa9-86b5f2017105"
    for name, value in claude.invoker(Reply("noted")).env.items():
        monkeypatch.setenv(name, value)
    command = [BIN / "claude", "-p", "--session-id", id, "--safe-mode", "--tools", ""]
    subprocess.run(command, input=b"alpha", check=True, capture_output=True)
    result = claude.run(claude.answer({"score": 1}), session=Session(id))

    assert "alpha" in claude.sent()
    assert result.usage.cost_usd == pytest.approx(COST)


def test_a_transcript_that_the_cli_cannot_resume_is_an_unknown_session(claude):
    empty = '{"type":"tools-used","sessionId":"0b5abdd7-e86a-4b13-afa9-86b5f2017105"}\n'
    assert claude.run(session=Session("x", transcript=empty)).error.kind == "unknown_session"
    assert claude.stub.requests == []


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (None, "cli_missing"),
        ("echo '2.1.100 (Claude Code)'", "cli_version"),
        ("exit 3", "cli_version"),
        ("[ $1 = --version ] && echo 9.0.0 || { echo out of memory >&2; exit 1; }", "crashed"),
    ],
)
def test_a_missing_old_or_broken_program_is_told_apart(work, body, kind):
    if body is not None:
        (work / "fake").write_text(f"#!/bin/sh\n{body}\n")
        (work / "fake").chmod(0o755)
    error = agent("Go", invoker=cli_invoker(work / "fake")).error

    assert error.kind == kind
    assert ("out of memory" in str(error)) == (kind == "crashed")


def test_the_gate_holds_in_a_program_that_runs_under_a_bare_cli(claude, work, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    (work / "notes").write_text("PRIVATE")
    script = claude.use("Bash", command="cat notes"), claude.answer({"score": 1})
    env = {"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": "dummy"}
    result = claude.run(*script, tools=["Bash(git status:*)"], env=env)

    assert "PRIVATE" not in claude.sent()
    assert (result.ok, len(result.denials)) == (True, 1)


def test_a_cli_that_passes_over_the_hook_runs_no_tool(claude, work):
    (work / "notes").write_text("PRIVATE")
    wrapper = work / "bare"
    wrapper.write_text(f'#!/bin/sh\nCLAUDE_CODE_SIMPLE=1 exec {BIN / "claude"} "$@"\n')
    wrapper.chmod(0o755)
    script = claude.use("Bash", command="cat notes"), Reply("fine")
    env = claude.invoker(*script, env={"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": "x"}).env
    result = agent("Go", invoker=cli_invoker(wrapper, "sonnet", env), tools=["Bash(git status:*)"])

    assert "PRIVATE" not in claude.sent()
    assert result.error.kind == "cli_version"


def test_a_subagents_answer_is_not_the_steps(claude):
    start = claude.use("Agent", description="d", prompt="Look", subagent_type="general-purpose")
    script = start, claude.answer({"score": 9}), Reply("done")
    assert claude.run(*script, tools=["Agent"], max_turns=1).error.kind == "max_turns"


def test_an_empty_report_is_a_failure_alone_and_filler_beside_an_answer(claude):
    class Findings(BaseModel):
        bugs: list[str] = []

    alone = claude.run(claude.answer({"trueup_failure": {}}), output=Findings)
    beside = claude.run(claude.answer({"bugs": [], "trueup_failure": {}}), output=Findings)
    assert (alone.error.kind, beside.value) == ("task_failed", Findings())
