"""Functions and classes that travel whole, to workers that have served earlier runs."""

import gc
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator
from pydantic_core import SchemaValidator

from support.commands import python
from support.fleet import caller_of, mapping
from support.flows import write
from trueup import ConfigError
from trueup.flow import sources


def test_a_second_run_meets_no_validator_of_the_first(cluster, server, url):
    class Titled(BaseModel):
        title: str

        @field_validator("title")
        @classmethod
        def _signed(cls, title):
            return signature

    def each(item, ctx):
        return ctx.call_validated(f"Title {item}", Titled).title

    dag = mapping(caller_of(server, url), range(12), each)
    for signature in "first", "second":
        assert dag.run(executor=cluster.executor).artifacts["each"] == [signature] * 12


def test_a_stored_value_gets_this_runs_class_and_not_an_earlier_ones(cluster, url):
    def flow(word):
        class Note(BaseModel):
            def word(self):
                return word

        def each(note, ctx):  # nothing here names the class
            return ctx.effect("keep", lambda: note, once=ctx.target).word()

        return mapping(None, [Note()] * 12, each, state=url)

    for word in "first", "second":
        run = flow(word).run(executor=cluster.executor)
        assert (run.failures, run.artifacts["each"]) == ({}, [word] * 12)


def test_a_scripts_cached_functions_and_named_types_are_sent(cluster, tmp_path):
    program = """
        import functools, sys
        from typing import NewType
        from distributed import Client
        from pydantic import BaseModel
        from typing_extensions import TypeAliasType
        from trueup import Dag

        Number = NewType("Number", int)
        Numbers = TypeAliasType("Numbers", list[Number])

        class Found(BaseModel):
            numbers: Numbers

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        dag = Dag()
        dag.node("found")(lambda: Found(numbers=[Number(fibonacci(80))]))
        with Client(sys.argv[1]) as client:
            run = dag.run(executor=client.get_executor())
        assert run.artifacts["found"] == Found(numbers=[fibonacci(80)])
    """
    write(tmp_path, {"flow.py": program})
    done = python("flow.py", cluster.address, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_models_within_models_arrive_whole_under_postponed_annotations(cluster, tmp_path):
    program = """
        from __future__ import annotations
        import sys
        from distributed import Client
        from pydantic import BaseModel, ConfigDict
        from trueup import Dag

        class Leaf(BaseModel):
            model_config = ConfigDict(str_to_upper=True)
            word: str

        class Branch(BaseModel):
            leaf: Leaf
            branches: list[Branch] = []

        class Tree(BaseModel):
            top: Branch

        def grown():
            tree = Tree(top={"leaf": {"word": "a"}})
            return [tree, type(tree.top)(leaf={"word": "b"}), type(tree.top.leaf)(word="c")]

        dag = Dag()
        dag.node(grown)
        with Client(sys.argv[1]) as client:
            assert dag.run(executor=client.get_executor()).artifacts["grown"] == grown()
    """
    write(tmp_path, {"flow.py": program})
    done = python("flow.py", cluster.address, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_any_failure_to_load_the_code_is_a_plain_refusal(cluster):
    class Unloadable:
        def __reduce__(self):
            return SchemaValidator, ({"type": "model"},)  # whose error does not pickle

    thing = Unloadable()
    with pytest.raises(ConfigError, match=r"^The Dask worker \S+ was refused: it cannot load"):
        mapping(None, "a", lambda item: bool(thing)).run(executor=cluster.executor)


def test_threads_can_read_sources_while_dask_watches_the_collector(tmp_path):
    def digest(n):
        write(tmp_path, {f"{n}.py": f"x = [{n}, {'[1], ' * 2000}]"})
        return deep(n)(n)

    def deep(depth):
        return lambda n: deep(depth - 1)(n) if depth else sources.digests([f"{n}.py"], tmp_path)

    gc.callbacks.append(watch := lambda *_: time.sleep(0.0001))
    try:
        with ThreadPoolExecutor(4) as pool:
            found = itertools.chain.from_iterable(map(dict.values, pool.map(digest, range(8))))
            assert len(set(found)) == 8
    finally:
        gc.callbacks.remove(watch)
