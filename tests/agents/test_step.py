"""A step's own logic, on invokers that start no process."""

import asyncio
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.agent_rigs import Verdict
from trueup import (
    AgentResponse,
    Cancel,
    ConfigError,
    ProviderError,
    Session,
    Usage,
    agent,
    aio,
    cli_invoker,
)
from trueup.store.receipts import Receipts
from trueup.testing import ScriptedInvoker

KEY = "sk-test-0123456789abcdef"


def counting(identity="scripted"):
    invoker = ScriptedInvoker(lambda request: {"score": len(invoker.requests)}, identity)
    return invoker


def score(invoker, prompt="Judge it", **options):
    options = {"output": Verdict, "cache_dir": "recordings", **options}
    result = agent(prompt, invoker=invoker, **options)
    return result.value.score if result.ok else result.error.kind


def test_a_correction_goes_to_the_same_conversation_with_tools_off():
    invoker = ScriptedInvoker(["no idea", Verdict(score=2)])
    result = agent("Judge it", invoker=invoker, output=Verdict, tools=["Read"])

    first, second = invoker.requests
    assert result.value == Verdict(score=2)
    assert "score: integer" in first.prompt
    assert (first.tools, first.tools_off, second.tools_off) == (("Read",), False, True)
    assert second.prompt.startswith("Correction 1 of 2")
    assert "no idea" in second.transcript


def test_a_users_invoker_needs_one_method_and_unknown_cost_stays_unknown():
    class Mine:
        def invoke(self, request):
            return AgentResponse(request.task.upper(), tool_counts={"Bash": 2})

    result = agent("quiet", invoker=Mine())
    assert (result.value, result.tool_counts, result.session) == ("QUIET", {"Bash": 2}, None)
    assert result.usage.cost_usd is None
    with pytest.raises(ConfigError, match="needs an identity"):
        agent("quiet", invoker=Mine(), cache_dir="recordings")


def test_a_check_on_text_only_accepts_or_rejects_and_its_bugs_propagate():
    def is_short(text):
        if len(text) > 3:
            raise ValueError("be brief")

    assert (
        agent("Go", invoker=ScriptedInvoker(["longer", "ok"]), extra_check=is_short).value == "ok"
    )
    with pytest.raises(ZeroDivisionError):
        agent("Go", invoker=ScriptedInvoker(["ok"]), extra_check=lambda text: 1 / 0)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (ScriptedInvoker.gives_up("no access"), "task_failed"),
        (
            f"Sorry.\n```json\n{ScriptedInvoker.gives_up('half', incomplete=True)}\n```",
            "incomplete",
        ),
        ("{trueup_failure: {status: 'incomplete', reason: 'half'}}", "incomplete"),
        ('{"score": 0, "trueup_failure": "no access"}', "task_failed"),
        ('{"score": 1, "trueup_failure": null}', 1),
        ('{"score": 1, "note": "not {\\"trueup_failure\\": 1}"}', 1),
    ],
)
def test_a_report_of_failure_is_never_taken_for_a_value(reply, kind):
    assert score(ScriptedInvoker([reply])) == kind


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": ["Raed"]}, "Did you mean 'Read'"),
        ({"tools": "Bash"}, "must be a list"),
        ({"tools": ["Bash(git $x:*)"]}, "cannot be enforced"),
        ({"tools": ["Bash(git * main)"]}, "cannot be enforced"),
        ({"tools": ["WebSearch(x)"]}, "can be enforced"),
        ({"tools": ["mcp__notes__add"]}, "mcp="),
        ({"mcp": {"notes": {"command": "x"}}}, "No tool of the MCP server"),
        ({"mcp": {"notes": "x"}}, "has neither"),
        ({"reads": "*.py"}, "must be a list"),
        ({"cwd": "nowhere"}, "not a folder"),
        ({"timeout": 0}, "more than 0"),
        ({"max_turns": 0}, "at least 1"),
        ({"session": "abc"}, "must be a Session"),
        ({"once": ""}, "once is empty"),
        ({"invoker": "claude"}, "cannot be an invoker"),
        ({"invoker": ""}, "cannot be an invoker"),
        ({"invoker": ScriptedInvoker}, "cannot be an invoker"),
        ({"invoker": ScriptedInvoker([], identity=5)}, "identity must be text"),
        ({"cwd": 5}, "text or a Path"),
        ({"cwd": "~nobody-at-all/x"}, "not a folder"),
        ({"reads": ["a\0"]}, "text or a Path"),
        ({"mcp": {"notes": {"command": ["x"]}}}, "command of the MCP server"),
        ({"mcp": {"notes": {"command": "x", "env": None}}}, "env of the MCP server"),
        ({"mcp": {"notes": {"url": "http://[x"}}}, "not valid"),
        ({"receipts": 7}, "must be a store"),
        ({"store": 7}, "must be a store"),
        ({"project": "no"}, "must be a bool"),
        ({"on_event": asyncio.sleep}, "not async"),
        ({"extra_check": 5}, "must be a function"),
    ],
)
def test_an_argument_that_cannot_work_is_raised_before_anything_starts(options, words):
    with pytest.raises(ConfigError, match=words):
        agent("Go", **{"invoker": ScriptedInvoker([]), **options})


