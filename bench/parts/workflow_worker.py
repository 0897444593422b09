"""One run of ``workflow.py``: a map of validated calls, in each library's cached way."""

import http.client
import json
import sys
import threading
import time

from calls.ours import caller_for
from calls.setup import ROUTE, Setup
from pydantic import BaseModel

WORKERS = 8
REHEARSED = 3
PORT = 0  # set in each process
CONNECTIONS = threading.local()


class Person(BaseModel):
    name: str
    age: int
    city: str


def post(body):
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

    dag, given = trueup.Dag(caller_for(Setup("sync", "small", Person, PORT, folder)), folder), []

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


LANGGRAPH, HAMILTON = "langgraph langgraph-checkpoint-sqlite", "apache-hamilton"
LIBRARIES = {
    "trueup": ("trueup", with_trueup),
    "LangGraph": (LANGGRAPH, with_langgraph_send),
    "LangGraph/tasks": (LANGGRAPH, with_langgraph_tasks),
    "LangGraph/cache-only": (LANGGRAPH, lambda folder: with_langgraph_send(folder, durable=False)),
    "Hamilton/threads": (HAMILTON, with_hamilton),
    "Hamilton/serial": (HAMILTON, lambda folder: with_hamilton(folder, threads=False)),
}


def main(name, items, folder, port):
    global PORT
    PORT, items = int(port), int(items)
    run = LIBRARIES[name][1](folder)
    run([f"Rehearsal {n}" for n in range(REHEARSED)])
    texts = [f"Who is person {n}?" for n in range(items)]
    start = time.process_time()
    people = run(texts)
    cpu = time.process_time() - start
    if people != [{"name": "Ada", "age": 36, "city": "London"}] * items:
        sys.exit("wrong result")
    print(cpu * 1000 / items)


if __name__ == "__main__":
    main(*sys.argv[1:])
