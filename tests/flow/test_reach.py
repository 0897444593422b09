"""A cached node notices a value however its code gets to it, with no edit to any file."""

import os
import re
import sys
import types
from dataclasses import dataclass, field
from os import getenv as look_up

import pytest
from pydantic import BaseModel, PrivateAttr

from support.flows import write
from trueup import Dag

NAME, VALUE, MATCH = "FLOW_TEST_VALUE", "", re.match("a", "a")
config = types.ModuleType("config")
config.__file__, config.VALUE = __file__, ""


@dataclass
class Made:
    value: str = field(default_factory=lambda: VALUE)


class Private(BaseModel):
    _value: str = PrivateAttr(default_factory=lambda: VALUE)


class Factory:
    def __new__(cls):
        return VALUE


class Meta(type):
    def get(cls):
        return VALUE


class Governed(metaclass=Meta):
    pass


def setting(name):
    return os.environ.get(name)


def value_of(module):
    return module.VALUE


@pytest.mark.parametrize(
    "body",
    [
        lambda: os.environ[NAME],
        lambda: os.environ["FLOW_TEST_" + NAME[-5:]],
        lambda: setting("FLOW_TEST_VALUE"),
        lambda: look_up("FLOW_TEST_VALUE"),
        lambda: os.path.expandvars("$FLOW_TEST_VALUE"),
        lambda: sys.argv[1],
        lambda: Made().value,
        lambda: Private()._value,
        lambda: Factory(),
        lambda: Governed.get(),
        lambda: value_of(config),
        lambda: getattr(config, NAME[-5:]),
    ],
)
def test_a_value_that_is_reached_indirectly_is_never_stale(tmp_path, monkeypatch, body):
    dag, seen = Dag(root=tmp_path), []
    dag.node("slow", cache="auto")(body)
    for value in "aab":
        monkeypatch.setenv(NAME, value)
        monkeypatch.setitem(globals(), "VALUE", value)
        monkeypatch.setattr(config, "VALUE", value)
        monkeypatch.setattr(sys, "argv", ["flow.py", value])
        run = dag.run()
        seen.append((run.artifacts["slow"], run.latest["slow"]["cache"]["hit"]))
    assert seen == [("a", False), ("a", True), ("b", False)]


def test_a_variable_that_the_code_cannot_read_costs_nothing(tmp_path, monkeypatch):
    dag = Dag(root=tmp_path)
    dag.node("slow", cache="auto")(lambda: [os.getenv("A", "a"), os.environ.get("B")])
    dag.run()
    monkeypatch.setenv(NAME, "other")
    assert dag.run().latest["slow"]["cache"]["hit"]


@pytest.mark.parametrize(
    ("body", "reason"), [(lambda: globals()["VALUE"], "globals()"), (lambda: MATCH[0], "re.Match")]
)
def test_what_cannot_be_followed_turns_reuse_off(tmp_path, body, reason):
    dag = Dag(root=tmp_path)
    dag.node("slow", cache="auto")(body)
    assert reason in dag.run().latest["slow"]["cache"]["off"]


def test_the_environment_counts_for_a_module_that_the_body_imports(project):
    flow = """
        from trueup import Dag

        dag = Dag()

        @dag.node(cache="auto")
        def slow():
            import late
            return late.VALUE
    """
    write(project.root, {"flow.py": flow, "late.py": "import os\nVALUE = os.environ['SETTING']"})
    for value in "ab":
        assert project.json("run", "flow.py", SETTING=value)["artifacts"] == {"slow": value}