def test_a_step_with_no_tools_replays_like_a_call():
    invoker = counting()
    assert [score(invoker), score(invoker), score(invoker, mode="replay")] == [1, 1, 1]
    assert [score(invoker, system="x"), score(invoker, seed=1), score(invoker, "Other")] == [
        2,
        3,
        4,
    ]
    assert score(counting("scripted/other"), mode="replay") == "cache_miss"


def test_equal_steps_in_flight_share_a_run_unless_they_write():
    def slow(request):
        time.sleep(0.2)
        return {"score": 1}

    for tools, runs in (([], 1), (["Bash"], 3)):
        invoker = ScriptedInvoker(slow)
        with ThreadPoolExecutor() as pool:
            steps = [pool.submit(score, invoker, tools=tools) for _ in range(3)]
        assert ([step.result() for step in steps], len(invoker.requests)) == ([1] * 3, runs)


def test_a_reading_step_replays_only_with_reads_and_until_they_change(work):
    invoker = counting()
    (work / "a.py").write_text("one")
    assert [score(invoker, tools=["Read"]) for _ in "12"] == [1, 2]
    assert "reads=" in str(
        agent("Go", invoker=invoker, tools=["Read"], cache_dir="r", mode="replay").error
    )

    options = {"tools": ["Read"], "reads": ["**/*"]}
    assert [score(invoker, **options) for _ in "12"] == [3, 3]
    (work / "a.py").write_text("two")
    assert score(invoker, **options) == 4
    (work / "b.py").touch()
    assert [score(invoker, **options) for _ in "12"] == [5, 5]


def test_a_file_that_was_read_but_not_declared_also_ends_the_replay(work):
    def read(request):
        assert request.control.permit("Read", {"file_path": "extra"}) is None
        return {"score": int((work / "extra").read_text())}

    invoker = ScriptedInvoker(read)
    for text, runs in (("1", 1), ("1", 1), ("2", 2), ("1", 2)):
        (work / "extra").write_text(text)
        assert score(invoker, tools=["Read"], reads=["*.py"]) == int(text)
        assert len(invoker.requests) == runs


def test_a_writing_step_runs_each_time_and_replays_by_occurrence_only_under_replay(monkeypatch):
    invoker = counting()
    assert [score(invoker, tools=["Bash"]) for _ in "12"] == [1, 2]

    monkeypatch.setenv("TRUEUP_MODE", "replay")
    assert [score(invoker, tools=["Bash"]) for _ in "123"] == [1, 2, "cache_miss"]


def test_project_instructions_and_the_history_enter_the_key(work):
    invoker = counting()
    for text, expected in (("Be kind", 1), ("Be kind", 1), ("Be curt", 2)):
        (work / "AGENTS.md").write_text(text)
        assert score(invoker, project=True) == expected
    sessions = [agent(p, invoker=invoker).session for p in ("alpha", "beta")]
    assert [score(invoker, session=s) for s in (*sessions, sessions[0])] == [5, 6, 5]


