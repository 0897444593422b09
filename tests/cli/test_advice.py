"""A newcomer's slip gets advice that works."""

import re
import shlex

import pytest

from support.calls import GOOD, scripted
from support.commands import trueup
from trueup.errors import MissingExtra
from trueup.extras import require


def test_the_commands_that_look_in_the_wrong_place_name_the_right_one(tmp_path):
    scripted([GOOD], tmp_path / "recordings").call("Hello")
    assert "--cache-dir recordings." in trueup("cache", "list", cwd=tmp_path).stderr
    [advice] = re.findall("`trueup (.+?)`", trueup("report", cwd=tmp_path).stderr)
    assert trueup(*advice.split(), cwd=tmp_path).stdout == "report.html\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("", "Start with `trueup brief`"),
        ("run a.yaml", "trueup consume --config a.yaml"),
        ("consume -c a.yaml -c b.yaml --once", "Give one --config"),
        ("docs ../examples/agents/pr_verdict.py", "repository"),
        ("docs api#llm_invoker", "trueup docs api --find llm_invoker"),
    ],
)
def test_a_wrong_command_says_what_to_do(tmp_path, command, said):
    (tmp_path / "a.yaml").write_text("source: {types: [a.b]}")
    done = trueup(*command.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert said in done.stderr


def test_words_to_find_need_no_quotes(tmp_path):
    bare = trueup("docs", "--find", "outcome", "unknown", cwd=tmp_path)
    assert bare.returncode == 0
    assert bare.stdout == trueup("docs", "--find", "outcome unknown", cwd=tmp_path).stdout


def test_a_missing_extra_names_its_libraries_and_so_needs_no_checkout():
    with pytest.raises(MissingExtra) as caught:
        require("events", "no_such_module")
    named = shlex.split(str(caught.value).partition("pip install ")[2])
    assert [name.partition(">")[0] for name in named] == ["jq", "minijinja", "ruamel-yaml"]
