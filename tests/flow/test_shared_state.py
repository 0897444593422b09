"""Runs, receipts, sessions and agent slots in a store that several machines share."""

import asyncio
import time
from contextlib import suppress

import psycopg
import pytest

from support.calls import scripted, stored_bytes
from support.postgres import PASSWORD
from support.shared_stores import LEASE, Machines, output, query, says
from support.waiting import eventually
from trueup import (
    AmbiguousAttemptError,
    ConfigError,
    Dag,
    LLMCaller,
    PostgresStore,
    Session,
    agent,
    aio,
)
from trueup.flow.run import runs_of
from trueup.flow.state import State
from trueup.store.receipts import Receipts
from trueup.testing import ScriptedInvoker, ScriptedTransport

FLOW = """
    dag = Dag(LLMCaller(ScriptedTransport(lambda _: print("paid") or "draft"), store=URL), name="f")

    def send():
        print("sending")
        return input()

    @dag.node
    def write(ctx):
        return ctx.call("Write")

    @dag.node
    def mail(ctx, write):
        return ctx.effect("send", send)

    try:
        run = dag.resume(dag.runs()[0].run_id) if dag.runs() else dag.run()
        print(run.status, run.artifacts["mail"])
    except AmbiguousAttemptError:
        print("unknown")
"""


@pytest.fixture
def url(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return postgres.database()


@pytest.fixture
def machines(tmp_path, url):
    with Machines(tmp_path, url) as machines:
        yield machines


def sending(machines):
    says(first := machines.start(FLOW), "paid")
    says(first, "sending")
    return first


def last_run(url):
    return next(runs_of(State.on(PostgresStore(url))))


def test_a_run_that_is_held_on_another_machine_is_waited_for_and_cannot_be_resolved(machines, url):
    first = sending(machines)
    second = machines.start(FLOW)
    assert second.stderr.readline().startswith(f"Waiting for process {first.pid} on ")
    time.sleep(LEASE)
    assert last_run(url).status == "running"
    [receipt] = receipts = Receipts(PostgresStore(url))
    with pytest.raises(ConfigError, match="still running"):
        receipts.resolve(receipt.key, "retry", "it looks stuck")
    print("sent", file=first.stdin, flush=True)
    assert output(first) == output(second) == "done sent"


def test_another_machine_finishes_a_killed_run_once_its_effect_is_decided(machines, url, tmp_path):
    sending(machines).kill()
    eventually(lambda: last_run(url).status == "interrupted")
    assert output(machines.start(FLOW)) == "unknown"
    [receipt] = receipts = Receipts(PostgresStore(url))
    receipts.resolve(receipt.key, "done", "it arrived", "by hand")
    assert output(machines.start(FLOW)) == "done by hand"
    assert not list(tmp_path.rglob(".trueup"))
    assert PASSWORD.encode() not in stored_bytes(tmp_path) + b"".join(
        data for (data,) in query(url, "SELECT data FROM trueup_entries")
    )


def test_a_death_on_this_machine_is_seen_without_waiting_for_the_lease(machines, url):
    code = """
        import importlib
        importlib.reload(trueup.store.processes)
        trueup.store.postgres.presence.LEASE = 3600
        trueup.store.receipts.Receipts(PostgresStore(URL)).claim("job", {})
        print("claimed")
        input()
    """
    says(owner := machines.start(code), "claimed")
    receipt = Receipts(PostgresStore(url)).get("job")
    assert receipt.is_running
    owner.kill()
    owner.wait()
    assert not receipt.is_running


def test_an_agent_step_runs_once_in_the_fleet_and_its_session_goes_on_anywhere(machines, url):
    code = """
        result = agent("Ship", invoker=ScriptedInvoker(["shipped"]), store=URL, once="v1")
        print(result.session.to_json())
    """
    session = Session.from_json(output(machines.start(code)))
    invoker = ScriptedInvoker(["and tagged"])
    assert agent("Ship", invoker=invoker, store=url, once="v1").value == "shipped"
    assert agent("Go on", invoker=invoker, store=url, session=Session(session.id)).ok
    assert ["shipped" in request.transcript for request in invoker.requests] == [True]


@pytest.mark.filterwarnings("ignore:raw-call")
@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_that_a_node_calls_keeps_its_receipt_with_the_run(url, is_async):
    dag, options = Dag(state=url, name="f"), {"invoker": ScriptedInvoker(["ok"]), "once": "v1"}

    async def awaited():
        return (await aio.agent("Ship", **options)).value

    dag.node("ship")(awaited if is_async else lambda: agent("Ship", **options).value)
    assert dag.run().artifacts["ship"] == "ok"
    assert Receipts(PostgresStore(url)).get("once:v1").state == "done"


def mailing(action, once=None, **options):
    dag = Dag(scripted([], **options), name="f")
    dag.node("mail")(lambda ctx: ctx.effect("send", action, once=once))
    return dag


def test_moving_a_project_to_a_shared_store_repeats_no_effect(url, machines):
    sent = []
    step = agent("Ship", invoker=ScriptedInvoker(["shipped"]), once="v1")
    for options in ({}, {"store": url}):
        assert mailing(lambda: sent.append(1), "welcome", **options).run().status == "done"
    assert sent == [1]
    elsewhere = 'print(agent("Ship", invoker=ScriptedInvoker([]), store=URL, once="v1").value)'
    assert output(machines.start(elsewhere)) == "shipped"
    assert agent(
        "Go on", invoker=ScriptedInvoker(["ok"]), store=url, session=Session(step.session.id)
    ).ok


def test_moving_an_agent_step_to_a_shared_store_does_not_repeat_it(url):
    invoker = ScriptedInvoker(["shipped"])
    Receipts(PostgresStore(url)).claim("once:v1", {}).release()  # a try that came to nothing
    for store in (None, url):
        assert agent("Ship", invoker=invoker, store=store, once="v1").value == "shipped"


@pytest.mark.parametrize("once", [None, "welcome"])
def test_an_outcome_that_was_unknown_before_the_move_still_waits_for_a_decision(url, once):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mailing(interrupt, once).run()
    sent = []
    moved = mailing(lambda: sent.append(1), once, store=url)
    with pytest.raises(AmbiguousAttemptError):
        moved.run()
    assert sent == []
    moved.resolve(moved.runs()[0].run_id, "mail", "retry", "nothing went out")
    assert (moved.run().status, sent) == ("done", [1])


def test_a_claim_that_is_won_after_its_task_was_cancelled_is_given_back(url):
    receipts, invoker = Receipts(PostgresStore(url)), ScriptedInvoker(["shipped"])
    receipts.get("make the tables")

    async def main():
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK trueup_writers")
            step = asyncio.create_task(aio.agent("Ship", invoker=invoker, store=url, once="v1"))
            while not query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.01)
            step.cancel()
            await asyncio.wait([step])

    asyncio.run(main())
    eventually(lambda: getattr(receipts.get("once:v1"), "state", None) == "open")
    assert agent("Ship", invoker=invoker, store=url, once="v1").value == "shipped"