def test_project_reads_nothing_outside_the_folder(work):
    (work.parent / "private.md").write_text("hidden words")
    (work / "CLAUDE.md").write_text("See @../private.md and @CLAUDE.md")
    (work / "AGENTS.md").symlink_to(work.parent / "private.md")
    invoker = counting()
    agent("Go", invoker=invoker, project=True)

    assert invoker.requests[0].system.count("See @") == 1
    assert "hidden words" not in invoker.requests[0].system


def test_a_failure_replays_only_under_replay_and_a_provider_error_is_not_recorded():
    invoker = ScriptedInvoker(
        [ProviderError("down"), ScriptedInvoker.gives_up("why"), {"score": 1}]
    )
    assert [score(invoker), score(invoker, mode="replay")] == ["server", "cache_miss"]
    assert score(invoker) == "task_failed"
    error = agent(
        "Judge it", invoker=invoker, output=Verdict, cache_dir="recordings", mode="replay"
    ).error
    assert pickle.loads(pickle.dumps(error)).reason == "why"
    assert score(invoker) == 1


def test_no_credential_reaches_the_disk(work, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    invoker = ScriptedInvoker([f"I saw {KEY}", {"score": 1}])
    assert score(invoker, f"Use {KEY}", tools=["Bash"], once="a") == 1

    files = list(work.rglob("*.json"))
    assert len(files) >= 3
    assert not any(KEY in path.read_text() for path in files)


@pytest.mark.parametrize("mode", ["auto", "refresh", "off", "replay"])
def test_once_returns_the_stored_outcome_in_every_mode(mode):
    invoker = counting()
    first = agent("Go", invoker=invoker, output=Verdict, tools=["Bash"], once="a")
    again = agent("Go", invoker=invoker, output=Verdict, tools=["Bash"], once="a", mode=mode)

    assert (again.value, again.cached, again.session) == (first.value, True, first.session)
    assert again.usage.saved == first.usage
    assert len(invoker.requests) == 1
    assert score(invoker, session=again.session) == 2


def test_once_keeps_a_failure_and_never_reruns_for_a_new_type():
    invoker = ScriptedInvoker([ScriptedInvoker.gives_up("why"), {"score": 1}])
    assert [score(invoker, once="a") for _ in "12"] == ["task_failed"] * 2
    assert score(invoker, once="b") == 1
    assert score(invoker, once="b", output=list[str]) == "already_done"


@pytest.mark.parametrize(
    ("action", "outcome", "expected"),
    [
        ("retry", None, 1),
        ("fail", None, "task_failed"),
        ("done", None, "already_done"),
        ("done", {"score": 9}, 9),
    ],
)
def test_an_unknown_outcome_waits_for_a_decision(action, outcome, expected):
    with pytest.raises(RuntimeError):
        score(ScriptedInvoker([RuntimeError("bug")]), tools=["Bash"], once="a b")
    error = agent("Go", invoker=counting(), once="a b").error
    assert error.kind == "outcome_unknown"
    assert "trueup resolve --once 'a b'" in str(error)

    Receipts.local().resolve("once:a b", action, "I looked", outcome)
    assert score(counting(), tools=["Bash"], once="a b") == expected


def test_once_is_not_used_up_by_a_step_that_never_began():
    from trueup import cli_invoker

    assert score(cli_invoker("/nowhere/claude"), once="a") == "cli_missing"
    assert score(counting(), once="a", session=Session("gone")) == "unknown_session"
    assert score(counting(), once="a") == 1


def test_a_late_answer_is_only_a_salvage_and_a_cancelled_step_never_starts():
    def late(request):
        while not request.control.stopped:
            time.sleep(0.01)
        return {"score": 3}

    result = agent("Go", invoker=ScriptedInvoker(late), output=Verdict, timeout=0.3)
    assert (result.error.kind, result.value, result.salvage) == ("timeout", None, Verdict(score=3))

    cancel = Cancel()
    cancel.cancel()
    assert score(ScriptedInvoker([]), cancel=cancel) == "cancelled"


def test_checks_and_events_run_on_the_callers_thread_under_aio():
    threads = set()

    def note(_):
        threads.add(threading.get_ident())

    def work(request):
        request.control.permit("Bash", {"command": "true"})
        return "done"

    options = {"tools": ["Bash"], "extra_check": note, "on_event": note}
    result = asyncio.run(aio.agent("Go", invoker=ScriptedInvoker(work), **options))
    assert (result.tool_counts, threads) == ({"Bash": 1}, {threading.get_ident()})


def test_an_async_invoker_is_cancelled_at_the_timeout():
    class Slow:
        async def invoke(self, request):
            await asyncio.sleep(0 if request.tools_off else 300)
            return AgentResponse("so far")

    result = asyncio.run(aio.agent("Go", invoker=Slow(), timeout=0.3))
    assert (result.error.kind, result.salvage) == ("timeout", "so far")


def test_a_long_conversation_is_stored_once_and_damage_is_noticed(work):
    session = None
    for _ in range(20):
        session = agent("x" * 1000, invoker=counting(), session=session).session
    files = list(Path(".trueup/sessions/transcripts").iterdir())
    assert sum(map(os.path.getsize, files)) < 2 * len(session.transcript)

    reference = Session.from_json(session.to_json())
    assert score(counting(), session=reference) == 1
    files[0].write_text(files[0].read_text().replace("xx", "xy", 1))
    assert score(counting(), session=reference) == "unknown_session"
    with pytest.raises(ConfigError, match="not the JSON of a session"):
        Session.from_json('{"id": 1}')


@pytest.mark.parametrize(
    "make",
    [
        lambda: Session(None),
        lambda: cli_invoker(bin=None),
        lambda: cli_invoker(env=["GH_TOKEN"]),
        lambda: cli_invoker(env={1: "a"}),
        lambda: AgentResponse({"score": 1}),
        lambda: AgentResponse(error="it broke"),
    ],
)
def test_a_part_that_cannot_work_is_refused_when_it_is_made(make):
    with pytest.raises(ConfigError):
        make()


def test_files_count_even_if_the_folder_of_recordings_holds_them(work):
    invoker, options = counting(), {"tools": ["Grep"], "reads": ["**"], "cache_dir": work}
    (work / "a").write_text("old")
    assert [score(invoker, **options) for _ in range(2)] == [1, 1]
    (work / "a").write_text("new")
    assert score(invoker, **options) == 2


@pytest.mark.parametrize("changes_meanwhile", [False, True])
@pytest.mark.parametrize("name", ["notes.md", ".claude/skills/style/notes.md"])
def test_an_answer_is_reused_only_for_the_contents_that_were_read(work, name, changes_meanwhile):
    (work / ".claude/skills/style").mkdir(parents=True)
    (work / ".claude/skills/style/SKILL.md").write_text("See notes.md")
    file = work / name

    def read(request):
        assert request.control.permit("Read", {"file_path": name}) is None
        text = file.read_text()
        if changes_meanwhile:
            file.write_text("new")
        return text

    options = {"tools": ["Read"], "reads": [], "project": True, "cache_dir": "recordings"}
    for text in ("old", "new"):
        file.write_text(text)
        assert agent("Read", invoker=ScriptedInvoker(read), **options).value == text


def test_once_is_not_used_up_when_a_users_invoker_was_never_asked():
    cancel = Cancel()
    cancel.cancel()
    assert score(counting(), once="job", cancel=cancel) == "cancelled"
    assert score(counting(), once="job") == 1


def test_a_receipts_excerpt_of_the_prompt_holds_no_part_of_a_credential(work, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert score(counting(), "x" * 180 + KEY, once="job") == 1
    assert KEY[:12] not in Receipts.local().get("once:job").about["prompt"]


def test_an_async_invoker_that_heeds_the_stop_keeps_its_cost_and_session():
    class Heedful:
        async def invoke(self, request):
            request.control.cancel.cancel()
            await asyncio.sleep(0.2)
            return AgentResponse(usage=Usage(1, 1, cost_usd=0.5), transcript="so far")

    result = asyncio.run(aio.agent("Go", invoker=Heedful(), cancel=Cancel()))
    assert (result.error.kind, result.usage.cost_usd) == ("cancelled", 0.5)
    assert result.session.transcript == "so far"
