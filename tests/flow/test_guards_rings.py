"""The four places where the rules apply, through the real command, pytest and git."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
from ruamel.yaml import YAML

from support.commands import environment, python, trueup
from support.components import ROOT
from support.flows import snapshot, write
from trueup.cli import main

FAULTY = {
    "pyproject.toml": '[tool.trueup]\nflows = ["flow.py"]',
    "prompts/slots.md": "{{unfilled}}",
    "helpers.py": "def load():\n    return open('data.txt').read()",
    "flow.py": """
        import time
        from helpers import load
        from trueup import Dag, PromptRef, PromptSpec

        dag = Dag()
        dag.node("row")(lambda: [])
        SPECS = PromptSpec("a", PromptRef("gone")), PromptSpec("b", PromptRef("slots"))

        @dag.node(prompt_specs=SPECS)
        def sloppy(rows, ctx):
            import litellm
            litellm.completion("m")
            for row in rows:
                ctx.call(f"{row} at {time.time()}")
            open("out", "w")  # trueup: allow raw-write
            while True:
                try:
                    return ctx.call("again")
                except Exception:
                    pass

        @dag.node(cache="auto")
        def slow():
            return load()
    """,
}
# An error ends the import, so this goes on with the Dag as far as it was built.
REGISTER = """
import warnings
warnings.showwarning = lambda text, kind, file, line, *rest: print(f"{file}:{line}: {text}")
for code in compile(open("flow.py").read(), "flow.py", "exec"), "dag.run()":
    try:
        exec(code)
    except Exception as error:
        print(error)