def test_agent_slots_hold_across_machines_and_come_back_after_a_kill(machines, url):
    code = """
        dag = Dag(state=URL, name=NAME, agent_slots=1)

        @dag.agent(invoker=ScriptedInvoker(lambda _: print("working") or input()))
        def work():
            return AgentTask(NAME)

        print(dag.run().status)
    """
    says(first := machines.start(code, NAME="first"), "working")
    second = machines.start(code, NAME="second")
    print("answer", file=second.stdin, flush=True)
    eventually(lambda: query(url, "SELECT 1 FROM trueup_shares WHERE share ~ 'queue'"))
    assert second.poll() is None
    first.kill()
    assert output(second) == "working\ndone"


def test_a_forced_call_and_a_checkpoint_make_no_query_on_the_event_loop(url):
    on_the_loop = []

    class Watched(PostgresStore):
        def get(self, name):
            self.watch(name)
            return super().get(name)

        def swap(self, name, old, new):
            self.watch(name)
            return super().swap(name, old, new)

        def watch(self, name):
            with suppress(RuntimeError):
                on_the_loop.append((asyncio.get_running_loop(), name))

    dag = Dag(LLMCaller(ScriptedTransport(["draft"]), store=Watched(url)))

    @dag.node
    async def write(ctx):
        draft = await ctx.call("Write")
        return [draft, ctx.checkpoint("read", draft), ctx.checkpoint("send")]

    run_id = dag.run(force=True).run_id
    for name in ("read", "send"):
        dag.approve(run_id, name, name)
        run = dag.resume(run_id)
    assert (run.artifacts["write"], on_the_loop) == (["draft", "read", "send"], [])
