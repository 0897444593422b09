"""What an evidence policy leaves of an agent step."""

import itertools
import json
import re

import pytest

from support.agent_rigs import Verdict
from support.flows import stored_bytes
from trueup import (
    AgentError,
    AgentResponse,
    EvidencePolicy,
    LLMCaller,
    Reply,
    Session,
    agent,
)
from trueup.messages import ToolCall
from trueup.testing import ScriptedInvoker, ScriptedTransport

KEY = "sk-planted-0123456789abcdef"
FIELDS = ("request", "response", "stderr", "trajectory")


@pytest.fixture(autouse=True)
def planted(work, monkeypatch):
    monkeypatch.setenv("PLANTED_API_KEY", KEY)


def marks(folder):
    stored = stored_bytes(folder)
    assert KEY.encode() not in stored
    return set(re.findall(r"MARK-([a-z]+)", stored.decode(errors="replace")))


POLICIES = [
    *(EvidencePolicy(*[level] * 4) for level in ("full", "redacted", "hash_only")),
    *(EvidencePolicy(**{field: "hash_only"}) for field in FIELDS),
]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_each_field_governs_recordings_sessions_and_receipts(work, policy):
    def script(request):
        if "crash" in request.task:
            return AgentResponse(error=AgentError(f"exited with status 1: MARK-stderr {KEY}"))
        if request.tools_off:
            return {"score": 1}
        request.control.permit("Bash", {"command": f"MARK-trajectory {KEY}"})
        return f"MARK-response {KEY}"

    invoker = ScriptedInvoker(script)
    options = {"invoker": invoker, "output": Verdict, "cache_dir": "kept", "evidence": policy}
    for cached, once in itertools.product((False, True), (False, True)):
        result = agent(f"MARK-request {KEY}", once="a" if once else None, **options)
        assert (result.value, result.cached) == (Verdict(score=1), cached)
        result = agent("MARK-request crash", once="b" if once else None, **options)
        assert result.error.kind == "crashed"
    kept = {field for field in FIELDS if getattr(policy, field) == "full"}
    assert marks(work) == (kept if len(kept) == 4 else kept - {"stderr"})


def test_a_withheld_session_goes_on_in_memory_replays_and_never_starts_afresh(work):
    invoker = ScriptedInvoker(lambda request: "ok")
    options = {"invoker": invoker, "cache_dir": "kept"}

    def two_steps():
        first = agent("MARK-first", evidence="hash_only", **options)
        return agent("Go on", session=first.session, **options)

    live, replayed = two_steps(), two_steps()
    assert "MARK-first" in invoker.requests[1].transcript
    assert (replayed.cached, replayed.session) == (True, live.session)
    for session in (replayed.session, Session.latest(), Session(live.session.id)):
        error = agent("And more", session=session, **options).error
        assert (error.kind, "evidence policy" in str(error)) == ("unknown_session", True)
    with pytest.raises(AgentError, match="evidence policy"):
        replayed.session.export()
    assert (len(invoker.requests), marks(work)) == (2, set())


@pytest.mark.parametrize("where", ["caller", "step"])
def test_a_models_tool_results_follow_the_trajectory(work, where):
    def look() -> str:
        return "MARK-result"

    policy = {"evidence": EvidencePolicy(trajectory="redacted")}
    calling = Reply("", "tool_calls", tool_calls=(ToolCall("1", "look", json.dumps({})),))
    own, given = (policy, {}) if where == "caller" else ({}, policy)
    caller = LLMCaller(ScriptedTransport([calling, "ok"]), "kept", **own)
    for cached in (False, True):
        assert agent("Look", tools=[look], invoker=caller, **given).cached is cached
    assert marks(work) == set()


def test_the_claude_cli_keeps_no_copy_of_a_withheld_transcript(claude, work):
    result = claude.run(claude.answer({"score": 1}), prompt="MARK-prompt", evidence="redacted")
    assert "MARK-prompt" in result.session.transcript
    assert marks(work.parent) == set()
