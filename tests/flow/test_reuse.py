"""No edit gives a stale result, and one that changes no request costs none."""

import datetime
import functools
import os
import re
import threading
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model

from support.flows import edit, make_dag, with_items, write
from trueup import Dag, call_validated

FLOW = """
    from pydantic import BaseModel
    from helpers import SUFFIX, shout
    from trueup import *

    class Titled(BaseModel):
        title: str

    dag = Dag(LLMCaller("llamacpp/first", seed=1))
    variants = {"a": PromptRef("a"), "b": PromptRef("b")}
    axis = PromptAxis("v", ParamRef("v"), variants)
    SPEC = PromptSpec("p", PromptRef("base"), [PromptLayer("v", axis)])

    def add(cache, mark):
        @dag.node(cache, cache=cache, prompt_specs=[SPEC], params={"v": "a"})
        def node(ctx):
            import late  # a remark
            titled = ctx.call_validated(ctx.resolve_prompt("p"), Titled)
            return [shout("x"), SUFFIX, mark, late.VALUE, ctx.read_text("data.txt"), titled]

    for cache in ("off", "auto", "refresh"):
        add(cache, "closed-1")
"""
FILES = {
    "flow.py": FLOW,
    "helpers.py": "SUFFIX = 'const-1'\ndef shout(text):\n    return text + 'help-1'\n",
    "late.py": "VALUE = 'late-1'",
    "data.txt": "data-1",
    "prompts/base.md": "Title {{v}}",
    "prompts/a.md": "selected",
    "prompts/b.md": "unselected",
}
# The file, the old text, the new text, the requests that it costs, and what the result then holds.
EDITS = [
    ("helpers.py", "help-1", "help-2", 0, "help-2"),
    ("helpers.py", "const-1", "const-2", 0, "const-2"),
    ("flow.py", "closed-1", "closed-2", 0, "closed-2"),
    ("late.py", "late-1", "late-2", 0, "late-2"),
    ("data.txt", "data-1", "data-2", 0, "data-2"),
    ("flow.py", "title: str", "title: str\n    rank: int = 77", 1, "77"),
    ("flow.py", "llamacpp/first", "llamacpp/other", 1, ""),
    ("flow.py", "seed=1", "seed=2", 1, ""),
    ("prompts/a.md", "selected", "chosen", 1, ""),
]


def test_no_edit_gives_a_stale_result_under_any_cache_policy(project):
    write(project.root, FILES)

    def run():
        project.server.seen.clear()
        report = project.json("run", "flow.py")
        results = report["artifacts"]
        assert results["auto"] == results["off"] == results["refresh"]
        latest = Dag(root=project.root).get_run(report["run_id"]).latest
        assert not latest["refresh"]["cache"]["hit"]
        return str(results["auto"]), len(project.server.seen), latest["auto"]["cache"]["hit"]

    first, _, _ = run()
    edit(project.root / "flow.py", "# a remark", "# another remark\n\n")
    edit(project.root / "helpers.py", "def shout", "# why\ndef   shout")
    edit(project.root / "prompts/b.md", "unselected", "still unselected")
    assert run() == (first, 0, True)
    for file, old, new, requests, expected in EDITS:
        edit(project.root / file, old, new)
        result, sent, hit = run()
        assert (expected in result, sent, hit) == (True, requests, False), new
    assert run() == (result, 0, True)


def was_reused(dag, target="slow", **options):
    run = dag.run(**options)
    assert run.status == "done"
    return run.latest[target]["cache"].get("hit", False)


class Colour(Enum):
    RED = 1
    BLUE = 2


@dataclass
class Settings:
    depth: int


class Plain:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value


def with_class_constant(n):
    class Holder:
        LIMIT = n

    return Holder


def validated(n):
    return create_model("M", x=(Annotated[int, AfterValidator(lambda x: x + n)], 0))


def with_default(n):
    return lambda x=n: x


@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: [1, 1.0, True][n],
        lambda n: {"a": [{n}]},
        lambda n: Colour(n),
        lambda n: Settings(n),
        lambda n: Plain(n).get,
        lambda n: re.compile("a" * 300 + str(n)),
        lambda n: Path(str(n)),
        lambda n: datetime.date(2020, 1, n),
        lambda n: functools.partial(max, n),
        lambda n: functools.cache(lambda: n),
        lambda n: [None, lambda: "a", lambda: "b"][n],
        lambda n: [None, min, max][n],
        lambda n: [None, "{}a".format, "{}b".format][n],
        lambda n: list[Literal[n]],
        lambda n: create_model("M", x=(int, Field(0, le=n))),
        lambda n: create_model("M", x=(list[with_model(n)], [])),
        with_class_constant,
        with_default,
        validated,
    ],
)
def test_a_changed_closure_value_is_never_reused_and_an_equal_one_is(tmp_path, make):
    def build(value):
        dag = Dag(root=tmp_path)
        dag.node("slow", cache="auto")(lambda: bool(value))
        return dag

    assert [was_reused(build(make(n))) for n in (1, 1, 2, 2)] == [False, True, False, True]


