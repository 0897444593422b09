import asyncio
import functools
import json
import pickle
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from support.commands import python
from support.flows import make_dag, stored_bytes, with_items, write
from trueup import AmbiguousAttemptError, ConfigError, Dag, RetryPolicy, flow, inject
from trueup.flow import GraphError, RunChanged, UnstorableValue
from trueup.store.files import FileStore


class Ticket(BaseModel):
    title: str


def test_the_reference_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"tickets.json": json.dumps([{"id": n, "text": f"t{n}"} for n in range(3)])})
    dag, requests = make_dag(".")
    mails = []
    send_mail = mails.append

    @dag.node
    def tickets(ctx):
        return json.loads(ctx.read_text("tickets.json"))

    @dag.map(over=tickets, key="id", retry=RetryPolicy(max_attempts=4))
    def extract(ticket, ctx) -> Ticket:
        return ctx.call_validated("Extract:\n" + inject(ticket["text"]), Ticket)

    @dag.scan(over=extract, start="")
    def digest(ticket, carry, ctx):
        return ctx.call("Update the digest:\n" + inject(carry) + inject(ticket))

    @dag.node
    def publish(digest, ctx):
        ctx.checkpoint("review", digest)
        ctx.write("out/report.md", digest)
        ctx.effect("notify", send_mail, digest)

    run = dag.run(workers=16)
    assert (run.status, mails, run.checkpoints) == (
        "pending",
        [],
        {"review": run.artifacts["digest"]},
    )
    dag.approve(run.run_id, "review", True)
    run = dag.resume(run.run_id)
    assert run.status == "done"
    assert mails == [run.artifacts["digest"]] == [(tmp_path / "out/report.md").read_text()]
    assert [type(ticket) for ticket in run.artifacts["extract"]] == [Ticket] * 3
    assert len(requests) == run.usage.requests == dag.caller.usage.requests == 6
    assert len(list(tmp_path.glob(".trueup/recordings/*/*.json"))) == 6
    assert (tmp_path / ".trueup/.gitignore").read_text() == "*\n"
    assert dag.caller.store is None
    again = dag.run()
    assert (len(requests), again.usage.requests, again.usage.saved.requests) == (6, 0, 6)


def test_parameters_are_supplied_by_name(tmp_path):
    dag = Dag(root=tmp_path, params={"a": 1, "b": 1, "c": 1})
    dag.node("one")(lambda: 1)
    dag.node("two")(lambda: 2)

    @dag.node(deps={"other": "two"}, params={"b": 2, "c": 2})
    def both(ctx, one, inputs, other, two=0, plain=7):
        return [one, other, two, plain, inputs, dict(ctx.params), ctx.target]

    inputs = {"one": 1, "other": 2, "two": 2}
    expected = [1, 2, 2, 7, inputs, {"a": 1, "b": 2, "c": 3}, "both"]
    assert dag.run(params={"c": 3}).artifacts["both"] == expected


def test_async_nodes_share_a_loop_and_run_inside_a_running_one(tmp_path):
    dag, _ = make_dag(tmp_path)
    with_items(dag, ["a", "b"])
    barrier, done = asyncio.Barrier(2), []

    async def note(item):
        done.append(item)
        return item

    @dag.map(over="items")
    async def each(item, ctx):
        await asyncio.wait_for(barrier.wait(), 20)
        text, ticket = await asyncio.gather(ctx.call(item), ctx.call_validated(item, Ticket))
        return [text[:6], type(ticket).__name__, await ctx.effect("note", note, item)]

    dag.node("sync")(lambda each, ctx: ctx.effect("note", note, "c"))

    async def main():
        return dag.run()

    run = asyncio.run(main())
    assert run.artifacts["each"] == [["answer", "Ticket", "a"], ["answer", "Ticket", "b"]]
    assert sorted(done) == ["a", "b", "c"]


def test_an_effect_that_is_not_awaited_is_an_error(tmp_path):
    dag = Dag(root=tmp_path)

    @dag.node
    async def forgetful(ctx):
        ctx.effect("mail", print)

    with pytest.raises(GraphError, match=r"must await ctx\.effect\('mail'"):
        dag.run()


