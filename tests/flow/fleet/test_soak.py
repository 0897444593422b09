"""A map on four workers over PostgreSQL, while workers are killed and the server restarts."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from pydantic import BaseModel

from support.fleet import Cluster, caller_of, mapping, note, noted, until
from support.flows import served
from support.postgres import PASSWORD, Postgres
from support.provider_server import Answer, ProviderServer
from trueup import Budget, Limit
from trueup.flow import AmbiguousAttemptError

FULL = bool(os.environ.get("TRUEUP_SOAK"))
ITEMS, KILLS, RESTARTS, RATE = (20_000, 20, 4, 60) if FULL else (240, 3, 1, 30)
WORKERS, THREADS, AT_ONCE = 4, 3, 6
TOKENS = Answer().input_tokens + Answer().output_tokens


class Provider:
    """Notes who asked for what, when, and how many were being answered."""

    def __init__(self):
        self.asked, self.times = defaultdict(list), []
        self._inside, self.most = [], 0

    def __call__(self, seen):
        self.times.append(time.monotonic())
        self.asked[seen.prompt.split()[1]].append(seen.headers["authorization"].split()[1])
        self._inside.append(seen)
        self.most = max(self.most, len(self._inside))
        time.sleep(0.01)
        self._inside.pop()
        return served(seen)

    def busiest(self, seconds):
        first = most = 0
        for last, now in enumerate(times := sorted(self.times)):
            while times[first] <= now - seconds:
                first += 1
            most = max(most, last - first + 1)
        return most


def flow(caller, ledger):
    class Titled(BaseModel):
        title: str

    def publish(item, title):
        note(ledger, f"{item}:{os.environ.get('WORKER')}")
        return title.upper()

    def each(item, ctx):
        titled = ctx.call_validated(f"Title {item}", Titled, max_tokens=20)
        return [titled, ctx.effect("publish", publish, item, titled.title)]

    return mapping(caller, range(ITEMS), each)


def havoc(cluster, postgres, provider, killed, restarts, is_over):
    seeded = random.Random(10)
    deeds = ["kill"] * KILLS + ["restart", "crash"] * RESTARTS
    deeds = seeded.sample(deeds[: KILLS + RESTARTS], KILLS + RESTARTS)
    for number, deed in enumerate(deeds, 1):
        while len(provider.asked) < ITEMS * number // (len(deeds) + 1):
            if is_over.wait(0.02):
                return
        time.sleep(seeded.random() / 20)
        if deed == "kill":
            worker = until(lambda: (one := seeded.choice(cluster.workers)).is_alive() and one)
            killed.append(worker.label)
            worker.kill()
        else:
            postgres.stop() if deed == "restart" else postgres.kill()
            postgres.start()
            restarts.append(deed)


def settled(dag, ledger, executor, expected, unknown, run_id=None):
    """Run or resume. The ledger says what became of each effect that was cut off."""
    while True:
        with suppress(AmbiguousAttemptError):
            return dag.resume(run_id, executor=executor) if run_id else dag.run(executor=executor)
        run = dag.runs()[0]
        run_id, done = run.run_id, {line.partition(":")[0] for line in noted(ledger)}
        cut = [name for name, error in run.failures.items() if error["kind"] == "outcome_unknown"]
        assert cut, run.failures
        for target in cut:
            unknown.append(item := target.partition("@")[2])
            if item in done:
                dag.resolve(run_id, target, "done", "in the ledger", expected[int(item)][1])
            else:
                dag.resolve(run_id, target, "retry", "not in the ledger")


@pytest.mark.soak
def test_a_map_outlasts_killed_workers_and_a_restarted_database(tmp_path):
    with ProviderServer(served) as server:
        local = flow(caller_of(server), str(tmp_path / "local")).run().artifacts["each"]
    expected = [[titled.title, value] for titled, value in local]

    provider, killed, is_over, ledger = Provider(), [], threading.Event(), str(tmp_path / "ledger")
    unknown, restarts = [], []
    with (
        Postgres() as postgres,
        ProviderServer(provider) as server,
        Cluster(WORKERS, THREADS, {"PGPASSWORD": PASSWORD}, revives=True) as cluster,
    ):
        cap = ITEMS * TOKENS * 9 // 10
        controls = {
            "limit": Limit(rpm=60 * RATE, concurrency=AT_ONCE),
            "budget": Budget(tokens=cap),
        }
        caller = caller_of(server, postgres.database(), {"api_key_env": "WORKER"}, **controls)
        dag = flow(caller, ledger)
        targets = cluster, postgres, provider
        (
            chaos := threading.Thread(target=havoc, args=(*targets, killed, restarts, is_over))
        ).start()
        try:
            run = settled(dag, ledger, cluster.executor, expected, unknown)
            capped = len(server.seen) * TOKENS
            assert {error["kind"] for error in run.failures.values()} == {"budget"}
            caller.budget = None
            run = settled(dag, ledger, cluster.executor, expected, unknown, run.run_id)
        finally:
            is_over.set()
            chaos.join()
        usage = run.usage

    acts = [line.split(":") for line in noted(ledger)]
    again = [(item, worker) for item, workers in provider.asked.items() for worker in workers[:-1]]
    print(
        f"\n{ITEMS} items, {len(killed)} kills, {RESTARTS} restarts: {len(server.seen)} requests, "
        f"{len(again)} sent again, {len(acts)} effects, {len(unknown)} resolved; {usage.requests} "
        f"counted as spent; {capped} tokens under a cap of {cap}; at most {provider.most} at once, "
        f"and {provider.busiest(5)} in 5 s at {RATE} a second"
    )
    assert [[titled.title, value] for titled, value in run.artifacts["each"]] == expected
    assert (len(killed), len(restarts)) == (KILLS, RESTARTS)
    assert sorted(int(item) for item, _ in acts) == list(range(ITEMS))
    # In flight: its worker was killed before the effect that follows, and had a thread for it.
    assert {worker for _, worker in again} <= set(killed)
    assert set(again).isdisjoint(map(tuple, acts))
    assert max(Counter(worker for _, worker in again).values(), default=0) <= THREADS
    # Only a kill leaves an outcome unknown, never the database's absence.
    assert {provider.asked[item][-1] for item in unknown} <= set(killed)
    assert len(unknown) <= KILLS * THREADS
    assert usage.requests == ITEMS
    assert cap * 3 // 4 < capped <= cap
    assert provider.most <= AT_ONCE
    assert provider.busiest(5) <= 5 * RATE + AT_ONCE + 1
