"""The jobs that ``growth.py`` measures, each with its usual size."""

import contextlib
import json
import os
import random
import shutil
from pathlib import Path
from typing import Literal, Union

from pydantic import BaseModel, create_model

import trueup
from trueup import (
    CacheMiss,
    Dag,
    EventLog,
    InvalidReply,
    LLMCaller,
    call_validated,
    cli,
    parse_reply,
    stream_validated,
    try_validated,
)
from trueup.evals import Prompted, Variant, bench, load_examples
from trueup.report.experiment import experiment_page
from trueup.testing import ScriptedTransport

CASES = {}
WORDS = [f"{a}{b}" for a in ("re", "un", "pre", "over", "mis") for b in range(400)]
ANSWER = '{"name": "bolt", "count": 3, "tags": ["a", "b"]}'


class Item(BaseModel):
    name: str
    count: int
    tags: list[str]


class Order(BaseModel):
    items: list[Item]


class Tree(BaseModel):
    name: str
    children: list["Tree"]


def case(name, size, given=None):
    """The function takes a size, and returns the work. ``given`` fills its folder beforehand."""

    def add(function):
        CASES[name] = function, size, given
        return function

    return add


def prose(words, seed=0):
    chosen = random.Random(seed).choices(WORDS, k=words)
    return "\n".join(" ".join(chosen[at : at + 12]) + "." for at in range(0, words, 12))


def caller(reply=ANSWER, **options):
    def answer(request):
        transport.requests.clear()  # or the script's own list would count as trueup's memory
        return reply

    transport = ScriptedTransport(answer)
    return LLMCaller(transport, **options)


def command(line, status=0):
    def work():
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            ended = cli.main(line.split())
        assert ended == status, f"trueup {line} gave {ended}"

    return work


# Replies


def order(n, count=int):
    items = [{"name": f"part {i}", "count": count(i), "tags": ["a", "b"]} for i in range(n)]
    return json.dumps({"items": items})


def tree(depth):
    return '{"name": "x", "children": [' * depth + "]}" * depth


def reading(text, output=Order, fits=True):
    def work():
        for _ in range(3):
            try:
                parse_reply(text, output)
            except InvalidReply:
                assert not fits
            else:
                assert fits

    return work


REPLIES = {
    "clean": (2000, lambda n: reading(order(n))),
    "fenced, with prose": (
        600,
        lambda n: reading(f"{prose(n * 3)}\n```json\n{order(n)}\n```\n{prose(n)}"),
    ),
    "after reasoning": (600, lambda n: reading(f"<think>{order(n)}</think>{order(n)}")),
    "broken syntax": (300, lambda n: reading(order(n).replace('"', "'").replace("]", ",]"))),
    "keys to mend": (300, lambda n: reading(order(n, str).replace("name", "Name"))),
    "cut short": (300, lambda n: reading(order(n)[:-9], fits=False)),
    "nested": (4, lambda n: reading(f"Here: [{', '.join([tree(n)] * 50)},]", list[Tree])),
    "equal candidates": (100, lambda n: reading(f"So:\n{ANSWER}\n" * n, Item)),
    "rival candidates": (
        100,
        lambda n: reading(
            "\nor\n".join(ANSWER.replace("3", str(i)) for i in range(n)), Item, False
        ),
    ),
    "brackets in prose": (
        90,
        lambda n: reading("".join(f"See [{i}] and {{this}}.\n" for i in range(n)) + ANSWER, Item),
    ),
    "bulleted list": (500, lambda n: reading("".join(f"- w{i}\n" for i in range(n)), list[str])),
    "stray quotes": (
        500,
        lambda n: reading(ANSWER.replace("bolt", 'a "big" bolt and ' * n), Item),
    ),
    "prose alone": (5000, lambda n: reading(prose(n), fits=False)),
}
for title, (usual, make) in REPLIES.items():
    case(f"reply: {title}", usual)(make)


@case("reply: many errors, repaired and recorded", 200)
def _(n):
    failing = caller(order(n, lambda i: "many"), cache_dir="recordings")
    return lambda: str(try_validated(failing, "List.", Order).error)


