import threading
import time

import pytest

from support.flows import answer, echo, make_dag, stored_bytes, with_items
from trueup import ConfigError, Dag, ProviderError
from trueup.flow import GraphError


def mapped(tmp_path, items, script=echo):
    dag, requests = make_dag(tmp_path, script, caller={"retries": 0})
    with_items(dag, items)
    bodies = []

    @dag.map(over="items", key="id")
    def each(item, ctx):
        bodies.append(item["id"])
        return ctx.call(item["text"])

    return dag, requests, bodies


def tickets(number):
    return [{"id": n, "text": f"ticket {n}"} for n in range(number)]


def test_items_run_side_by_side_and_come_back_in_input_order(tmp_path):
    dag, barrier = Dag(root=tmp_path), threading.Barrier(4, timeout=20)
    with_items(dag, [3, 2, 1, 0])

    @dag.map(over="items")
    def each(item):
        barrier.wait()
        time.sleep(item / 100)
        return item

    assert dag.run(workers=4).artifacts["each"] == [3, 2, 1, 0]


def test_slow_items_after_many_quick_ones_still_run_side_by_side(tmp_path):
    dag, busy, peak = Dag(root=tmp_path), set(), []
    with_items(dag, list(range(3000)))

    @dag.map(over="items")
    def each(item):
        if 2500 <= item < 2512:
            busy.add(item)
            time.sleep(0.15)
            peak.append(len(busy))
            busy.discard(item)
        return item

    assert dag.run(workers=4).artifacts["each"] == list(range(3000))
    assert 1 < max(peak) <= 4


def test_new_calls_after_many_replays_still_run_side_by_side(tmp_path):
    items, barrier = tickets(200), threading.Barrier(2, timeout=20)

    def script(request):
        if request.messages[0].text.startswith("new"):
            barrier.wait()
        return echo(request)

    dag, _, _ = mapped(tmp_path, items, script)
    dag.run()
    items[150]["text"], items[-1]["text"] = "new 1", "new 2"
    assert dag.run().status == "done"


def test_one_changed_item_costs_one_request_and_reordering_none(tmp_path):
    items = tickets(5)
    dag, requests, _ = mapped(tmp_path, items)
    first = dag.run().artifacts["each"]
    items.reverse()
    assert (dag.run().artifacts["each"], len(requests)) == (first[::-1], 5)
    items[0]["text"] = "edited"
    assert dag.run().artifacts["each"] == [answer("edited", "default"), *first[3::-1]]
    assert len(requests) == 6


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([*tickets(3), {"id": "1"}], 'duplicate key "1", at the items 1 and 3'),
        ([*tickets(1), {}], "no key for the item 1: it has no field 'id'"),
        ([{"id": None}], "has the key null"),
        ({"id": 1}, "gave a dict, not a list"),
    ],
)
def test_bad_items_raise_before_any_request(tmp_path, items, cause):
    dag, requests, _ = mapped(tmp_path, items)
    dag.node("beside")(lambda items, ctx: ctx.call("paid"))
    with pytest.raises(GraphError, match=f"node 'each'.*{cause}"):
        dag.run()
    assert requests == []


def test_a_failed_item_keeps_its_siblings_and_resume_retries_only_it(tmp_path):
    broken = {"ticket 2"}

    def script(request):
        is_broken = request.messages[0].text in broken
        return ProviderError("down", kind="server") if is_broken else echo(request)

    dag, requests, bodies = mapped(tmp_path, tickets(5), script)
    dag.node("count")(lambda each: len(each))
    run = dag.run()
    assert (run.status, list(run.failures)) == ("failed", ["each@2"])
    broken.clear()
    bodies.clear()
    run = dag.resume(run.run_id)
    assert (run.status, run.artifacts["count"], bodies, len(requests)) == ("done", 5, [2], 6)
    assert dag.get_run(run.run_id).artifacts == run.artifacts


def test_a_failure_that_dooms_every_item_stops_the_map(tmp_path):
    dag, requests, _ = mapped(tmp_path, tickets(500), lambda _: ProviderError("no", kind="auth"))
    assert dag.run(workers=2).status == "failed"
    assert len(requests) <= 2


def test_disk_grows_linearly(tmp_path):
    sizes = []
    for number in (500, 2000):
        (root := tmp_path / str(number)).mkdir()
        dag = Dag(root=root)
        with_items(dag, tickets(number))
        dag.map("each", over="items", key="id")(lambda item, items: len(items))
        assert dag.run().artifacts["each"] == [number] * number
        sizes.append(len(stored_bytes(root)))
    assert sizes[1] < 4.5 * sizes[0]


