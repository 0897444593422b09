"""Every code block of the manual is run or, where it cannot be, checked."""

import json
import re
import subprocess
import tomllib

import pytest
import trustme
from ruamel.yaml import YAML

from support import manual_commands
from support.commands import python, trueup
from support.components import ROOT, TOOLS, need
from support.manual import PAGES, Block, blocks, prose, run_page, shows
from trueup.cli import COMMANDS, build_parser
from trueup.cli.docs import anchor
from trueup.events import consumer_file
from trueup.settings import load_settings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SHELL = ("sh", "console")


@each_page
def test_the_code_on_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    assert not re.search(r"(?m)^\W*(```|~~~)", prose(page)), "A block is fenced in another way."
    steps, shown, last = [], {}, None
    for block in blocks(page):
        print(f"{page.name}:{block.line}")  # the last of these names the block that failed
        if block.language == "text":
            if page.name in CHECKS_OF_TEXT:
                CHECKS_OF_TEXT[page.name](block.code)
            else:
                assert last, "Text must be the output of the block before it."
                shown[last.line] = block.code
        elif block.language not in (*SHELL, "python"):
            assert block.language in CHECKS, f"Nothing checks a block of {block.language!r}."
            (tmp_path / "checks").mkdir(exist_ok=True)
            CHECKS[block.language](block, tmp_path / "checks")
        runs = block.language == "python" or (
            block.language in SHELL and manual_commands.check(block.script)
        )
        steps += [block] if runs or block.file else []
        last = block if runs and not block.file else None
        if last and block.language == "console":
            shown[block.line] = re.sub(r"(?m)^\$ .*", "…", block.code)

    scripts = "\n".join(step.script for step in steps if step.language in SHELL and not step.file)
    for step in (step for step in steps if step.language == "python"):
        if "def test_" in step.code:
            assert step.file, f"Line {step.line} needs `# file:`."
            assert "pytest" in scripts
        elif step.file:
            name = step.file.removesuffix(".py").rpartition("/")[2]
            assert name in scripts or any(f"from {name} " in other.code for other in steps)

    for line, (status, output) in (run_page(steps, tmp_path) if steps else {}).items():
        # Commands may fail where the page shows how.
        is_right = shows(shown[line], output) if line in shown else status == 0
        assert is_right, f"{page.name}:{line} gave:\n{output}"


def check_toml(block, folder):
    (folder / "pyproject.toml").write_text(block.code)
    tables = tomllib.loads(block.code)["tool"]
    assert set(tables) <= {"trueup", "pytest"}
    load_settings(folder)
    if "pytest" in tables:
        done = python("-m", "pytest", "--strict-config", cwd=folder)
        assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED, done.stderr


def check_yaml(block, folder):
    data = YAML(typ="safe").load(block.code)
    if "repos" in data:  # for pre-commit
        for hook in data["repos"][0]["hooks"]:
            manual_commands.check(hook["entry"])
        return
    (folder / "pyproject.toml").write_text('[tool.trueup]\nrun = {agent = "claude"}')
    (folder / "consumer.yaml").write_text(block.code)
    consumer_file.load(folder, load_settings(folder))


def check_nats(block, folder):
    """The real server reads the file, and starts nothing."""
    server = TOOLS / "servers/nats-server"
    need(server.exists(), "nats-server", "make fetch-servers")
    name = re.match(r"# (?:file: )?(\S+)", block.code)[1]
    (folder / name).write_text(block.code)
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    values = {"ADDRESS": "127.0.0.1:40000", "URL": "tls://127.0.0.1:40000"}
    names = re.findall(r"\$(\w+)", "".join(file.read_text() for file in folder.glob("*.conf")))
    env = {each: values.get(each.rpartition("_")[2], "word") for each in names}
    subprocess.run([server, "-t", "-c", name], cwd=folder, env=env, check=True, timeout=60)


def check_experiment(text):
    program = ["evolve.py"] if "metric calls" in text else ["-m", "trueup", "bench", "compare.py"]
    folder = ROOT / "examples/experiment"
    done = python(*program, cwd=folder, env={"TRUEUP_MODE": "replay"})
    assert shows(text, done.stdout + done.stderr)


