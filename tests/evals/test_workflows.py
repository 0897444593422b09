from itertools import count
from pathlib import Path

import pytest

from support.experiments import EXAMPLES, as_is, calling, counting, exact
from trueup import (
    AgentSpec,
    AgentTask,
    Budget,
    ConfigError,
    Dag,
    ProviderError,
    RetryPolicy,
    Usage,
    agent,
)
from trueup.agents import AgentResponse
from trueup.evals import Variant, Workflow, bench
from trueup.testing import ScriptedInvoker


def invoking():
    numbers = count()
    return ScriptedInvoker(
        lambda request: AgentResponse(str(next(numbers)), usage=Usage(10, 2, cost_usd=0.25))
    )


@pytest.mark.parametrize("cache", ["off", "auto"])
def test_a_workflow_keeps_seeds_apart_and_counts_every_nodes_cost(cache):
    dag = Dag(counting())

    @dag.node
    def words(ctx):
        return ctx.params["example"]["text"].split()

    @dag.map(over=words, cache=cache)
    async def picked(word, ctx):
        return await ctx.call_validated(word, int)

    @dag.node
    def least(picked):
        return min(picked)

    first, again = (bench([Variant("a", dag)], EXAMPLES[:1], as_is, seeds=3) for _ in range(2))
    assert len({cell.score for cell in first.cells}) == 3
    assert (again, again.usage.requests) == (first, 0)
    assert again.variants["a"].cost_usd == pytest.approx(0.06)
    assert dag.runs() == []


def publishing(sent):
    dag = Dag()

    @dag.node
    def draft(ctx):
        ctx.write("out.txt", str(ctx.params["example"]["n"] + ctx.params.get("shift", 0)))
        ctx.effect("notify", sent.append, "draft")

    @dag.node
    def read(draft, ctx):
        return int(ctx.read_text("out.txt"))

    @dag.node
    def review(read, ctx):
        return ctx.checkpoint("review", read)

    @dag.node
    def fetched(ctx):
        return ctx.effect("fetch", int) + 1

    return dag


def test_cells_write_no_file_and_run_no_effect():
    Path("out.txt").write_text("mine")
    dag = publishing(sent := [])
    shifted = Workflow(dag, "read", params={"shift": 1})
    report = bench([Variant("a", Workflow(dag, "read")), Variant("b", shifted)], EXAMPLES, exact)
    assert [summary.score.mean for summary in report.variants.values()] == [1, 0]
    assert (sent, Path("out.txt").read_text()) == ([], "mine")


@pytest.mark.parametrize(("node", "cause"), [("review", "checkpoint"), ("fetched", "no effect")])
def test_a_workflow_that_needs_a_person_or_an_effect_is_missing_and_not_wrong(node, cause):
    (cell,) = bench([Variant("a", Workflow(publishing([]), node))], EXAMPLES[:1], exact).cells
    assert cell.status == "missing"
    assert cause in cell.error.message


def test_a_workflow_with_two_ends_must_name_its_output():
    with pytest.raises(ConfigError, match=r"'a'.*review, fetched"):
        bench([Variant("a", publishing([]))], EXAMPLES, exact)


def test_a_nodes_failure_scores_zero_and_a_transient_one_is_retried_at_once():
    dag = Dag(calling([ProviderError("Busy.", retry_after=0), "1", "0"]))

    @dag.node(retry=RetryPolicy(max_attempts=3))
    def inverse(ctx):
        return 1 / ctx.call_validated(ctx.params["example"]["text"], int)

    report = bench([Variant("a", dag)], EXAMPLES[:2], as_is, workers=1)
    assert [cell.status for cell in report.cells] == ["scored", "subject_failed"]


@pytest.mark.parametrize(("make", "usd"), [(invoking, 0.75), (counting, 0.03)])
def test_an_agent_step_keeps_seeds_apart_and_is_counted_once(make, usd):
    invoker = make()
    step = Variant("a", lambda e, ctx: agent("Pick.", output=int, invoker=invoker).unwrap())
    first, again = (bench([step], EXAMPLES[:1], as_is, seeds=3) for _ in range(2))
    assert sorted(cell.score for cell in first.cells) == [0, 1, 2]
    assert (again, again.usage.requests) == (first, 0)
    assert again.variants["a"].cost_usd == first.usage.cost_usd == pytest.approx(usd)


def test_the_budget_stops_agents():
    invoker = invoking()
    step = Variant("a", lambda e, ctx: agent(e["text"], output=int, invoker=invoker).value)
    report = bench([step], EXAMPLES, as_is, budget=Budget(usd=0.6), workers=1)
    assert len(invoker.requests) == 3
    assert set(report.variants["a"].missing) == {"budget"}
    assert bench([step], EXAMPLES, as_is).is_complete


def editing(invoker, tools=()):
    dag = Dag(counting())

    @dag.node
    def draft(ctx):
        return ctx.call(ctx.params["example"]["text"])[:0]

    @dag.agent(invoker=invoker, spec=AgentSpec(tools=tools))
    def edit(draft):
        files, publish = {"draft.md": f"Draft{draft}"}, {"draft.md": "out/final.md"}
        return AgentTask("Pick.", output=int, files=files, publish=publish)

    @dag.node
    def checked(edit, ctx):
        assert ctx.read_text("out/final.md") == "Draft"
        return edit

    return dag


@pytest.mark.parametrize(
    ("make", "tools", "usd"),
    [(invoking, (), 0.78), (invoking, ("Bash",), 0.78), (counting, (), 0.06)],
)
def test_agent_nodes_keep_seeds_apart_are_counted_and_publish_nothing(make, tools, usd):
    variants = [Variant("a", editing(make(), tools))]
    first, again = (bench(variants, EXAMPLES[:1], as_is, seeds=3) for _ in range(2))
    assert sorted(cell.score for cell in first.cells) == [0, 1, 2], first.notes
    assert (again, again.usage.requests) == (first, 0)
    assert again.variants["a"].cost_usd == first.usage.cost_usd == pytest.approx(usd)
    assert not Path("out").exists()


def test_an_agent_node_that_the_budget_stopped_is_missing():
    variants = [Variant("a", editing(invoking()))]
    budget = Budget(tokens=100)
    summary = bench(variants, EXAMPLES, as_is, 2, budget=budget, workers=1).variants["a"]
    assert (set(summary.missing), summary.subject_failures) == ({"budget"}, {})
    assert bench(variants, EXAMPLES, as_is, 2).is_complete
