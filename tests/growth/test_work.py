"""Ten times the job takes about ten times the work, counted in reads and in calls."""

import cProfile
import json
import pstats
import random
from typing import Literal, Union

import pytest
from pydantic import create_model

from support.commands import trueup
from trueup import Dag, FileStore, LLMCaller, call_validated, parse_reply, try_validated
from trueup.testing import ScriptedTransport

TEMPLATE = "Read the ticket below, and say how many parcels it is about. " * 5


class Counting(FileStore):
    read = 0

    def get(self, name):
        data = super().get(name)
        self.read += len(data or b"")
        return data


def calls_in(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def ticket(number):
    return " ".join(f"w{n}" for n in random.Random(number).sample(range(3000), 20))


def answering(store, mode=None):
    return LLMCaller(ScriptedTransport(lambda request: "1"), store=store, mode=mode)


def miss(store, prompt, **options):
    return try_validated(answering(store, "replay"), prompt, int, **options).error.diff


def test_many_misses_do_not_each_read_the_store_and_each_finds_its_own_recording(tmp_path):
    def read_for(size):
        store = Counting(tmp_path / str(size))
        results = [try_validated(answering(store), TEMPLATE + ticket(n), int) for n in range(size)]
        for number in range(0, size, 10):
            assert results[number].key in miss(store, f"Now: {TEMPLATE}{ticket(number)}")
        return store.read

    assert read_for(600) < 20 * read_for(60)


def test_a_later_miss_sees_what_was_recorded_and_removed_since(tmp_path):
    store = FileStore(tmp_path)
    for number in range(50):
        call_validated(answering(store), ticket(number), int)
    for _ in range(2):
        assert "What changed: params (" in miss(store, ticket(7), temperature=1)
    key = try_validated(answering(store), "Something new", int).key
    assert key in miss(store, "Something newer")
    next(tmp_path.glob(f"*/{key}.json")).unlink()
    assert "The nearest recording" in (diff := miss(store, "Something newer"))
    assert key not in diff


def reviewed(size, store, root):
    dag = Dag(root=root, state=store)
    dag.node("numbers")(lambda: list(range(size)))

    @dag.map(over="numbers")
    def each(number, ctx):
        return [ctx.checkpoint("first", number), ctx.checkpoint("second", number)]

    return dag


def test_approving_each_item_does_not_read_the_journal_for_each(tmp_path):
    def read_for(size):
        store = Counting(tmp_path / str(size))
        dag = reviewed(size, store, tmp_path)
        run_id, store.read = dag.run().run_id, 0
        for name in ("first", "second"):
            for number in range(size):
                dag.approve(run_id, f"{name}@{number}", number)
            run = dag.resume(run_id)
        assert run.artifacts["each"] == [[number, number] for number in range(size)]
        return store.read

    assert read_for(100) < 15 * read_for(10)


def test_one_command_approves_many_items(tmp_path):
    dag = reviewed(3, None, tmp_path)
    run_id = dag.run().run_id
    done = trueup("approve", "last", "first@0", "first@2", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["names"] == ["first@0", "first@2"]
    assert set(dag.resume(run_id).checkpoints) == {"second@0", "first@1", "second@2"}


def wide_record(size):
    model = create_model("Wide", **{f"field_{n}": (int, ...) for n in range(size)})
    return json.dumps({f"Field {n}": n for n in range(size)}), model


def wide_union(size):
    kinds = tuple(create_model(f"K{n}", kind=(Literal[f"k{n}"], ...)) for n in range(size))
    return "{kind: 'k1'}", Union[kinds]  # noqa: UP007


def shared_references(size):
    levels = {"0": {"type": "integer"}}
    for n in range(size // 5):
        below = {"$ref": f"#/$defs/{n}"}
        levels[str(n + 1)] = {"type": "object", "properties": {"left": below, "right": below}}
    return "{left: {right: {}}}", {"$ref": f"#/$defs/{size // 5}", "$defs": levels}


def test_a_path_through_very_many_definitions_is_no_obstacle():
    levels = {
        str(n): {"properties": {"size": {"type": "integer"}, "next": {"$ref": f"#/$defs/{n + 1}"}}}
        for n in range(1000)
    }
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"1000": {"type": "null"}}}
    assert parse_reply("{Size: 1, next: {size: '2'}}", schema) == {"size": 1, "next": {"size": 2}}


@pytest.mark.parametrize("make", [wide_record, wide_union, shared_references])
def test_reading_a_reply_grows_no_faster_than_its_type(make):
    def work_for(size):
        text, output = make(size)
        return calls_in(lambda: parse_reply(text, output))

    work_for(20)  # loads what is loaded on first use
    assert work_for(300) < 12 * work_for(30)
