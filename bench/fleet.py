"""CPU per item of a map of validated calls on Dask and PostgreSQL, and each serial part's ceiling.

    python bench/fleet.py            3,000 items on 1, 2 and 4 workers
    python bench/fleet.py --quick    only shows that it all runs

It starts a PostgreSQL cluster, a scheduler, workers of four threads and ``stub.py``, all on
loopback. Cold is a first run, and replayed the same run again. ``effect`` adds one to each item,
and ``limited`` a Limit and a Budget that never bind. A rehearsal is not counted. Every result is
checked, as is the number of requests.

CPU is in ms per item. ``commits`` are those that wrote. ``held`` is the wall time per call for
which the busier of the Limit's and the Budget's rows was locked, so it needs a quiet machine.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from lab import HERE, Lab, check
from pydantic import BaseModel

sys.path.append(str(HERE.parent / "tests"))

from support.fleet import Cluster
from support.postgres import PASSWORD, Postgres
from trueup import Budget, Dag, HTTPTransport, Limit, LLMCaller

THREADS = 4
PARTS = ("driver", "scheduler", "workers", "postgres")
BACKENDS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'trueup'"
COMMITS = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"


class Person(BaseModel):
    name: str
    age: int
    city: str


def tally():
    """This process's statements so far, and the seconds for which it has held each ledger's row."""
    from trueup.store.postgres.connection import Connection

    if not hasattr(Connection, "tally"):
        Connection.tally, plain = Counter(), Connection.ask

        def ask(connection, *statements):
            rows, now = plain(connection, *statements), time.perf_counter()
            Connection.tally["statements"] += len(statements)
            for sql, *values in statements:
                if sql.endswith("FOR UPDATE"):
                    connection.locked = values[0].split()[0], now
                elif sql == "COMMIT" and (locked := vars(connection).pop("locked", None)):
                    Connection.tally[locked[0]] += now - locked[1]
            return rows

        Connection.ask = ask
    return dict(Connection.tally)


def cpu(pid):
    """Seconds, with those of its children, living or not."""
    process = psutil.Process(pid)
    seconds = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


class Fleet:
    def __init__(self, cluster, postgres, watcher, lab):
        self.cluster, self.postgres, self.watcher, self.lab = cluster, postgres, watcher, lab

    def run(self, url, prompts, kind):
        base_url = f"http://127.0.0.1:{self.lab.port}/v1"
        wire = HTTPTransport({"default": "openai/small"}, base_url=base_url)
        controls = {"limit": Limit(rpm=1e9), "budget": Budget(tokens=10**12)}
        dag = Dag(LLMCaller(wire, store=url, **controls if kind == "limited" else {}))
        dag.node("prompts")(lambda: prompts)

        @dag.map(over="prompts")
        def people(prompt, ctx):
            if kind == "effect":
                ctx.effect("nothing", int)
            return ctx.call_validated(prompt, Person)

        found = dag.run(executor=self.cluster.executor).artifacts["people"]
        check(found, [Person(name="Ada", age=36, city="London")] * len(prompts))

    def measure(self, url, items, kind):
        prompts = [
            f"Who is person {n} of {kind.replace('replayed', 'cold')}?" for n in range(items)
        ]
        before = self.counters()
        with self.lab.requests(items * (kind != "replayed")), self.most_connections() as seen:
            self.run(url, prompts, kind)
        used = {name: after - before.get(name, 0) for name, after in self.counters().items()}
        used["held"] = max(used.get("limit", 0), used.get("budget", 0))
        per_item = {name: used[name] * 1000 / items for name in (*PARTS, "held")}
        per_item |= {name: used[name] / items for name in ("statements", "commits", "tasks")}
        return per_item | {"connections": max(seen)}

    def counters(self):
        client = self.cluster.client
        counted = sum(map(Counter, client.run(tally).values()), Counter(tally()))
        return {
            **counted,
            "tasks": client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
            "commits": self.watcher.execute(COMMITS).fetchone()[0],
            "driver": time.process_time(),
            "scheduler": cpu(self.cluster.scheduler.pid),
            "workers": sum(cpu(worker.pid) for worker in self.cluster.workers),
            "postgres": cpu(self.postgres.process.pid),
        }

    @contextmanager
    def most_connections(self):
        seen, is_over = [], threading.Event()

        def watch():
            while not seen or not is_over.wait(0.5):
                seen.append(self.watcher.execute(BACKENDS).fetchone()[0])

        (thread := threading.Thread(target=watch)).start()
        try:
            yield seen
        finally:
            is_over.set()
            thread.join()


def rows(workers, items, lab):
    with (
        chdir(lab.folder()),
        Postgres() as postgres,
        psycopg.connect(postgres.url(), autocommit=True) as watcher,
        Cluster(workers, THREADS, {"PGPASSWORD": PASSWORD}) as cluster,
    ):
        fleet, url = Fleet(cluster, postgres, watcher, lab), postgres.database()
        fleet.run(url, [f"Rehearsal {n}" for n in range(8 * workers)], "limited")
        for kind in "cold", "replayed", "effect", "limited":
            yield kind, fleet.measure(url, items, kind)


def report(sizes, items, lab):
    columns = (*PARTS, "statements", "commits", "tasks", "connections", "held")
    print(f"{'':12}", *(f"{name:>11}" for name in columns))
    last = {}
    for workers in sizes:
        for kind, row in rows(workers, items, lab):
            print(f"{workers} {kind:10}", *(f"{row[name]:11.3f}" for name in columns), flush=True)
            last[kind] = row
    print(f"\nCeilings in items a second, from the rows of {sizes[-1]} workers")
    serial = {"driver": "driver", "scheduler": "scheduler", "postgres": "pg, a core", "held": "row"}
    print(f"{'':12}", *(f"{name:>11}" for name in serial.values()))
    for kind, row in last.items():
        ceilings = (f"{1000 / row[part]:,.0f}" if row[part] else "-" for part in serial)
        print(f"{kind:12}", *(f"{ceiling:>11}" for ceiling in ceilings))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--items", type=int, default=3000)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4])
    parser.add_argument("--quick", action="store_true", help="20 items on one worker")
    options = parser.parse_args()
    sizes, items = ([1], 20) if options.quick else (options.workers, options.items)
    with tempfile.TemporaryDirectory() as scratch, (lab := Lab(None, Path(scratch))).stub():
        report(sizes, items, lab)


if __name__ == "__main__":
    main()
