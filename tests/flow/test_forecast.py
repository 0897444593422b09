"""plan, explain and diff."""

import pytest

from support.flows import echo, make_dag, snapshot, with_items
from trueup import Dag, Reply, Usage
from trueup.flow import GraphError


def pipeline(tmp_path, items, script=echo, **options):
    dag, requests = make_dag(tmp_path, script, **options)
    with_items(dag, items)
    dag.map("each", over="items", key="id")(lambda item, ctx: ctx.call("Read:\n" + item["text"]))
    dag.scan("fold", over="each", start="")(lambda item, carry, ctx: ctx.call(carry + item))

    @dag.node
    def publish(fold, ctx):
        ctx.write("out.txt", fold)
        ctx.effect("mail", requests.append, "mail")
        return ctx.read_text("out.txt") == fold or 1 / 0

    return dag, requests


def tickets():
    return [{"id": name, "text": f"ticket {name}"} for name in "abc"]


def counts(plan):
    return plan.replayed, plan.new, plan.unknown


def test_plan_forecasts_with_no_request_effect_or_write(tmp_path):
    dag, requests = pipeline(tmp_path, items := tickets())
    assert counts(dag.plan()) == (0, 3, 2)
    assert (requests, list(tmp_path.iterdir())) == ([], [])
    dag.run()
    (tmp_path / "out.txt").unlink()
    before, usage = snapshot(tmp_path), dag.caller.usage
    assert counts(dag.plan()) == (6, 0, 0)
    assert counts(dag.plan(force="fold@1")) == (4, 1, 2)
    assert counts(dag.plan("each")) == (3, 0, 0)
    items[1]["text"] = "edited"
    plan = dag.plan()
    assert (counts(plan), plan.new_targets) == ((2, 1, 2), ["each@b"])
    assert plan.nodes["fold"].note == "after each"
    assert (len(requests), snapshot(tmp_path), dag.caller.usage) == (7, before, usage)


def test_plan_does_not_guess_past_an_effect_a_checkpoint_or_a_failure(tmp_path):
    dag, _ = make_dag(tmp_path)
    dag.node("effect")(lambda ctx: ctx.call(f"Is {ctx.effect('open', int)} good?"))
    dag.node("nested")(lambda ctx: {"id": ctx.effect("open", int)})
    dag.node("pause")(lambda ctx: ctx.checkpoint("go") and ctx.call("later"))
    dag.node("bug")(lambda: 1 / 0)
    plan = dag.plan()
    assert counts(plan) == (0, 0, 4)
    assert plan.failures == {"bug": "ZeroDivisionError: division by zero"}
    assert plan.nodes["pause"].note == "pauses at the checkpoint go"


def test_explain_names_what_changed(tmp_path):
    dag, _ = pipeline(tmp_path, items := tickets())
    assert dag.explain("each@a").changes == ["no earlier run has it"]
    dag.run()
    assert str(dag.explain("each@b")) == "each@b: replayed"
    items[1]["text"] = "ticket a!"
    explanation = dag.explain("each@b")
    assert explanation.status == "new"
    assert "- user: 'ticket b'\n+ user: 'ticket a!'" in str(explanation)
    assert "each@b is the first such item" in dag.explain("each").changes
    assert "it comes after each@b, which is new" in dag.explain("publish").changes
    with pytest.raises(GraphError, match="no item 'z'"):
        dag.explain("each@z")
    seeded, _ = pipeline(tmp_path, items, caller={"seed": 5})
    assert "What changed: seed" in seeded.explain("each@a").diff
    switched, _ = pipeline(tmp_path, items, aliases={"default": "x/y"})
    assert switched.explain("each@a").changes == [
        "changed: the model, from scripted/default to x/y"
    ]


def test_diff_shows_changed_results_and_the_difference_in_cost(tmp_path):
    def priced(request):
        return Reply(echo(request), usage=Usage(10, 5, cost_usd=0.25))

    dag, _ = pipeline(tmp_path, items := tickets(), priced)
    first = dag.run()
    items[1]["text"] = "edited"
    items[2]["id"] = "d"
    diff = dag.diff(first.run_id, dag.run())
    assert diff.changed == ["items", "each@b", "each", "fold@1", "fold@2", "fold"]
    assert (diff.added, diff.removed, diff.unchanged) == (["each@d"], ["each@c"], 3)
    assert (diff.cost_usd, diff.tokens) == (-0.75, -45)
    assert [usage.cost_usd for usage in diff.whole] == [1.5, 1.5]


def test_a_stored_run_holds_what_a_report_needs(tmp_path):
    dag, _ = pipeline(tmp_path, tickets())
    dag.run()
    run = Dag(root=tmp_path).get_run(dag.run().run_id)
    assert run.manifest["nodes"]["each"].items() >= {"kind": "map", "over": "items"}.items()
    assert run.summary["nodes"] == dict.fromkeys(["items", "each", "fold", "publish"], "done")
    entry = run.latest["each@a"]
    (call,) = entry["calls"]
    assert (call["cached"], call["model"], call["output"]) == (True, "scripted/default", "text")
    assert run.manifest["start"] <= entry["start"] <= call["start"] <= run.summary["end"]
    assert (tmp_path / f".trueup/recordings/{call['key'][:2]}/{call['key']}.json").exists()
    assert list(run.latest["publish"]["writes"]) == ["out.txt"]