"""
CLEAN = "from trueup import Dag\ndag = Dag()\ndag.node('a')(lambda: 1)\n"
SLOPPY = CLEAN + "dag.node('b')(lambda: open('out', 'w'))\n"
BROKEN = CLEAN + "dag.node('b')(lambda missing: 1)\n"


def findings(text):
    return set(re.findall(r"(?m)^\w+\.py:\d+: [a-z-]+: .*", text))


@pytest.fixture
def git(tmp_path):
    def git(*arguments, cwd=tmp_path):
        env = environment(tmp_path, GIT_CONFIG_NOSYSTEM="1", PATH=os.defpath)
        command = [shutil.which("git"), "-c", "user.name=A", "-c", "user.email=a@example.com"]
        options = {"capture_output": True, "text": True}
        return subprocess.run([*command, *arguments], cwd=cwd, env=env, check=False, **options)

    git("init")
    return git


@pytest.fixture
def init(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: main(["init", *arguments])


def test_the_four_rings_give_the_same_findings(tmp_path, git, init):
    write(tmp_path, FAULTY)
    checked = trueup("check", cwd=tmp_path)
    expected = findings(checked.stdout)
    assert (checked.returncode, checked.stderr) == (1, "1 workflow loaded: 4 errors, 6 warnings\n")
    assert len({line.split(": ")[1] for line in expected}) == 10

    assert findings(python("-c", REGISTER, cwd=tmp_path).stdout) == expected

    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tested = python("-m", "pytest", "-p", "trueup", cwd=tmp_path, env=env)
    assert (tested.returncode, findings(tested.stdout)) == (1, expected)

    assert init("--hooks") == 0
    committed = git("commit", "--allow-empty", "-m", "Faulty")
    assert (committed.returncode, findings(committed.stderr)) == (1, expected)

    [hook] = YAML(typ="safe").load(ROOT / ".pre-commit-hooks.yaml")
    as_pre_commit = python("-m", *hook["entry"].split(), *hook["args"], cwd=tmp_path)
    assert findings(as_pre_commit.stdout) == expected


def test_the_examples_and_a_new_project_have_no_findings(tmp_path, init):
    flows = [path for path in ROOT.glob("examples/**/*.py") if "\ndag = Dag(" in path.read_text()]
    init()
    done = trueup("check", "--strict", ".", *flows, cwd=tmp_path)
    said = f"{len(flows) + 1} workflows loaded: 0 errors, 0 warnings\n"
    assert (done.returncode, done.stdout, done.stderr) == (0, "", said)


def test_warnings_fail_only_under_strict_and_consumers_are_checked_too(tmp_path):
    files = {"pyproject.toml": '[tool.trueup]\nflows = ["app.flow:dag"]'}
    write(tmp_path, files | {"app/flow.py": SLOPPY + "print('noise')"})
    assert trueup("check", cwd=tmp_path / "app").returncode == 0
    strict = trueup("check", "--strict", "--json", "app.flow:dag", cwd=tmp_path)
    expected = {"file": "app/flow.py", "line": 4, "level": "warning", "code": "raw-write"}
    assert (strict.returncode, json.loads(strict.stdout).items() > expected.items()) == (1, True)
    write(tmp_path, {"consumer.yaml": "nonsense: 1"})
    both = trueup("check", "--json", cwd=tmp_path).stdout.splitlines()
    assert {json.loads(line)["file"] for line in both} == {"app/flow.py", "consumer.yaml"}


def test_each_workflow_is_judged_whatever_is_wrong_with_the_others_and_none_runs(tmp_path):
    files = {
        "a/flow.py": SLOPPY + "dag.run()\n",
        "b/flow.py": BROKEN,
        "c/flow.py": CLEAN + "dag.node('a')(lambda: 2)",
        "d/flow.py": CLEAN.replace("dag", "first") + "first.run()\n" + BROKEN,
        "syntax.py": "\ndef (",
        "exits.py": "raise SystemExit(0)",
        "empty.py": "",
    }
    write(tmp_path, files)
    before = snapshot(tmp_path)
    named = [name + ":dag" * (name == "d/flow.py") for name in files]
    done = trueup("check", *named, "gone.py", cwd=tmp_path)
    assert [": ".join(line.split(": ")[:2]) for line in done.stdout.splitlines()] == [
        "a/flow.py:4: raw-write",
        "b/flow.py:4: graph",
        "c/flow.py:4: graph",
        "d/flow.py:4: import",
        "empty.py:1: import",
        "exits.py:1: import",
        "gone.py:1: import",
        "syntax.py:2: import",
    ]
    assert (done.returncode, snapshot(tmp_path)) == (1, before)


@pytest.mark.parametrize("setting", ['flows = "flow.py"', "flows = [1]", "flows = []"])
def test_a_check_of_nothing_does_not_pass(tmp_path, monkeypatch, capsys, setting):
    write(tmp_path, {"pyproject.toml": f"[tool.trueup]\n{setting}"})
    monkeypatch.chdir(tmp_path)
    assert main(["check"]) == 2
    assert '["flow.py"' in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "",
        '[project]\nname = "x"  # no line end',
        '\ufeff[tool.trueup]  # ours\r\nmodel = "openai/m"\r\n[tool.other]\r\n',
        "[tool.trueup.run]\n",
    ],
)
def test_init_lists_its_flow_and_keeps_the_rest_of_the_file(tmp_path, init, text):
    (file := tmp_path / "pyproject.toml").write_bytes(text.encode())
    assert (init("app"), init("app")) == (0, 0)
    assert tomllib.loads(file.read_text("utf-8-sig"))["tool"]["trueup"]["flows"] == ["app/flow.py"]
    assert set(text.splitlines()) <= set(file.read_text().splitlines())
    assert b"\n" not in file.read_bytes().replace(b"\r\n", b"") or "\r" not in text


def test_init_leaves_a_file_that_it_cannot_edit_safely(tmp_path, init, capsys):
    (file := tmp_path / "pyproject.toml").write_text(text := "tool = {trueup = {}}")
    assert (init(), file.read_text()) == (0, text)
    assert "yourself" in capsys.readouterr().err


def test_a_hook_is_never_replaced(tmp_path, git, init, capsys):
    hook = tmp_path / ".git/hooks/pre-commit"
    assert (init("--hooks"), init("--hooks")) == (0, 0)
    hook.write_text("mine")
    assert (init("--hooks"), hook.read_text()) == (2, "mine")
    assert "Add `trueup check ./pyproject.toml` to it" in capsys.readouterr().err
    hook.unlink()
    hook.symlink_to("elsewhere")
    assert (init("--hooks"), hook.exists()) == (2, False)


def test_the_hook_checks_only_a_project_that_lists_flows(tmp_path, git, init):
    write(tmp_path, {"flow.py": BROKEN})
    assert init("--hooks") == 0
    head = '[project]\ndescription = "Some workflows"\n[tool.trueup]\n'
    listed = {"": 0, '# flows = ["flow.py"]': 0, "flows = [ ]": 0, "'flows'=[\n'flow.py']": 1}
    for setting, status in listed.items():
        write(tmp_path, {"pyproject.toml": head + setting})
        assert git("commit", "--allow-empty", "-m", "Edit").returncode == status, setting


def test_a_hook_needs_a_repository(init, capsys):
    assert init("--hooks") == 2
    assert "git init" in capsys.readouterr().err


@pytest.mark.parametrize("hooks_path", [None, "my hooks"])
def test_the_hook_goes_where_git_looks_and_checks_the_worktree_in_use(
    tmp_path, git, init, hooks_path
):
    project = {"it's $here/pyproject.toml": FAULTY["pyproject.toml"], "it's $here/flow.py": CLEAN}
    write(tmp_path, project)
    git("add", ".")
    git("commit", "-m", "First")
    git("worktree", "add", "tree")
    if hooks_path:
        git("config", "core.hooksPath", hooks_path)
    tree = tmp_path / "tree"
    assert init("--hooks", "tree/it's $here") == 0
    assert (tree / (hooks_path or "../.git/hooks") / "pre-commit").is_file()
    assert not (tree / "it's $here/tickets.json").exists()
    write(tree, {"it's $here/flow.py": BROKEN})
    assert "flow.py:4: graph: " in git("commit", "-am", "Broken", cwd=tree).stderr
    if not hooks_path:
        assert git("commit", "--allow-empty", "-m", "Clean").returncode == 0
    git("rm", "-rf", "it's $here", cwd=tree)
    assert git("commit", "-m", "No project", cwd=tree).returncode == 0