@case("reply: streamed list", 200)
def _(n):
    streaming = caller(order(n))
    return lambda: sum(1 for _ in stream_validated(streaming, "List.", Order))


@case("reply: streamed string", 3000)
def _(n):
    streaming = caller(json.dumps({"name": prose(n), "count": 1, "tags": []}))
    return lambda: sum(1 for _ in stream_validated(streaming, "List.", Item))


# Schemas. Each returns a type and data that fits it.


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def wide_model(n):
    fields = {f"field_{i}": (int, ...) for i in range(n)}
    return create_model("Wide", **fields), dict.fromkeys(fields, 1)


def deep_model(n):
    model, data = int, 1
    for i in range(n):
        model, data = create_model(f"Level{i}", inner=(model, ...)), {"inner": data}
    return model, data


def many_models(n):
    fields = {f"f{i}": (create_model(f"Part{i}", size=(int, ...)), ...) for i in range(n)}
    return create_model("Whole", **fields), {name: {"size": 1} for name in fields}


def enum_model(n):
    return create_model("Pick", pick=(Literal[tuple(f"code_{i}" for i in range(n))], ...)), {
        "pick": "code_1"
    }


def union_model(n):
    kinds = tuple(create_model(f"Kind{i}", kind=(Literal[f"k{i}"], ...)) for i in range(n))
    return create_model("Pick", pick=(Union[kinds], ...)), {"pick": {"kind": "k1"}}  # noqa: UP007


def wide_dict(n):
    fields = {f"field_{i}": {"type": "integer", "description": prose(6, i)} for i in range(n)}
    return record(**fields), dict.fromkeys(fields, 1)


def deep_dict(n):
    schema, data = {"type": "integer"}, 1
    for _ in range(n):
        schema, data = record(inner=schema), {"inner": data}
    return schema, data


def many_definitions(n):
    parts = {f"P{i}": record(size={"type": "integer"}) | {"title": "Part"} for i in range(n)}
    fields = {f"f{i}": {"$ref": f"#/$defs/P{i}"} for i in range(n)}
    return record(**fields) | {"$defs": parts}, {name: {"size": 1} for name in fields}


def union_dict(n):
    kinds = [record(kind={"const": f"k{i}"}) for i in range(n)]
    return record(pick={"anyOf": kinds}), {"pick": {"kind": "k1"}}


def shared_references(n):
    """Written out in full, it would have 2**n parts."""
    levels = {"L0": {"type": "integer"}}
    for i in range(n):
        below = {"type": "array", "items": {"$ref": f"#/$defs/L{i}"}}
        levels[f"L{i + 1}"] = record(left=below, right=below)
    top = record(top={"$ref": f"#/$defs/L{n}"})
    return top | {"$defs": levels}, {"top": {"left": [], "right": []}}


def first_use(make):
    """The format section, the key, a clean reply, one to mend, and one to reject."""

    def prepare(n):
        output, data = make(n)
        text = json.dumps(data)
        mangled = "Here:\n" + text.upper().replace('"', "'")

        def work():
            call_validated(caller(text, cache_dir="recordings"), "Fill it in.", output)
            try_validated(caller(mangled), "Fill it in.", output, max_repairs=0)
            assert not try_validated(caller(text.replace('":', '_x":')), "Go.", output).ok

        return work

    return prepare


for make, usual in {
    wide_model: 100,
    deep_model: 4,
    many_models: 30,
    enum_model: 500,
    union_model: 30,
    wide_dict: 200,
    deep_dict: 4,
    many_definitions: 100,
    union_dict: 50,
    shared_references: 4,
}.items():
    case(f"schema: {make.__name__.replace('_', ' ')}", usual)(first_use(make))


# Prompts


def recorded_and_replayed(prompt):
    asking = caller(cache_dir="recordings")
    return lambda: [call_validated(asking, prompt, Item) for _ in range(2)]