def test_a_broken_graph_fails_before_any_work(tmp_path):
    def broken(**nodes):
        dag, requests = make_dag(tmp_path)
        dag.node("paid")(lambda ctx: ctx.call("hello"))
        for name, body in nodes.items():
            dag.node(name)(body)
        with pytest.raises(GraphError, match=r"test_nodes\.py:\d+") as caught:
            dag.run()
        assert (requests, list(tmp_path.iterdir())) == ([], [])
        return str(caught.value)

    assert "needs 'payd', which is not a node. Did you mean 'paid'?" in broken(a=lambda payd: 1)
    assert "in a cycle: a -> b -> a" in broken(a=lambda b: 1, b=lambda a: 1)
    assert "in a cycle: a -> a" in broken(a=lambda a: 1)


def test_a_bad_declaration_fails_where_it_is_written(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("a")(lambda: 1)
    for declare, cause in [
        (lambda: dag.node("a")(lambda: 2), "duplicate of the node 'a'"),
        (lambda: dag.node(lambda: 2), "cannot name a node"),
        (lambda: dag.node("x@y")(lambda: 2), "cannot name a node"),
        (lambda: dag.node("ctx")(lambda: 2), "needs another name"),
        (lambda: dag.node("b", cache=True)(lambda: 2), "Use off, auto or refresh"),
        (lambda: dag.node("b", retry=3)(lambda: 2), "Use a RetryPolicy"),
        (lambda: dag.node("b", dep="a"), "no option 'dep'"),
        (lambda: dag.map("b", over="a")(lambda ctx: 2), "must take the item first"),
        (lambda: dag.scan("b", over="a")(lambda item: 2), "the item and the carry first"),
        (lambda: dag.map("b", over=print)(lambda item: 2), "'print' is not a node"),
        (lambda: dag.run("nope"), "no node 'nope'"),
        (lambda: dag.run(force="a@1"), "only a map or a scan"),
        (lambda: dag.run(workers=0), "workers must be"),
        (lambda: dag.resume("../x"), "no run '../x'"),
        (lambda: Dag("openai/gpt-5"), "takes an LLMCaller"),
        (lambda: Dag(root=tmp_path).run(), "no nodes"),
        (lambda: RetryPolicy(max_attempts=0), "max_attempts"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            declare()


def test_targets_run_only_what_they_need(tmp_path):
    dag = Dag(root=tmp_path)
    first = dag.node("a")(lambda: 1)
    second = dag.node("b", deps=first)(lambda inputs: inputs["a"] + 1)
    dag.node("c")(lambda: 1 / 0)
    run = dag.run(targets=[second])
    assert (run.status, dict(run.artifacts)) == ("done", {"a": 1, "b": 2})


def test_force_calls_afresh_once_in_a_run(tmp_path):
    dag, requests = make_dag(tmp_path, map(str, range(9)))
    with_items(dag, ["x", "y"])

    @dag.map(over="items", key=str)
    def each(item, ctx):
        text = ctx.call(item)
        return ctx.checkpoint("ok", text) and text if ctx.params else text

    assert dag.run(workers=1).artifacts["each"] == ["0", "1"]
    assert dag.run(force="each@y").artifacts["each"] == ["0", "2"]
    run = dag.run(force=[each], workers=1, params={"review": True})
    for name in run.checkpoints:
        dag.approve(run.run_id, name)
    assert dag.resume(run.run_id).artifacts["each"] == ["3", "4"]
    assert len(requests) == 5


def test_a_failure_stops_only_its_dependants_and_says_where(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("bad")(lambda: {}["oops"])
    dag.node("after")(lambda bad: 1)
    dag.node("beside")(lambda: 2)
    run = dag.run()
    assert (run.status, dict(run.artifacts)) == ("failed", {"beside": 2})
    assert isinstance(run.errors["bad"], KeyError)
    failure = dag.get_run(run.run_id).failures["bad"]
    assert failure["message"] == "KeyError: 'oops'"
    assert "test_nodes.py:" in failure["where"]
    with pytest.raises(KeyError, match=r"after has no result.*oops"):
        run.artifacts["after"]


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"when": [date(2020, 1, 1)]}, r"type date at \['when'\]\[0\]"),
        ({1: 2}, "a key that is not text"),
        ({1}, "type set"),
        (float("nan"), "the number nan"),
        ("\ud800", "no JSON form"),
        (cyclic(), "a cycle"),
    ],
    ids=range(6),
)
def test_a_result_that_cannot_be_stored_names_its_node(tmp_path, value, cause):
    dag = Dag(root=tmp_path)
    dag.node("odd")(lambda: value)
    with pytest.raises(UnstorableValue, match=f"result of odd.*{cause}") as caught:
        dag.run()
    assert dag.get_run(caught.value.run_id).status == "failed"


