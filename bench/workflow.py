"""CPU per item of a map of validated calls: trueup, LangGraph and Hamilton, against ``stub.py``.

    python bench/workflow.py --python PEERS/bin/python
    python bench/workflow.py --only trueup --items 1000 10000 100000 --rounds 1

The peers' interpreter needs langgraph, langgraph-checkpoint-sqlite, sf-hamilton and httpx.
Cold is a first run. Warm is the same run in a new process, from the cache on disk. Imports and
a three-item rehearsal are not counted. Every result is checked, as is the number of requests.

All use the same HTTP client: httpx, as trueup does by default, or with ``--client stdlib``
``http.client``. The peers' call is one POST and one pydantic validation, with no repair, retry
or recording. ``langgraph/bare`` has a cache and no checkpointer, so it keeps no run to resume.
"""

import argparse
import functools
import http.client
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from pydantic import BaseModel

HERE = Path(__file__).resolve().parent
ROUTE = "/v1/chat/completions"
WORKERS = 8
PORT, CLIENT = 0, "httpx"  # set in each process
CONNECTIONS = threading.local()


class Person(BaseModel):
    name: str
    age: int
    city: str


@functools.cache
def shared_client():
    import httpx

    return httpx.Client()


def post(body):
    if CLIENT == "httpx":
        return shared_client().post(f"http://127.0.0.1:{PORT}{ROUTE}", content=body).content
    if not hasattr(CONNECTIONS, "kept"):
        CONNECTIONS.kept = http.client.HTTPConnection("127.0.0.1", PORT)
    CONNECTIONS.kept.request("POST", ROUTE, body)
    return CONNECTIONS.kept.getresponse().read()


def ask(prompt):
    body = {"model": "small", "messages": [{"role": "user", "content": prompt}]}
    reply = json.loads(post(json.dumps(body).encode()))
    return Person.model_validate_json(reply["choices"][0]["message"]["content"]).model_dump()


def with_trueup(folder):
    import trueup

    url = f"http://127.0.0.1:{PORT}/v1"
    transport = trueup.HTTPTransport if CLIENT == "httpx" else trueup.StdlibTransport
    wire = transport({"default": "openai/small"}, base_url=url, api_key="dummy")
    dag, given = trueup.Dag(trueup.LLMCaller(wire), folder), []

    @dag.node
    def prompts():
        return given

    @dag.map(over=prompts)
    def people(prompt, ctx):
        return ctx.call_validated(prompt, Person)

    def run(texts):
        given[:] = texts
        return [vars(person) for person in dag.run(workers=WORKERS).artifacts["people"]]

    return run


def checkpointer(folder):
    import sqlite3

    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(sqlite3.connect(f"{folder}/runs.db", check_same_thread=False))


def new_thread():
    return {"max_concurrency": WORKERS, "configurable": {"thread_id": str(time.time_ns())}}


def with_langgraph_send(folder, durable=True):
    import operator
    from typing import Annotated, TypedDict

    from langgraph.cache.sqlite import SqliteCache
    from langgraph.graph import START, StateGraph
    from langgraph.types import CachePolicy, Send

    class State(TypedDict):
        prompts: list
        people: Annotated[list, operator.add]

    graph = StateGraph(State)
    graph.add_node("one", lambda prompt: {"people": [ask(prompt)]}, cache_policy=CachePolicy())
    graph.add_conditional_edges(START, lambda state: [Send("one", p) for p in state["prompts"]])
    app = graph.compile(
        checkpointer(folder) if durable else None, cache=SqliteCache(path=f"{folder}/cache.db")
    )
    return lambda texts: app.invoke({"prompts": texts}, new_thread())["people"]


def with_langgraph_tasks(folder):
    from langgraph.cache.sqlite import SqliteCache
    from langgraph.func import entrypoint, task
    from langgraph.types import CachePolicy

    one = task(cache_policy=CachePolicy())(ask)

    @entrypoint(checkpointer(folder), cache=SqliteCache(path=f"{folder}/cache.db"))
    def people(prompts):
        return [future.result() for future in list(map(one, prompts))]

    return lambda texts: people.invoke(texts, new_thread())


