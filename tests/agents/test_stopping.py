"""Timeouts, cancellation and killed parents, on the real CLIs. Each rig checks for survivors."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from support.agent_clis import COST
from support.agent_rigs import Verdict, survivors
from support.messages_stub import Hang, Reply
from support.waiting import eventually
from trueup import Cancel, agent, aio
from trueup.agents.step import AgentStep
from trueup.agents.task import Task
from trueup.calls.io import BLOCKING
from trueup.runtime import run
from trueup.store.receipts import Receipts

# One child in a session of its own, one that ignores SIGTERM, and one with no environment.
STUBBORN = (
    "setsid nohup sleep 300 >/dev/null 2>&1 & (trap '' TERM; sleep 300) & env -i sleep 300 & "
    "touch started; sleep 300"
)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def once_there(file, act):
    watcher = threading.Thread(target=lambda: (eventually(file.exists), act()))
    watcher.start()
    yield
    watcher.join()


def time_out_at(kind):
    """A deadline that passes at an event, however slow the machine is."""

    def on_event(event):
        if event.kind == kind:
            on_event.control.extend(0.5)
        elif event.kind == "salvage":
            on_event.control.extend(60)

    return on_event


def run_to_a_timeout(cli, *script, at, **options):
    on_event = time_out_at(at)
    step = AgentStep(
        Task("Go", Verdict, {"invoker": cli.invoker(*script), "on_event": on_event, **options})
    )
    on_event.control = step.control
    return run(step.finish(BLOCKING))


def test_a_timeout_keeps_the_cost_and_the_session_and_offers_a_salvage(cli, work):
    script = cli.use("Bash", command=STUBBORN), cli.use("Bash", command="touch late")
    result = run_to_a_timeout(cli, *script, cli.answer({"score": 5}), at="tool", tools=["Bash"])

    assert (result.ok, result.value, result.error.kind) == (False, None, "timeout")
    assert result.salvage == Verdict(score=5)
    assert result.usage.cost_usd == pytest.approx(3 * COST)
    assert not (work / "late").exists()
    assert survivors(work) == []
    assert cli.run(cli.answer({"score": 6}), session=result.session).ok
    assert "touch started" in cli.sent()


def test_a_stream_that_stalls_times_out_and_so_does_its_salvage(cli, monkeypatch):
    monkeypatch.setattr("trueup.agents.live.SALVAGE_LEAST", 0.3)
    result = cli.run(then=Hang('{"score": 1}'), timeout=2)

    assert (result.error.kind, result.salvage) == ("timeout", None)


def assert_cancelled(result, work):
    assert (result.error.kind, result.salvage) == ("cancelled", None)
    assert result.usage.cost_usd == pytest.approx(COST)
    assert "touch started" in result.session.transcript
    assert survivors(work) == []


def test_a_token_cancels(cli, work):
    cancel = Cancel()
    with once_there(work / "started", cancel.cancel):
        result = cli.run(cli.use("Bash", command=STUBBORN), tools=["Bash"], cancel=cancel)

    assert_cancelled(result, work)
    assert len(cli.stub.requests) == 1


def test_ctrl_c_stops_the_agent_and_is_raised_with_the_result(cli, work):
    with (
        once_there(work / "started", lambda: os.kill(os.getpid(), signal.SIGINT)),
        pytest.raises(KeyboardInterrupt) as caught,
    ):
        cli.run(cli.use("Bash", command=STUBBORN), tools=["Bash"])

    assert_cancelled(caught.value.result, work)


def test_cancelling_the_task_stops_the_agent(cli, work):
    async def main():
        invoker = cli.invoker(cli.use("Bash", command=STUBBORN))
        task = asyncio.create_task(aio.agent("Go", invoker=invoker, tools=["Bash"]))
        await asyncio.to_thread(eventually, (work / "started").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.result

    assert_cancelled(asyncio.run(main()), work)


def test_a_cli_that_answers_nothing_is_killed(claude, work, monkeypatch):
    monkeypatch.setattr("trueup.agents.driver.INTERRUPT_GRACE", 0.2)
    cancel = Cancel()
    freeze = claude.use("Bash", command="kill -STOP $PPID; touch started; sleep 300")
    with once_there(work / "started", cancel.cancel):
        result = claude.run(freeze, tools=["Bash"], cancel=cancel)

    assert result.error.kind == "cancelled"
    assert result.usage.input_tokens == 1000


def stop_at_random(cli, way, delay, draw):
    def reply(request):
        if "Time is up" in json.dumps(request.body):
            return cli.answer({"score": 1})
        return draw.choice(
            [cli.use("Bash", command=c) for c in (STUBBORN, STUBBORN, "true")] + [Hang("so")]
        )

    options = {"invoker": cli.invoker(then=reply), "tools": ["Bash"], "output": Verdict}
    if way == "timeout":
        return agent("Go", timeout=delay, **options)
    if way == "token":
        cancel = Cancel()
        threading.Timer(delay, cancel.cancel).start()
        return agent("Go", cancel=cancel, **options)
    events = []
    if way == "ctrl-c":
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))

        def follow(event):
            events.append(event)
            if event.kind == "start":
                timer.start()

        with pytest.raises(KeyboardInterrupt):
            agent("Go", on_event=follow, **options)
    else:
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(aio.agent("Go", on_event=events.append, **options), delay))
    return events[-1].result


@pytest.mark.soak
def test_stops_at_random_moments_leave_no_process(cli, tmp_path):
    draw = random.Random(cli.name)
    for number in range(50 if os.environ.get("TRUEUP_SOAK") else 4):
        way = ("timeout", "token", "ctrl-c", "task")[number % 4]
        result = stop_at_random(cli, way, 0.05 + 2.5 * draw.random() ** 2, random.Random(number))

        assert result.error.kind == ("timeout" if way == "timeout" else "cancelled")
        assert survivors(tmp_path) == []
        assert list((cli.home / "tmp").glob("trueup-agent-*")) == []


PARENT = """
import sys
from trueup import agent, cli_invoker, pi_invoker