class Rich(BaseModel):
    when: date
    kind: str = Field("plain", alias="Kind")
    big: float = 0.1


class Lossy(BaseModel):
    secret: SecretStr
    note: str

    @field_validator("note")
    @classmethod
    def marked(cls, note):
        return note + "!"


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"a": [Rich(when=date(2020, 1, 2)), Rich(when=date.min, Kind="k")], "n": 10**30},
        lambda: {"$model": "os.system", "json": "1", "in": {"$dict": 1}},
        lambda: Lossy(secret="hunter2", note="n"),
        lambda: Rich(when=date.max, big=float("inf")),
    ],
)
def test_a_dependant_sees_the_same_value_before_and_after_a_resume(tmp_path, make):
    dag, seen = Dag(root=tmp_path), []
    dag.node("value")(make)
    dag.node("user")(lambda value, ctx: seen.append(value) or ctx.checkpoint("go"))
    run = dag.run()
    dag.approve(run.run_id, "go")
    assert [*seen, dag.resume(run.run_id).artifacts["value"], seen[1]] == [make()] * 3
    assert b"hunter2" not in stored_bytes(tmp_path)


def test_a_stored_model_never_comes_back_as_another_class_of_its_name(tmp_path):
    def model(label):
        class Twin(BaseModel):
            def label(self):
                return label

        return Twin

    one, other = model("one"), model("other")
    dag = Dag(root=tmp_path)
    dag.node("twins")(lambda: [one(), other()])
    dag.node("labels")(lambda twins, ctx: ctx.checkpoint("go") and [t.label() for t in twins])
    run = dag.run()
    dag.approve(run.run_id, "go")
    assert dag.resume(run.run_id).artifacts["labels"] == ["one", "other"]