case("prompt: text", 50_000)(lambda n: recorded_and_replayed(prose(n)))


@case("prompt: turns", 500)
def _(n):
    roles = ["user", "assistant"] * n + ["user"]
    return recorded_and_replayed([{"role": role, "content": prose(20)} for role in roles])


@case("prompt: attachment, KB", 2000)
def _(n):
    Path("a.pdf").write_bytes(b"%PDF-1.7\n" + os.urandom(n * 1000))
    return recorded_and_replayed(["Read it.", Path("a.pdf")])


@case("prompt: slots, inject and clip", 1000)
def _(n):
    template = "".join(f"Part {i}: {{{{slot{i}}}}}\n" for i in range(n))
    text = prose(100) + "\n```\n"

    def work():
        slots = {f"slot{i}": trueup.inject(text) for i in range(n)}
        trueup.clip(trueup.inject(trueup.render_template(template, slots)), n * 100)

    return work


# Stores


def ask(asking, numbers, start="Extract:"):
    for number in numbers:
        call_validated(asking, f"{start}\n{prose(100, number)}", Item)


def recordings(n):
    def answer(request):
        return ANSWER if len(request.messages) > 1 else ANSWER.replace("3", '"few"')

    ask(LLMCaller(ScriptedTransport(answer), "recordings"), range(n))


def misses(count):
    replaying = caller(cache_dir="recordings", mode="replay")

    def work():
        for number in range(count):
            error = try_validated(replaying, f"Take out:\n{prose(100, number)}", Item).error
            assert isinstance(error, CacheMiss)
            assert "- user: 'Extract:'" in error.diff

    return work


@case("store: hit each", 200, recordings)
def _(n):
    return lambda: ask(caller(cache_dir="recordings", mode="replay"), range(n))


@case("store: write as many again", 200, recordings)
def _(n):
    return lambda: ask(caller(cache_dir="recordings"), range(n), "Again:")