def test_empty_input_gives_an_empty_list_and_the_start(tmp_path):
    dag = Dag(root=tmp_path)
    with_items(dag, [])
    dag.map("each", over="items")(lambda item: 1 / 0)
    dag.scan("fold", over="each", start=[7])(lambda item, carry: 1 / 0)
    run = dag.run()
    assert (
        run.artifacts == dag.get_run(run.run_id).artifacts == {"items": [], "each": [], "fold": [7]}
    )


def test_a_scan_is_serial_and_an_edit_keeps_the_items_before_it(tmp_path):
    items = list("abcd")
    dag, requests = make_dag(tmp_path)
    with_items(dag, items)
    dag.scan("fold", over="items", start="")(lambda item, carry, ctx: ctx.call(carry + item))
    carry = ""
    for item in items:
        carry = answer(carry + item, "default")
    assert dag.run(workers=8).artifacts["fold"] == carry
    items[2] = "C"
    assert dag.run().artifacts["fold"] != carry
    assert len(requests) == 4 + 2


def test_a_scan_resumes_at_the_item_that_stopped_it(tmp_path):
    dag, bodies = Dag(root=tmp_path), []
    with_items(dag, list("abc"))

    @dag.scan(over="items", key=str, start=[])
    def fold(item, carry, ctx):
        bodies.append(item)
        carry.append(ctx.checkpoint("check") if item == "b" else item)
        return carry

    run = dag.run()
    dag.approve(run.run_id, "check@b", "B")
    assert dag.resume(run.run_id).artifacts["fold"] == ["a", "B", "c"]
    assert bodies == list("abbc")


def reviewed():
    sub = Dag()
    sub.node("draft")(lambda source, ctx: ctx.call(source))
    sub.node("final")(lambda draft, ctx: [draft, ctx.checkpoint("review", draft)])
    return sub


def test_a_subgraph_mounts_twice_with_separate_approvals(tmp_path):
    dag, _ = make_dag(tmp_path)
    sub = reviewed()
    for name in ("en", "fr"):
        dag.mount(sub, name, inputs={"source": dag.node(f"{name}_text")(lambda name=name: name)})
    dag.node("both", deps={"a": "en.final", "b": "fr.final"})(lambda a, b: a + b)
    run = dag.run()
    assert sorted(run.checkpoints) == ["en.review", "fr.review"]
    with pytest.raises(ConfigError, match="2 checkpoints named 'review'"):
        dag.approve(run.run_id, "review")
    dag.approve(run.run_id, "en.review", "yes")
    assert list(dag.resume(run.run_id).checkpoints) == ["fr.review"]
    dag.approve(run.run_id, "fr.review", "oui")
    expected = [answer("en", "default"), "yes", answer("fr", "default"), "oui"]
    assert dag.resume(run.run_id).artifacts["both"] == expected


def test_subgraphs_nest_and_an_input_replaces_a_node(tmp_path):
    inner, middle, dag = Dag(params={"step": 1}), Dag(), Dag(root=tmp_path)
    inner.node("items")(lambda: [0])
    inner.map("plus", over="items")(lambda item, ctx: item + ctx.params["step"])
    middle.mount(inner, "inner", {"items": "numbers"})
    dag.node("data")(lambda: [1, 2])
    dag.mount(middle, "outer", {"numbers": "data"})
    assert dag.run().artifacts == {"data": [1, 2], "outer.inner.plus": [2, 3]}


def test_a_bad_mount_is_refused(tmp_path):
    dag = Dag(root=tmp_path)
    with pytest.raises(GraphError, match="needs the input 'sauce'"):
        dag.mount(reviewed(), "a", {"sauce": "x"})
    dag.mount(reviewed(), "a")
    with pytest.raises(GraphError, match="already a subgraph 'a'"):
        dag.mount(reviewed(), "a")
    with pytest.raises(GraphError, match=r"needs 'a\.source'.*mount\(inputs=\)"):
        dag.run()


def test_forcing_an_item_that_is_not_there_raises_before_any_request(tmp_path):
    dag, requests = make_dag(tmp_path)
    with_items(dag, ["a"])
    dag.map("each", over="items", key=str)(lambda item, ctx: ctx.call(item))
    with pytest.raises(GraphError, match=r"no item .b. to force"):
        dag.run(force="each@b")
    assert requests == []