def test_each_node_gets_its_own_copy_of_an_input(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("base")(lambda: (1, Ticket(title="t")))
    dag.node("spoiler")(lambda base: (base.append(2), setattr(base[1], "title", "x")))
    dag.node("reader")(lambda base, spoiler: base)
    run = dag.run()
    assert run.artifacts["reader"] == run.artifacts["base"] == [1, Ticket(title="t")]


def test_no_credential_is_stored_and_no_result_is_altered(tmp_path, monkeypatch):
    secret = "sk-planted-1234567890abcdef"
    monkeypatch.setenv("PLANTED_API_KEY", secret)
    dag, suffix = Dag(root=tmp_path), [""]
    dag.node("leak", cache="auto")(lambda ctx: ctx.write("out", secret) and secret + suffix[0])
    dag.node("fails")(lambda: int(secret))

    @dag.node
    def user(leak, ctx):
        ctx.effect("send", str, leak)
        return ctx.checkpoint("go", leak) and leak == secret

    run = dag.run()
    with pytest.raises(ConfigError, match="credential"):
        dag.approve(run.run_id, "go", secret)
    with pytest.raises(ConfigError, match="credential"):
        dag.run(params={"key": secret})
    dag.approve(run.run_id, "go")
    suffix[0] = "changed"
    with pytest.raises(RunChanged, match="leak could not be restored"):
        dag.resume(run.run_id)
    suffix[0] = ""
    assert dag.resume(run.run_id).artifacts["user"] is True
    assert secret.encode() not in stored_bytes(tmp_path / ".trueup")


def test_work_goes_through_the_given_executor(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("where")(lambda: threading.current_thread().name)
    with ThreadPoolExecutor(thread_name_prefix="mine") as pool:
        assert dag.run(executor=pool).artifacts["where"].startswith("mine")
        assert pool.submit(int).result() == 0


def test_work_can_go_to_other_processes(project):
    program = """
        import os
        from concurrent.futures import ProcessPoolExecutor
        from pydantic import BaseModel
        from trueup import Dag, LLMCaller

        class Titled(BaseModel):
            title: str

        dag = Dag(LLMCaller("llamacpp/m"))

        @dag.node
        def items():
            return list(range(6))

        @dag.map(over=items)
        async def each(item, ctx):
            return [await ctx.call_validated(f"Title {item}", Titled), os.getpid()]

        if __name__ == "__main__":
            with ProcessPoolExecutor(2) as pool:
                run = dag.run(executor=pool)
            titles, pids = zip(*run.artifacts["each"])
            assert os.getpid() not in pids and type(titles[0]) is Titled
            assert run.usage.requests == dag.caller.usage.requests == 6
            assert [title for title, _ in dag.run().artifacts["each"]] == list(titles)
    """
    write(project.root, {"flow.py": program})
    done = python("flow.py", cwd=project.root, env=project.env)
    assert done.returncode == 0, done.stderr
    assert len(project.server.seen) == 6


def test_any_store_can_hold_the_state(tmp_path):
    class Shared:
        def __init__(self):
            files = FileStore(tmp_path / "elsewhere")
            self.get, self.swap, self.names = files.get, files.swap, files.names

    def build():
        dag, requests = make_dag(tmp_path, state=Shared())
        dag.node("a")(lambda ctx: [ctx.call("hi"), ctx.effect("e", int), ctx.checkpoint("go")])
        return dag, requests

    run_id = build()[0].run().run_id
    dag, requests = build()
    dag.approve(run_id, "go")
    assert (dag.resume(run_id).status, requests) == ("done", [])
    assert [path.name for path in tmp_path.iterdir()] == ["elsewhere"]


def test_progress_shows_each_node_and_its_spend(tmp_path, capsys):
    dag, _ = make_dag(tmp_path)
    with_items(dag, ["a", "b"])
    dag.map("each", over="items")(lambda item, ctx: ctx.call(item))
    dag.run(progress=True)
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("each", "2/2", "10 tokens"))
    dag.run()
    assert capsys.readouterr() == ("", "")


def test_errors_have_kinds_and_pickle():
    names = [name for name in flow.__all__ if issubclass(getattr(flow, name), Exception)]
    assert len({getattr(flow, name).kind for name in names}) == len(names) == 10
    for name in names:
        assert str(pickle.loads(pickle.dumps(getattr(flow, name)("text")))) == "text"
    assert pickle.loads(pickle.dumps(AmbiguousAttemptError("x", target="a@1"))).target == "a@1"


def test_an_async_node_may_sit_behind_a_plain_decorator(tmp_path):
    dag, _ = make_dag(tmp_path, ["fine"])

    async def ask(ctx):
        return await ctx.call("Well?")

    dag.node(functools.wraps(ask)(lambda ctx: ask(ctx)))
    assert dag.run().artifacts == {"ask": "fine"}


def test_an_object_that_only_passes_for_a_module_does_no_harm(tmp_path, monkeypatch):
    class Library:  # as cffi's are
        __slots__ = ()
        __class__ = types.ModuleType

    monkeypatch.setitem(sys.modules, "_library", library := Library())
    dag = Dag(root=tmp_path)
    dag.node("a", cache="auto")(lambda: bool(library))
    assert dag.run().artifacts == {"a": True}


def test_arguments_of_the_wrong_kind_are_typed_errors(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("local")(lambda: 1)
    with ProcessPoolExecutor(1) as pool:
        for mistake, cause in [
            (lambda: Dag(root=None), "must be paths"),
            (lambda: Dag(state=3), "must be a Store"),
            (lambda: dag.node("a")(3), "'a' must be a function"),
            (lambda: dag.mount(Dag(), "sub", ["a"]), "must map names to nodes"),
            (lambda: dag.run(executor="threads"), "must be an Executor"),
            (lambda: dag.run(executor=pool), "could not run the node 'local'"),
        ]:
            with pytest.raises(ConfigError, match=cause):
                mistake()


def test_a_parameter_that_only_python_reads_as_a_number_is_text(project):
    flow = "from trueup import Dag\ndag = Dag()\ndag.node('a')(lambda ctx: dict(ctx.params))"
    write(project.root, {"flow.py": flow})
    report = project.json("run", "flow.py", "-p", "x=NaN", "-p", "y=1.5")
    assert report["artifacts"] == {"a": {"x": "NaN", "y": 1.5}}