case("store: one miss, with its diff", 200, recordings)(lambda n: misses(1))
case("store: a tenth miss, with diffs", 200, recordings)(lambda n: misses(n // 10))
for line in ("cache list", "cache verify", "cache prune --older-than 30d", "lessons"):
    case(f"store: {line}", 200, recordings)(lambda n, line=line: command(f"{line} -d recordings"))


@case("store: diff of a long prompt", 20_000)
def _(n):
    caller(cache_dir="recordings").call(prose(n))
    replaying = caller(cache_dir="recordings", mode="replay")
    return lambda: try_validated(replaying, prose(n, 1), Item).error.diff


# Runs


def workflow(n, pauses=False, start="Extract:"):
    dag = Dag(caller(), root=".")

    @dag.node
    def numbers():
        return list(range(n))

    @dag.map(over=numbers)
    def extract(number, ctx):
        item = ctx.call_validated(f"{start} {number}", Item)
        return ctx.checkpoint("review", item) if pauses else item

    return dag


def finished_run(n):
    assert workflow(n).run().status == "done"


def paused_run(n):
    assert workflow(n, pauses=True).run().status == "pending"


def many_runs(n):
    for number in range(n):
        workflow(2, start=f"Take {number}:").run()


case("run: items", 200)(lambda n: workflow(n).run)
case("run: items, replayed", 200, finished_run)(lambda n: workflow(n).run)
case("run: plan", 200, finished_run)(lambda n: workflow(n).plan)
case("run: plan after an edit", 200, finished_run)(lambda n: workflow(n, start="Take:").plan)
case("run: report", 200, finished_run)(lambda n: command("report last -o report.html"))
case("run: runs RUN", 200, paused_run)(lambda n: command("runs last"))
case("run: runs", 12, many_runs)(lambda n: command("runs"))
case("run: gc", 12, many_runs)(lambda n: command("gc --keep 1 --yes"))


@case("run: explain", 200, finished_run)
def _(n):
    return lambda: workflow(n, start="Take:").explain("extract")


@case("run: report after an edit", 200, finished_run)
def _(n):
    workflow(n, start="Take:").run()
    return command("report last -o report.html")


@case("run: resume", 200, paused_run)
def _(n):
    dag = workflow(n, pauses=True)
    return lambda: dag.resume(dag.runs()[0].run_id)


@case("run: approve each item", 50, paused_run)
def _(n):
    dag = workflow(n, pauses=True)
    run_id = dag.runs()[0].run_id
    return lambda: [dag.approve(run_id, f"review@{number}") for number in range(n)]


@case("run: approve all in one command", 200, paused_run)
def _(n):
    return command("approve last " + " ".join(f"review@{number}" for number in range(n)))


@case("run: a chain of nodes", 100)
def _(n):
    def work():
        dag = Dag(caller(), root=".")
        for i in range(n):
            dag.node(f"n{i}", deps=[f"n{i - 1}"] if i else [])(lambda inputs: 1)
        assert dag.run().status == "done"

    return work


@case("run: scan with outputs and effects", 30)
def _(n):
    dag = Dag(caller(), root=".")
    dag.node("numbers")(lambda: list(range(n)))

    @dag.scan(over="numbers", start=0)
    def total(number, carry, ctx):
        ctx.write(f"out/{number}.txt", "done")
        return ctx.effect("add", sum, [number, carry])

    return dag.run


# Logs


def consumer(*types, **options):
    @EventLog("events.jsonl").consumer(*types, done="noted", on_interrupt="retry", **options)
    def note(event):
        return {"seen": True}

    return note


def waiting_events(n):
    EventLog("events.jsonl").dispatch_many("said", [{"text": prose(20, i)} for i in range(n)])


def answered_events(n):
    waiting_events(n)
    assert consumer("said").run(once=True).done == n


@case("log: dispatch", 100)
def _(n):
    log = EventLog("events.jsonl")
    return lambda: [log.dispatch("said", {"number": i}, id=f"key-{i}") for i in range(n)]


case("log: consume", 500, waiting_events)(lambda n: lambda: consumer("said").run(once=True))
case("log: restart", 500, answered_events)(lambda n: lambda: consumer("said").run(once=True))
for line in ("events", "status", "archive --older-than 0s"):
    case(f"log: {line.split()[0]}", 500, answered_events)(lambda n, line=line: command(line))


@case("log: restart with no index", 500, answered_events)
def _(n):
    shutil.rmtree(".trueup")
    return lambda: consumer("said").run(once=True)


@case("log: one long thread", 90)
def _(n):
    log = EventLog("events.jsonl")
    first = log.dispatch("began", {})
    for number in range(n):
        log.dispatch("said", {"number": number}, parent=first.id)
    return lambda: consumer("said").run(once=True)


@case("log: many joins", 100)
def _(n):
    log = EventLog("events.jsonl")
    for first in log.dispatch_many("left", [{}] * n):
        log.dispatch("right", {}, parent=first.id)
    return lambda: consumer("left", "right", join={"types": ["left", "right"]}).run(once=True)


@case("log: one wide window", 500, waiting_events)
def _(n):
    return lambda: consumer("said", window="7d").run(once=True, flush=True)


# Experiments


@case("experiment: examples, with its page", 50)
def _(n):
    subject = Prompted(caller(cache_dir="recordings"), "Extract {{number}}", Item)
    variants = [Variant("model", subject), Variant("rule", lambda example, ctx: None)]
    examples = [{"number": number} for number in range(n)]

    def metric(example, output):
        return (example["number"] + bool(output)) % 4 / 3

    return lambda: experiment_page(bench(variants, examples, metric, seeds=2))


@case("experiment: rows of CSV", 5000)
def _(n):
    Path("a.csv").write_text("text,label\n" + "".join(f"Note {i},{i % 3}\n" for i in range(n)))
    return lambda: load_examples("a.csv")


@case("experiment: columns of CSV", 100)
def _(n):
    rows = [[f"column_{i}" for i in range(n)], *[["1"] * n] * 50]
    Path("a.csv").write_text("\n".join(map(",".join, rows)))
    return lambda: load_examples("a.csv")
