"""Workers, drivers and schedulers that die."""

import os
import signal
import subprocess
import sys
import threading
import time

import dask
import pytest

from support.fleet import Cluster, caller_of, mapping, note, noted, until
from support.flows import write
from trueup.flow import AmbiguousAttemptError, ClusterLost


def dying_once(folder):
    def die():
        if not (folder / "died").exists():
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return die


def test_what_a_lost_task_did_is_not_repeated_and_counts_as_spent(cluster, server, url, tmp_path):
    ledger, die = str(tmp_path / "ledger"), dying_once(tmp_path)

    def each(item, ctx):
        done = [ctx.effect("note", note, ledger, item), ctx.call(f"Say {item}")]
        die() if item == 70 else None
        return [*done, ctx.call(f"Say {item}")]

    dag = mapping(caller := caller_of(server, url), range(80), each)
    run = dag.run(executor=cluster.executor, workers=1)
    assert (tmp_path / "died").exists()
    assert sorted(map(int, noted(ledger))) == [first for first, *_ in run.artifacts["each"]]
    assert run.usage.requests == caller.usage.requests == len(server.seen) == 80
    assert run.usage.saved.requests == caller.usage.saved.requests == 80


def test_an_effect_that_was_cut_off_waits_for_a_decision(cluster, url, tmp_path):
    ledger, die = str(tmp_path / "ledger"), dying_once(tmp_path)

    def act(item):
        note(ledger, item)
        return die() if item == 2 else item

    dag = mapping(None, range(5), lambda item, ctx: ctx.effect("act", act, item), state=url)
    with pytest.raises(AmbiguousAttemptError, match="each@2") as caught:
        dag.run(executor=cluster.executor, workers=1)
    dag.resolve(caught.value.run_id, "each@2", "done", "it is in the ledger", 2)
    run = dag.resume(caught.value.run_id, executor=cluster.executor)
    assert run.artifacts["each"] == [0, 1, 2, 3, 4]
    assert noted(ledger) == list("01234")


@pytest.mark.filterwarnings("ignore:raw-")
def test_a_task_that_runs_twice_at_once_waits_for_its_effect(cluster, url, tmp_path):
    ledger, starts = str(tmp_path / "ledger"), tmp_path / "starts"

    def act():
        note(ledger, "acted")
        until((tmp_path / "go").exists)
        return os.getpid()

    def each(item, ctx):
        note(starts, os.getpid())
        return ctx.effect("act", act)

    def disown():
        until(lambda: noted(ledger))
        first = next(w for w in cluster.workers if str(w.pid) == noted(starts)[0])
        cluster.client.sync(
            cluster.client.scheduler.unregister, address=first.address, close=False, stimulus_id="x"
        )
        until(lambda: len(noted(starts)) == 2)
        (tmp_path / "go").touch()

    (thread := threading.Thread(target=disown)).start()
    run = mapping(None, "a", each, state=url).run(executor=cluster.executor)
    thread.join()
    first, second = map(int, noted(starts))
    assert (run.artifacts["each"], noted(ledger)) == ([first], ["acted"])
    assert first != second
    next(worker for worker in cluster.workers if worker.pid == first).kill()


def test_an_item_that_kills_every_worker_fails_alone(cluster, url, tmp_path):
    def each(item):
        if item == 150 and not (tmp_path / "mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.002)
        return item

    dag = mapping(None, range(200), each, state=url)
    run = dag.run(executor=cluster.executor)
    assert {name: error["kind"] for name, error in run.failures.items()} == {
        "each@150": "worker_lost"
    }
    assert "2 Dask workers in a row died" in run.failures["each@150"]["message"]
    (tmp_path / "mended").touch()
    assert dag.resume(run.run_id, executor=cluster.executor).artifacts["each"] == list(range(200))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_begin_nothing_once_the_driver_is_stopped(cluster, server, url, tmp_path, how):
    program = """
        import os, sys, time
        from distributed import Client
        from trueup import Dag, HTTPTransport, LLMCaller

        scheduler, store, base_url, folder = sys.argv[1:]
        caller = LLMCaller(HTTPTransport({"default": "openai/m"}, base_url=base_url), store=store)
        dag = Dag(caller)
        dag.node("items")(lambda: list(range(50)))

        @dag.map(over="items")
        def each(item, ctx):
            open(f"{folder}/began-{item}", "w").close()
            try:
                while not os.path.exists(f"{folder}/go"):
                    time.sleep(0.01)
                if item % 3 == 0:
                    ctx.effect("act", os.mkdir, f"{folder}/effect-{item}")
                (caller if item % 3 == 1 else ctx).call(f"Say {item}")
            finally:
                open(f"{folder}/ended-{item}", "w").close()

        dag.run(executor=Client(scheduler).get_executor(pure=False))
    """

    def count(stage):
        return len(list(tmp_path.glob(f"{stage}-*")))

    def wanted(dask_worker):
        return [
            task.state for task in dask_worker.state.tasks.values() if task.state != "cancelled"
        ]

    write(tmp_path, {"flow.py": program})
    command = [sys.executable, "flow.py", cluster.address, url, server.url, str(tmp_path)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
        try:
            until(lambda: count("began") == 6)
            driver.send_signal(how)
            driver.wait(60)
            until(lambda: not any(cluster.client.run(wanted).values()))
        finally:
            driver.kill()
            (tmp_path / "go").touch()
    until(lambda: count("ended") == 6)
    assert (count("began"), count("effect"), server.seen) == (6, 0, [])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_scheduler_is_an_error_and_the_run_resumes(cluster, tmp_path, how):
    with Cluster(1, 1) as doomed:
        pid = doomed.scheduler.pid

        def each(item):
            if item == 3 and not (tmp_path / "lost").exists():
                (tmp_path / "lost").touch()
                os.kill(pid, how)
            return item

        dag = mapping(None, range(9), each)
        patience = dask.config.set({"distributed.comm.timeouts.connect": "4s"})
        with patience, pytest.raises(ClusterLost, match="scheduler was lost") as caught:
            dag.run(executor=doomed.executor)
        doomed.scheduler.kill()
    run = dag.resume(caught.value.run_id, executor=cluster.executor)
    assert run.artifacts["each"] == list(range(9))


@pytest.mark.filterwarnings("ignore:raw-")
def test_a_run_says_when_its_last_worker_has_gone_and_takes_the_next(tmp_path, caplog):
    def each(item):
        if item == 0 and not noted(tmp_path / "ledger"):
            note(tmp_path / "ledger", item)
            os._exit(1)
        return item

    def replace():
        until(lambda: "Waiting for workers" in caplog.text)
        alone.add_worker()

    with Cluster(1, 1) as alone:
        (replacing := threading.Thread(target=replace)).start()
        run = mapping(None, range(3), each).run(executor=alone.executor)
        replacing.join()
    assert run.artifacts["each"] == [0, 1, 2]
