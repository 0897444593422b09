import asyncio
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Generic, TypeVar

import pytest
from distributed import Client
from pydantic import BaseModel

from support.commands import python
from support.fleet import Tap, caller_of, mapping, note, noted, until
from support.flows import answer, write
from support.provider_server import ProviderServer
from trueup import AgentSpec, AgentTask, Budget, ConfigError, Dag, Limit, PromptRef, PromptSpec
from trueup.testing import ScriptedInvoker


def test_a_map_gives_the_local_result_in_the_drivers_classes(cluster, server, url):
    class Titled(BaseModel):
        title: str

    def each(item, ctx):
        return ctx.call_validated(f"Title {item}", Titled)

    dag = mapping(caller := caller_of(server, url), range(150), each)

    @dag.map(over="each")
    async def again(item, ctx):
        assert type(item) is Titled
        await asyncio.sleep(0)
        return [await ctx.effect("copy", lambda: item), await ctx.call(item.title)]

    run = dag.run(executor=cluster.executor)
    asked = {seen.prompt.split()[1]: seen.prompt for seen in server.seen if seen.prompt[0] == "T"}
    assert run.artifacts["each"] == [Titled(title=answer(asked[str(n)], "m")) for n in range(150)]
    assert {type(first) for first, _ in run.artifacts["again"]} == {Titled}
    assert run.usage.requests == caller.usage.requests == len(server.seen) == 300
    assert len({seen.peer for seen in server.seen}) <= 12  # a thread keeps its connections
    assert dag.get_run(run.run_id).artifacts == run.artifacts
    local = dag.run()
    assert (local.artifacts["again"], local.usage.requests) == (run.artifacts["again"], 0)


def test_a_generic_model_is_the_same_class_on_both_sides(cluster):
    T = TypeVar("T")

    class Item(BaseModel):
        n: int

    class Box(BaseModel, Generic[T]):
        value: T

    dag = mapping(None, range(3), lambda n: Box[Item](value=Item(n=n)))
    dag.map("same", over="each")(lambda box: type(box) is Box[Item])
    run = dag.run(executor=cluster.executor)
    assert run.artifacts["same"] == [True] * 3
    assert {type(box) for box in dag.get_run(run.run_id).artifacts["each"]} == {Box[Item]}
    assert {type(box) for box in run.artifacts["each"]} == {Box[Item]}