def with_model(n):
    class Inner(BaseModel):
        x: int = n

    return Inner


LIMIT = 1


def helper():
    return LIMIT, os.environ.get("FLOW_TEST_SETTING")


def test_globals_and_the_environment_count_as_they_are_now(tmp_path, monkeypatch):
    dag = Dag(root=tmp_path)
    dag.node("slow", cache="auto")(lambda: helper())
    assert [was_reused(dag), was_reused(dag)] == [False, True]
    monkeypatch.setitem(globals(), "LIMIT", 2)
    assert dag.run().artifacts["slow"] == [2, None]
    monkeypatch.setenv("FLOW_TEST_SETTING", "on")
    assert dag.run().artifacts["slow"] == [2, "on"]


def test_the_key_covers_inputs_params_packages_and_the_external_fingerprint(tmp_path, monkeypatch):
    dag, items, version = Dag(root=tmp_path), [1], [1]
    with_items(dag, items)
    dag.node("slow", cache="auto", external_fingerprint=lambda: version[0])(lambda items: items)
    (packages := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(packages)
    dag.run()
    for change, name in [
        (lambda: items.append(2), "input items"),
        (lambda: version.insert(0, 2), "external_fingerprint"),
        (lambda: dag.params.update(p=1), "params"),
        ((packages / "thing-2.0.dist-info").mkdir, "packages"),
    ]:
        change()
        assert dag.explain("slow").changes == [f"changed: {name}"]
        assert [was_reused(dag), was_reused(dag)] == [False, True]
    assert not was_reused(dag, force="slow")


def test_a_file_that_appears_or_changes_is_noticed(tmp_path):
    dag = Dag(root=tmp_path)

    @dag.node(cache="auto")
    def slow(ctx):
        try:
            return ctx.read_text("optional.txt")
        except FileNotFoundError:
            return None

    assert [was_reused(dag), was_reused(dag)] == [False, True]
    for text in ("one", "two"):
        write(tmp_path, {"optional.txt": text})
        assert dag.explain(slow).changes == ["changed: the file optional.txt"]
        assert dag.run().artifacts["slow"] == text


def test_another_model_behind_an_alias_or_a_new_recording_is_noticed(tmp_path):
    def build(model, reply, **caller):
        caller["cache_dir"] = tmp_path / "calls"
        dag, _ = make_dag(tmp_path, lambda _: reply, aliases={"fast": model}, caller=caller)
        dag.node("slow", cache="auto")(lambda ctx: ctx.call_validated("n?", int, "fast"))
        return dag

    assert build("a/one", "1").run().artifacts["slow"] == 1
    assert was_reused(build("a/one", "0"))
    assert build("a/two", "2").run().artifacts["slow"] == 2
    assert call_validated(build("a/two", "3", mode="refresh").caller, "n?", int, "fast") == 3
    assert build("a/two", "0").run().artifacts["slow"] == 3


def test_each_item_is_reused_on_its_own(tmp_path):
    dag, items = Dag(root=tmp_path), [{"id": n, "x": n} for n in range(3)]
    with_items(dag, items)
    dag.map("slow", over="items", key="id", cache="auto")(lambda item: Inner(x=item["x"]))
    dag.run()
    items.reverse()
    items[0]["x"] = 9
    run = dag.run()
    assert run.artifacts["slow"] == [Inner(x=9), Inner(x=1), Inner(x=0)]
    assert [run.latest[f"slow@{n}"]["cache"]["hit"] for n in range(3)] == [True, True, False]


Inner = with_model(0)
LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda: LOCK.locked(), "'LOCK' holds a _thread.lock"),
        (lambda ctx: ctx.effect("e", int), "it has an effect"),
        (lambda ctx: ctx.run_id, "ctx.run_id"),
        (lambda ctx: ctx.call(["read", Path(__file__)]), "attachment"),
        (lambda ctx: ctx.try_validated("n?", int, max_repairs=0).ok, "a call failed"),
    ],
)
def test_what_the_key_cannot_cover_turns_reuse_off(tmp_path, body, reason):
    dag, _ = make_dag(tmp_path, lambda _: "words")
    dag.node("slow", cache="auto")(body)
    assert [was_reused(dag), was_reused(dag)] == [False, False]
    assert reason in dag.runs()[0].latest["slow"]["cache"]["off"]


def test_a_damaged_result_is_made_again(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("slow", cache="auto")(lambda: "right")
    dag.run()
    (stored,) = tmp_path.glob(".trueup/results/*/*.json")
    edit(stored, "right", "wrong")
    assert dag.run().artifacts["slow"] == "right"
    assert was_reused(dag)