def check_layers(text):
    """The diagram has the layers that import-linter holds, in their order."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    held = [set(re.findall(r"\w+", layer)) for layer in contracts["contracts"][0]["layers"]]
    drawn = [set(re.findall(r"\w+", line[:44])) for line in text.splitlines()]
    assert drawn[:-1] == held[:-1]
    assert drawn[-1] <= held[-1]


CHECKS = {
    "toml": check_toml,
    "yaml": check_yaml,
    "conf": check_nats,
    "json": lambda block, folder: json.loads(block.code),
}
# For the pages whose text is not the output of the block before it.
CHECKS_OF_TEXT = {"experiments.md": check_experiment, "DESIGN.md": check_layers}


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if section:
            assert section in map(anchor, re.findall(r"(?m)^#+ (.+)", prose(target))), target


@each_page
def test_the_commands_and_options_that_a_page_mentions_exist(page):
    for name, rest in re.findall(r"`trueup ([a-z]+)\b([^`]*)`", prose(page)):
        assert name in COMMANDS
        parser = build_parser([name])
        for word in [name, *rest.split()]:
            subcommands = parser._subparsers and parser._subparsers._group_actions[0].choices
            parser = (subcommands or {}).get(word, parser)
        flags = re.findall(r"(?<![\w-])--?[a-z][\w-]*", re.sub(r"\".*?\"|'.*?'", "", rest))
        assert set(flags) <= set(parser._option_string_actions), name


def test_each_promise_names_a_test_that_exists():
    rows = re.findall(r"(?m)^\|(?! Guarantee|-).*", prose(ROOT / "docs/promises.md"))
    assert rows
    for row in rows:
        named = re.findall(r"`(tests/\S+\.py)::(\w+)`", row)
        assert named, row
        for file, name in named:
            assert f"def {name}(" in (ROOT / file).read_text(), name


def test_the_readme_and_the_index_lead_to_every_page_and_command():
    readme, index = prose(ROOT / "README.md"), prose(ROOT / "docs/index.md")
    names = [page.name for page in ROOT.glob("docs/*.md")]
    assert [name for name in names if f"(docs/{name})" not in readme] == []
    assert [name for name in names if f"({name}" not in index] == ["index.md"]
    assert [name for name in COMMANDS if not re.search(rf"`trueup {name}\b", index)] == []


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_references_are_current_and_describe_everything(columns, tmp_path):
    done = python(ROOT / "scripts/reference.py", "--check", cwd=tmp_path, env={"COLUMNS": columns})
    assert done.returncode == 0, done.stderr


def test_help_names_the_options_that_a_signature_hides():
    from trueup import agent, call_validated
    from trueup.agents.task import AgentOptions
    from trueup.calls.options import CallOptions

    for function, options in [(call_validated, CallOptions), (agent, AgentOptions)]:
        assert [name for name in options.__annotations__ if name not in function.__doc__] == []


def test_the_command_prints_a_section_and_finds_words(tmp_path):
    section = trueup("docs", "recordings.md#The key", cwd=tmp_path).stdout
    assert re.findall(r"(?m)^#+ .*", section) == ["## The key"]
    found = trueup("docs", "--find", "trueup_no_live FAKES", cwd=tmp_path).stdout
    assert "recordings#modes: " in found
    assert trueup("docs", "--find", "no-such-word", cwd=tmp_path).returncode == 1
    wrong = trueup("docs", "recordings#keys", cwd=tmp_path)
    assert (wrong.returncode, "the-key" in wrong.stderr) == (2, True)


@pytest.mark.parametrize(
    "script",
    ["trueup call --modle x", "make nothing", "python bench/run.py --nothing", "claude -p hello"],
)
def test_a_wrong_command_would_be_noticed(script):
    with pytest.raises(AssertionError):
        manual_commands.check(script)


def test_a_page_reaches_no_agent_cli_and_no_fixed_port(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "second").mkdir()
    found = run_page([Block(1, "sh", "command -v claude pi curl")], tmp_path / "first")
    assert found[1][0] == 1
    # Only the event is raised, so nothing is reached even if the guard is broken.
    code = "import sys; sys.audit('socket.connect', None, ('127.0.0.1', 8080))"
    with pytest.raises(AssertionError, match="8080"):
        run_page([Block(1, "python", code)], tmp_path / "second")