def test_a_script_changes_one_argument_and_resumes_anywhere(cluster, server, url, tmp_path):
    program = """
        import os, sys
        from distributed import Client
        from pydantic import BaseModel
        from trueup import Dag, LLMCaller, HTTPTransport

        class Titled(BaseModel):
            title: str

        scheduler, store, base_url = sys.argv[1:]
        dag = Dag(LLMCaller(HTTPTransport({"default": "openai/m"}, base_url=base_url), store=store))

        @dag.node
        def items():
            return list(range(5))

        @dag.map(over=items)
        def each(item, ctx):
            return [ctx.call_validated(f"Title {item}", Titled), os.getpid()]

        @dag.scan(over=each, start=0)
        def total(item, carry, ctx):
            made = ctx.effect("make", lambda: item[0])
            ctx.checkpoint("go") if carry == 4 else None
            return carry + (type(made) is Titled)

        with Client(scheduler) as client:
            run = dag.run(executor=client.get_executor(), progress=True)
            dag.approve(run.run_id, "go")
            done = dag.resume(run.run_id, executor=client.get_executor(pure=False))
        titles, pids = zip(*done.artifacts["each"])
        assert os.getpid() not in pids and {type(title) for title in titles} == {Titled}
        assert done.artifacts["total"] == 5 and len(list(done.history("each@0"))) <= 2
        assert not any("expected" in entry for entry in done.history())
    """
    write(tmp_path, {"flow.py": program})
    done = python("flow.py", cluster.address, url, server.url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "5/5" in done.stderr
    assert "tokens" in done.stderr
    assert len(server.seen) == 5


def test_a_pure_executor_runs_each_run_afresh(cluster, tmp_path):
    ledger = tmp_path / "ledger"
    dag = mapping(None, [1, 1], lambda item, ctx: ctx.effect("note", note, str(ledger), item))
    for _ in range(2):
        assert dag.run(executor=cluster.client.get_executor(pure=True)).status == "done"
    assert noted(ledger) == ["1"] * 4


@pytest.mark.filterwarnings("ignore:raw-")
def test_every_thread_of_the_cluster_is_used_unless_workers_says_less(cluster, tmp_path):
    ledger = tmp_path / "ledger"

    def each(item):
        note(ledger, item)
        until(lambda: len(noted(ledger)) >= 12)
        return os.getpid()

    extra = [cluster.add_worker() for _ in range(2)]
    try:
        run = mapping(None, range(24), each).run(executor=cluster.executor)
        assert len(set(run.artifacts["each"])) == 4
    finally:
        for worker in extra:
            cluster.remove(worker)

    def alone(item):
        (tmp_path / "busy").mkdir()
        time.sleep(0.01)
        (tmp_path / "busy").rmdir()

    assert mapping(None, range(9), alone).run(executor=cluster.executor, workers=1).status == "done"


def test_quick_items_go_in_batches_and_what_they_share_goes_once(cluster):
    closure, dag = "closure-" + "c" * 9999, Dag()
    dag.node("items")(lambda: list(range(2000)))
    dag.node("table")(lambda: "-".join(["input", "i" * 9999]))

    @dag.map(over="items")
    def each(item, table):
        from distributed import get_worker

        return [len(closure + table), get_worker().get_current_task()]

    with Tap(cluster.address) as tap, cluster.connect(tap.address) as client:
        sizes, tasks = zip(*dag.run(executor=client.get_executor()).artifacts["each"], strict=True)
    assert set(sizes) == {20012}
    assert 1 < len(set(tasks)) < 100
    assert (tap.sent.count(b"closure-c"), tap.sent.count(b"input-i")) == (1, 1)


def test_slow_items_spread_even_after_quick_ones(cluster):
    def each(item):
        time.sleep(0.25 * (item >= 300))
        return os.getpid()

    pids = mapping(None, range(330), each).run(executor=cluster.executor).artifacts["each"]
    assert min(Counter(pids[300:])[worker.pid] for worker in cluster.workers) > 0


def test_workers_in_the_drivers_own_process_count_once(server, url):
    dag = mapping(caller := caller_of(server, url), range(20), lambda n, ctx: ctx.call(f"{n}"))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "worker_dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, set_as_default=False, **options, **quiet) as client:
        run = dag.run(executor=client.get_executor(pure=False))
    assert run.usage.requests == caller.usage.requests == 20


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_body_that_needs_files_the_worker_lacks_runs_on_the_driver(
    cluster, server, url, tmp_path
):
    write(tmp_path, {"in.txt": "text", "prompts/ask.md": "Ask", "private/.keep": ""})
    (tmp_path / "in.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    dag = Dag(caller_of(server, url), name="files")

    @dag.node(prompt_specs=[PromptSpec("ask", PromptRef("ask"))])
    def asks(ctx):
        return [ctx.call(ctx.resolve_prompt("ask")), os.getpid()]

    @dag.node
    def reads(ctx):
        try:
            text = ctx.read_text("in.txt")
        except ConfigError:
            text = "missing"
        return [ctx.effect("note", note, str(tmp_path / "ledger"), text), os.getpid()]

    @dag.node
    def writes(ctx):
        ctx.write("out.txt", text := ctx.call("Write"))
        return [text, os.getpid()]

    @dag.node
    def attaches(ctx):
        return [bool(ctx.call(["See", tmp_path / "in.png"])), os.getpid()]

    def at_home(run):
        return {name for name, (_, pid) in run.artifacts.items() if pid == os.getpid()}

    (tmp_path / ".trueup").symlink_to("/proc/self/cwd/private")  # another folder in each process
    run = dag.run(executor=cluster.executor)
    assert at_home(run) == {"reads", "writes", "attaches"}
    assert (tmp_path / "out.txt").read_text() == answer("Write", "m")
    assert noted(tmp_path / "ledger") == ["text"]
    assert run.usage.requests == len(server.seen) == 3
    (tmp_path / ".trueup").unlink()
    assert at_home(dag.run(executor=cluster.executor)) == set()


def test_agent_nodes_run_on_the_workers_and_publish(cluster, url, tmp_path):
    def script(request):
        (request.cwd / "note.txt").write_text(request.task)
        return str(os.getpid())

    dag = Dag(state=url)
    dag.node("items")(lambda: ["a", "b"])

    @dag.agent(over="items", invoker=ScriptedInvoker(script), spec=AgentSpec(tools=["Write"]))
    def each(item):
        return AgentTask(f"Note {item}", publish={"note.txt": f"{item}.txt"})

    run = dag.run(executor=cluster.executor)
    assert {int(pid) for pid in run.artifacts["each"]} <= {worker.pid for worker in cluster.workers}
    assert (tmp_path / "b.txt").read_text() == "Note b"
    assert (run.usage.requests, dag.run().usage.requests) == (2, 0)


def test_a_cached_result_is_keyed_by_the_environment_that_made_it(cluster):
    dag = Dag()
    dag.node("a", cache="auto")(lambda: "WORKER" in os.environ and os.environ.get("WORKER")[0])
    dag.node("b", cache="auto")(lambda: os.getpid())
    first, second = (dag.run(executor=cluster.executor) for _ in range(2))
    assert second.latest["b"]["cache"]["hit"]
    assert (first.artifacts["a"], dag.run().artifacts["a"]) == ("w", False)


def test_a_limit_holds_across_the_workers(cluster, url):
    times = []
    with ProviderServer(lambda seen: times.append(time.monotonic()) or "ok") as server:
        caller = caller_of(server, url, limit=Limit(rpm=600))
        dag = mapping(caller, range(24), lambda item, ctx: ctx.call(f"Say {item}"))
        assert dag.run(executor=cluster.executor).usage.requests == 24
    assert max(sum(0 <= later - at < 1 for later in times) for at in times) <= 10 + 6


def test_a_failed_item_leaves_the_rest_of_its_batch(cluster):
    run = mapping(None, range(200), lambda n: 1 / (n % 50)).run(executor=cluster.executor)
    assert sorted(run.failures) == ["each@0", "each@100", "each@150", "each@50"]
    assert "ZeroDivisionError" in str(run.errors["each@50"])
    assert run.failures["each@50"]["where"].startswith(__file__)


def test_what_does_not_pickle_is_refused_before_any_node_runs(cluster, server, url):
    lock = threading.Lock()
    dag = mapping(caller_of(server, url), "a", lambda item, ctx: ctx.call(item))
    dag.node("last")(lambda each: lock.locked())
    with pytest.raises(ConfigError, match=r"cannot be sent to Dask.*lock"):
        dag.run(executor=cluster.executor)
    assert server.seen == []


@pytest.mark.parametrize("control", [{"limit": Limit(rpm=60)}, {"budget": Budget(tokens=99)}])
def test_a_limit_or_budget_with_no_shared_store_is_refused(cluster, server, control):
    dag = Dag(caller_of(server, **control))
    dag.node("a")(os.getpid)
    with ProcessPoolExecutor(1) as pool:
        for executor in (cluster.executor, pool):
            with pytest.raises(ConfigError, match="cannot hold across processes"):
                dag.run(executor=executor)