def with_hamilton(folder, threads=True):
    from hamilton import ad_hoc_utils, driver
    from hamilton.execution import executors
    from hamilton.htypes import Collect, Parallelizable

    def prompt(prompts: list) -> Parallelizable[str]:
        yield from prompts

    def person(prompt: str) -> dict:
        return ask(prompt)

    def people(person: Collect[dict]) -> list:
        return list(person)

    serial = executors.SynchronousLocalTaskExecutor()
    app = (
        driver.Builder()
        .with_modules(ad_hoc_utils.create_temporary_module(prompt, person, people))
        .enable_dynamic_execution(allow_experimental_mode=True)
        .with_remote_executor(executors.MultiThreadingExecutor(WORKERS) if threads else serial)
        .with_cache(path=f"{folder}/cache")
        .build()
    )
    return lambda texts: app.execute(["people"], inputs={"prompts": texts})["people"]


LIBRARIES = {
    "trueup": with_trueup,
    "langgraph/send": with_langgraph_send,
    "langgraph/bare": lambda folder: with_langgraph_send(folder, durable=False),
    "langgraph/tasks": with_langgraph_tasks,
    "hamilton/threads": with_hamilton,
    "hamilton/serial": lambda folder: with_hamilton(folder, threads=False),
}


def served():
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.request("GET", "/count")
    return int(connection.getresponse().read())


def measure(name, items, folder):
    """In a process of its own."""
    run = LIBRARIES[name](folder)
    run([f"Rehearsal {n}" for n in range(3)])
    texts, before = [f"Who is person {n}?" for n in range(items)], served()
    start = time.process_time()
    people = run(texts)
    cpu = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if people != [{"name": "Ada", "age": 36, "city": "London"}] * items:
        sys.exit(f"{name} gave a wrong result")
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return {"ms": cpu * 1000 / items, "mb": megabytes, "requests": served() - before}


def cold_and_warm(python, name, items):
    with tempfile.TemporaryDirectory() as folder:
        command = [python, __file__, "--worker", name, str(items), folder, str(PORT), CLIENT]
        env = {"HOME": folder, "HAMILTON_TELEMETRY_ENABLED": "false", "DO_NOT_TRACK": "1"}
        for expected in (items, 0):
            result = json.loads(subprocess.check_output(command, env=env, cwd=folder))
            if result["requests"] != expected:
                sys.exit(f"{name} sent {result['requests']} requests, not {expected}")
            yield result


def compare(options, items):
    names = [name for name in options.only if options.python or name == "trueup"]
    rounds = {name: [] for name in names}
    for _ in range(options.rounds):
        for name in names:
            python = sys.executable if name == "trueup" else options.python
            rounds[name].append(list(cold_and_warm(python, name, items)))
    costs = {
        name: [median(run["ms"] for run in phase) for phase in zip(*pairs, strict=True)]
        for name, pairs in rounds.items()
    }
    for name, (cold, warm) in costs.items():
        peak = max(run["mb"] for pair in rounds[name] for run in pair)
        line = f"{items:>7} {name:17} {cold:8.3f} {warm:8.3f} {peak:8.0f}"
        if name != "trueup" and "trueup" in costs:
            line += (
                f"  {cold / costs['trueup'][0]:.1f}x cold, {warm / costs['trueup'][1]:.1f}x warm"
            )
        print(line, flush=True)


def main():
    global PORT, CLIENT
    if sys.argv[1:2] == ["--worker"]:
        name, items, folder, port, CLIENT = sys.argv[2:]
        PORT = int(port)
        print(json.dumps(measure(name, int(items), folder)))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", type=lambda path: Path(path).absolute(), help="the peers'")
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--items", nargs="+", type=int, default=[1000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client", choices=["httpx", "stdlib"], default=CLIENT)
    options = parser.parse_args()
    CLIENT = options.client
    with subprocess.Popen([sys.executable, HERE / "stub.py"], stdout=subprocess.PIPE) as stub:
        try:
            PORT = int(stub.stdout.readline())
            print("  items library            cold ms  warm ms  peak MB  cost over trueup's")
            for items in options.items:
                compare(options, items)
        finally:
            stub.terminate()


if __name__ == "__main__":
    main()