name, program, once = sys.argv[1:]
invoker = cli_invoker(program) if name == "claude" else pi_invoker(program, model="stub/m")
result = agent("Deploy", invoker=invoker, tools=["Bash"], once=once)
print(result.value if result.ok else result.error.kind)
"""


def parent(cli, invoker, once):
    command = [sys.executable, "-c", PARENT, cli.name, invoker.bin, once]
    env = {**os.environ, **invoker.env}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def deploying(cli, command):
    def reply(request):
        is_done = "tool_result" in json.dumps(request.body["messages"])
        return Reply("deployed") if is_done else cli.use("Bash", command=command)

    return cli.invoker(then=reply)


def test_a_killed_parent_leaves_no_process_and_its_once_step_waits_for_a_decision(cli, work):
    invoker = deploying(cli, f"echo x >> effects; [ -e started ] && exit; {STUBBORN}")
    with parent(cli, invoker, "deploy") as first:
        eventually((work / "started").exists)
        first.kill()
    eventually(lambda: survivors(work) == [])

    assert parent(cli, invoker, "deploy").communicate()[0] == "outcome_unknown\n"
    assert (work / "effects").read_text() == "x\n"
    assert list((cli.home / "tmp").glob("trueup-agent-*")) == []

    Receipts.local().resolve("once:deploy", "retry", "it was rolled back")
    assert [parent(cli, invoker, "deploy").communicate()[0] for _ in "12"] == ["deployed\n"] * 2
    assert (work / "effects").read_text() == "x\nx\n"


@pytest.mark.soak
def test_killing_the_parent_at_random_moments_never_repeats_the_effect(cli, work):
    draw = random.Random(cli.name)
    for number in range(25 if os.environ.get("TRUEUP_SOAK") else 1):
        effects = work / f"effects{number}"
        invoker = deploying(cli, f"echo x >> {effects}; sleep 0.3")
        with parent(cli, invoker, str(number)) as first:
            time.sleep(draw.uniform(0, 2))
            first.kill()
        said = parent(cli, invoker, str(number)).communicate()[0]
        eventually(lambda: survivors(work) == [])

        runs = effects.read_text().count("x") if effects.exists() else 0
        assert (said, runs) in {
            ("deployed\n", 1),
            ("outcome_unknown\n", 1),
            ("outcome_unknown\n", 0),
        }
