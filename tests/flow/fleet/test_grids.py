import os
import re
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from support.experiments import EXAMPLES, exact
from support.fleet import Tap, caller_of, note, noted
from support.provider_server import ProviderServer
from trueup import Budget, ConfigError, Dag
from trueup.evals import Prompted, Variant, bench, evolve_prompt, pairwise_judge

MANY = [{"id": f"e{n}", "n": n, "text": f"number {n}"} for n in range(100)]


def model(seen):
    if "write a better prompt" in seen.prompt:
        return "Say it carefully: {{text}}"
    if "winner" in seen.prompt:
        return '{"reason": "alike", "winner": "tie"}'
    return re.search(r"number (\d+)", seen.prompt)[1] if "carefully" in seen.prompt else "0"


@pytest.fixture
def server():
    with ProviderServer(model) as running:
        yield running


def counted(caller):
    return lambda example, ctx: int(caller.call(f"Say it carefully: {example['text']}"))


def test_a_grid_gives_the_local_report_and_its_costs(cluster, server, url):
    caller = caller_of(server, url)

    async def later(example, ctx):
        return example["n"]

    dag = Dag(caller)
    dag.node("a")(lambda ctx: int(ctx.call(f"Say: {ctx.params['example']['text']}")))
    subjects = {"plain": counted(caller), "async": later, "flow": dag}
    variants = [Variant(name, subject) for name, subject in subjects.items()]
    with Tap(cluster.address) as tap, cluster.connect(tap.address) as client:
        report = bench(variants, MANY[:40], exact, executor=client.get_executor(pure=False))
    assert report.usage.requests == caller.usage.requests == len(server.seen) == 80
    assert tap.sent.count(b"Say it carefully") == 1
    assert report.variants["plain"].score.mean == 1
    assert report == bench(variants, MANY[:40], exact)
    assert len(server.seen) == 80


def test_duels_and_evolution_run_on_the_workers(cluster, server, url):
    caller = caller_of(server, url)
    texts = {"a": "Say: {{text}}", "b": "Say it carefully: {{text}}"}
    variants = [Variant(name, Prompted(caller, text)) for name, text in texts.items()]
    report = bench(variants, EXAMPLES, pairwise_judge(caller, "Right"), executor=cluster.executor)
    assert {cell.score for cell in report.cells} == {0.5}
    driver = os.getpid()

    def task(template, example):
        assert os.getpid() != driver
        return int(Prompted(caller, template)(example))

    sets = EXAMPLES[1:7], EXAMPLES[7:]
    found = evolve_prompt(texts["a"], *sets, task, exact, caller, executor=cluster.executor)
    assert (found.best.template, found.best.val_score) == (texts["b"], 1)
    assert report.usage.requests + found.usage.requests == len(server.seen)
    assert caller.usage.requests == len(server.seen)


@pytest.mark.parametrize("on_dask", [True, False])
def test_an_experiments_budget_holds_within_cells(cluster, server, url, on_dask):
    caller, budget = caller_of(server, url), Budget(tokens=500)

    def greedy(example, ctx):
        return [caller.call(f"{example['text']} {n}", max_tokens=20) for n in range(20)]

    with ProcessPoolExecutor(4) as pool:
        subject = greedy if on_dask else Prompted(caller, "{{text}}", max_tokens=20)
        executor = cluster.executor if on_dask else pool
        report = bench([Variant("a", subject)], MANY, exact, executor=executor, budget=budget)
    assert set(report.variants["a"].missing) == {"budget"}
    assert report.usage.requests == len(server.seen)
    assert 300 < report.usage.total_tokens == budget.spent_tokens <= 500


def test_an_experiments_budget_with_no_shared_store_is_refused(cluster, server):
    variants = [Variant("a", counted(caller_of(server)))]
    with pytest.raises(ConfigError, match=r"cannot hold across processes.*outside the"):
        bench(variants, EXAMPLES, exact, executor=cluster.executor, budget=Budget(tokens=500))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_only_a_caller_with_no_store_needs_the_project_folder(cluster, server, url, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / ".trueup").symlink_to("/proc/self/cwd/private")

    def run(store):
        variants = [Variant("a", counted(caller_of(server, store)))]
        return bench(variants, EXAMPLES, exact, executor=cluster.executor)

    with pytest.raises(ConfigError, match="does not share the store"):
        run(None)
    assert server.seen == []
    assert run(url).variants["a"].score.mean == 1


def test_a_call_outside_any_cell_is_counted_and_noted(cluster, server, url):
    caller = caller_of(server, url)

    def careless(example, ctx):
        (thread := threading.Thread(target=caller.call, args=(example["text"],))).start()
        thread.join()

    report = bench([Variant("a", careless)], EXAMPLES, exact, executor=cluster.executor)
    assert "outside any cell" in report.notes[0]
    assert caller.usage.requests == 12


def test_a_cell_that_kills_its_workers_is_missing_and_costs_stay_true(
    cluster, server, url, tmp_path
):
    subject = counted(caller_of(server, url))

    def deadly(example, ctx):
        if example["n"] == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        value = subject(example, ctx)
        if example["n"] == 7 and not noted(tmp_path / "ledger"):
            os.kill(note(tmp_path / "ledger", os.getpid()), signal.SIGKILL)
        return value

    report = bench([Variant("a", deadly)], EXAMPLES, exact, executor=cluster.executor, workers=1)
    assert report.variants["a"].missing == {"worker_lost": 1}
    assert (report.usage.requests, report.usage.saved.requests, len(server.seen)) == (11, 0, 11)
