"""The gate's decisions, as an invoker gets them."""

import subprocess

import pytest
from hypothesis import given, strategies as st

from trueup import agent
from trueup.agents.shell import is_allowed
from trueup.testing import ScriptedInvoker


def permits(tools, tool, input, **options):
    invoker = ScriptedInvoker(lambda request: request.control.permit(tool, input) or "yes")
    return agent("Go", invoker=invoker, tools=tools, **options).value == "yes"


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git status", True),
        ("git  'status' --short 'a; b' \"c d\" 2>&1", True),
        ("git status && make test | git status", True),
        ("make test", True),
        ("make test deploy", False),
        ("git status; rm x", False),
        ("git status\nrm x", False),
        ("git status & rm x", False),
        ("git status `rm x`", False),
        ('git status "$(rm x)"', False),
        ("git status <(rm x)", False),
        ("git status $HOME", False),
        ("git status 2>&1x", False),
        ("git status \\' ; rm x ; \\'", False),
        ("git status #'\nrm x #'", False),
        ("PAGER=x git status", False),
        ("git -c alias.x=y status", False),
        ("", False),
    ],
)
def test_a_command_must_fit_a_pattern_in_every_part(command, allowed):
    tools = ["Bash(git status:*)", "Bash(make test)"]
    assert permits(tools, "Bash", {"command": command}) == allowed


PIECES = [
    "ok",
    "bad",
    " ",
    " ",
    "'",
    '"',
    ";",
    "&&",
    "|",
    "\n",
    "\\",
    "#",
    "&",
    "$(",
    ")",
    "2>&1",
    "=",
]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map(lambda p: "ok " + "".join(p)))
def test_bash_itself_runs_nothing_else_for_a_command_that_is_allowed(command):
    if is_allowed(command, ["ok:*"]):
        script = f"ok() {{ :; }}; bad() {{ echo ran >&3; }}; exec 3>&1\n{command}"
        assert subprocess.run(["bash", "-c", script], capture_output=True).stdout == b""


@pytest.mark.parametrize(
    ("tools", "tool", "input", "allowed"),
    [
        (["Edit(docs/**)"], "Edit", {"file_path": "docs/a/b.md"}, True),
        (["Edit(docs/**)"], "Edit", {"file_path": "docs/../src/a.py"}, False),
        (["Edit(*.md)"], "Edit", {"file_path": "docs/a.md"}, False),
        (["Edit(*.md)", "Edit"], "Edit", {"file_path": "a.py"}, True),
        (["Edit"], "Write", {"file_path": "a.py"}, False),
        (["Write"], "Write", {"file_path": ".git/hooks/pre-commit"}, False),
        (["Write"], "Write", {"file_path": ".trueup/receipts/a"}, False),
        (["Write"], "Write", {"file_path": "../work2/a"}, False),
        (["Read"], "Read", {"file_path": "a\0b"}, False),
        (["Read"], "Read", {"file_path": " /etc/hostname"}, False),
        (["Grep(src/**)"], "Grep", {"path": "src"}, True),
        (["Grep(src/*.py)"], "Grep", {"path": "src"}, False),
        (["Grep(src/**)"], "Grep", {}, False),
        (["WebFetch(domain:a.test)"], "WebFetch", {"url": "https://a.test/x"}, True),
        (["WebFetch(domain:a.test)"], "WebFetch", {"url": "https://a.test@b.test/"}, False),
        (["Agent"], "Agent", {"isolation": "worktree"}, False),
    ],
)
def test_paths_and_addresses_must_fit(tools, tool, input, allowed):
    assert permits(tools, tool, input) == allowed


def test_reads_opens_only_what_it_names_and_only_for_reading(work):
    (work.parent / "data").mkdir()
    (work / "link").symlink_to(work.parent / "private")
    options = {"reads": ["../data", "../*.txt", "**/*"]}

    assert permits(["Grep"], "Grep", {"path": "../data"}, **options)
    assert permits(["Read"], "Read", {"path": "../a.txt"}, **options)
    assert not permits(["Grep"], "Grep", {"path": ".."}, **options)
    assert not permits(["Read"], "Read", {"path": "link"}, **options)
    assert not permits(["Write"], "Write", {"path": "../a.txt"}, **options)
