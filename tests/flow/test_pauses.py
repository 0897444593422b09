"""Checkpoints and retries: the two ways in which a run becomes pending."""

import asyncio
import time

import pytest

from support.flows import make_dag, snapshot, with_items, write
from trueup import ConfigError, Dag, ProviderError, RetryPolicy


def test_a_checkpoint_pauses_one_item_and_only_its_dependants_wait(tmp_path):
    dag, bodies = Dag(root=tmp_path), []
    with_items(dag, list("abc"))

    @dag.map(over="items", key=str)
    def each(item, ctx):
        bodies.append(item)
        return item if item == "a" else ctx.checkpoint("review", {"item": item})

    dag.node("after")(lambda each: each)
    dag.node("beside")(lambda items: len(items))
    run = dag.run()
    assert (run.status, set(run.artifacts)) == ("pending", {"items", "beside"})
    assert run.checkpoints == {"review@b": {"item": "b"}, "review@c": {"item": "c"}}
    dag.approve(run.run_id, "review@c", {"note": "fine"})
    assert dag.resume(run.run_id).status == "pending"
    dag.approve(run.run_id, "review", False)
    assert dag.resume(run.run_id).artifacts["after"] == ["a", False, {"note": "fine"}]
    assert sorted(bodies) == list("abbcc")


def test_an_approval_is_bound_to_its_run_and_payload(tmp_path):
    dag, payload = Dag(root=tmp_path), ["first"]
    dag.node("gate")(lambda ctx: ctx.checkpoint("review", payload))
    run = dag.run()
    dag.approve(run.run_id, "review")
    assert dag.run().status == "pending"
    payload[0] = "second"
    assert dag.resume(run.run_id).checkpoints == {"review": ["second"]}
    dag.approve(run.run_id, "review", None)
    assert dag.resume(run.run_id).artifacts == {"gate": None}


def test_an_approval_is_given_once_and_only_to_what_waits(tmp_path):
    dag = Dag(root=tmp_path)
    for name in "ab":
        dag.node(name)(lambda ctx: ctx.checkpoint("review"))
    run_id = dag.run(workers=1).run_id
    with pytest.raises(ConfigError, match=r"No checkpoints named 'typo'.*a:review, b:review"):
        dag.approve(run_id, "typo")
    dag.approve(run_id, "a:review")
    dag.approve(run_id, "a:review")
    with pytest.raises(ConfigError, match="already answered with True"):
        dag.approve(run_id, "a:review", False)
    assert dag.resume(run_id).artifacts == {"a": True}


def test_a_body_cannot_catch_its_way_past_a_checkpoint(tmp_path):
    dag, done = Dag(root=tmp_path), []

    @dag.node
    def stubborn(ctx):
        try:
            ctx.checkpoint("review")
        except BaseException:
            ctx.effect("mail", done.append, 1)

    @dag.node
    async def grouped(ctx):
        async def ask():
            ctx.checkpoint("inner")

        async with asyncio.TaskGroup() as group:
            group.create_task(ask())

    run = dag.run()
    assert (run.status, done, set(run.checkpoints)) == ("pending", [], {"review", "inner"})


@pytest.fixture
def clock(monkeypatch):
    now = [1_900_000_000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it slept"))
    return now


def retried(tmp_path, script, policy, **options):
    dag, requests = make_dag(tmp_path, script, **options)
    dag.node("ask", retry=policy)(lambda ctx: ctx.call("hello"))
    return dag, requests


def test_retries_follow_a_fixed_schedule_with_retry_after_as_a_floor(tmp_path, clock):
    waits = [None, 1, None, None, 500]
    script = [ProviderError("busy", kind="rate_limit", retry_after=wait) for wait in waits]
    dag, requests = retried(tmp_path, [*script, "at last"], RetryPolicy(6, 10, 3, 100))
    run = dag.run()
    for sent, delay in enumerate([10, 30, 90, 100, 500], 1):
        assert (run.status, run.due - clock[0]) == ("pending", delay)
        clock[0] += delay - 1
        assert (dag.resume(run.run_id).status, len(requests)) == ("pending", sent)
        clock[0] += 1
        run = dag.resume(run.run_id)
    assert run.artifacts == {"ask": "at last"}


def test_a_run_fails_when_its_attempts_are_spent_and_each_left_a_record(tmp_path, clock):
    down = ProviderError("down", kind="server")
    dag, requests = retried(tmp_path, lambda _: down, RetryPolicy(2, 0))
    run = dag.run()
    segments = {p: data for p, data in snapshot(tmp_path).items() if p.name.startswith("0000")}
    run = dag.resume(run.run_id)
    assert (run.status, run.failures["ask"]["kind"], len(requests)) == ("failed", "server", 2)
    history = [(entry["attempt"], entry["status"]) for entry in run.history("ask")]
    assert history == [(1, "running"), (1, "retrying"), (2, "running"), (2, "failed")]
    assert segments
    assert segments.items() <= snapshot(tmp_path).items()


@pytest.mark.parametrize("error", [ProviderError("no", kind="bad_request"), ZeroDivisionError()])
def test_only_transient_failures_are_retried(tmp_path, error):
    run = retried(tmp_path, [error], RetryPolicy())[0].run()
    assert (run.status, run.due) == ("failed", None)


def test_with_no_policy_a_transient_failure_fails_the_run(tmp_path):
    dag, _ = retried(tmp_path, [ProviderError("down")], None, caller={"retries": 0})
    assert dag.run().status == "failed"


def test_an_approval_of_a_model_with_a_set_holds_in_another_process(project):
    flow = """
        from pydantic import BaseModel
        from trueup import Dag

        class Tagged(BaseModel):
            tags: set[str]

        dag = Dag()
        dag.node("a")(lambda ctx: ctx.checkpoint("go", Tagged(tags=set("abcdefgh"))))
    """
    write(project.root, {"flow.py": flow})
    project("run", "flow.py", status=75, PYTHONHASHSEED="1")
    project("approve", "last", "go")
    assert project.json("resume", "flow.py", PYTHONHASHSEED="2")["artifacts"] == {"a": True}
