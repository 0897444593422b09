"""The manual's pages as code blocks, and a way to run a page as its reader would."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from support.commands import python
from support.components import ROOT
from support.provider_server import ProviderServer
from trueup.transports.providers import PROVIDERS

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
TOOLS = ("awk", "cat", "git", "grep", "head", "jq", "mkdir", "rm", "tail", "tr")
MARK = "\n--- block "
# Loaded by every Python that a page starts. The system hands out no port below 32768.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    elif event == "socket.getaddrinfo":
        host, port = arguments[0], 0
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost") or 0 < port < 32768:
        with open(os.path.join(os.path.dirname(__file__), "refused"), "a") as file:
            print(host, port, file=file)
        raise SystemExit(f"The manual may not reach {host}:{port}.")

sys.addaudithook(guard)
"""


class Block(NamedTuple):
    line: int
    language: str
    code: str

    @property
    def file(self):
        named = re.match(r"# file: (\S+)", self.code)
        return named and named[1]

    @property
    def script(self):
        """The commands of a shell block."""
        if self.language == "console":
            return "\n".join(re.findall(r"(?m)^\$ (.*)", self.code))
        return self.code


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def shows(shown, output):
    """Whether the output has this text. Spacing is free, and … stands for anything."""
    pieces = (re.escape("".join(piece.split())) for piece in shown.split("…"))
    return bool(re.search(".*?".join(pieces), "".join(output.split())))


def run_page(steps, folder):
    """Take each step in turn in one program, and return the exit status and output of each.

    Python blocks share a namespace, so a failure in one ends the page.
    """
    project, tools = folder / "project", folder / "bin"
    project.mkdir()
    _install(tools)
    (project / "page.py").write_text("\n".join(map(_as_python, steps)), "utf-8")
    with ProviderServer(_answer) as server:
        env = {"PATH": str(tools), "PYTHONPATH": str(tools), "HOME": str(folder)}
        env |= {provider.url_variable: server.url for provider in PROVIDERS.values()}
        env |= {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy", "PYTHONUNBUFFERED": "1"}
        env["PGGSSENCMODE"] = "refused"  # libpq passes GUARD by, but stops at this bad value
        done = python("page.py", cwd=project, env=env)
    assert not (tools / "refused").exists(), (tools / "refused").read_text()
    assert done.returncode == 0, done.stderr
    results = {}
    for part in done.stdout.split(MARK)[1:]:
        line, _, output = part.partition("\n")
        status = re.search(r"\n--- status (\d+)\n\Z", output)
        results[int(line)] = int(status[1]) if status else 0, output
    return results


def _as_python(block):
    start = f"print({MARK + str(block.line)!r})\n"
    if block.file:
        path = f"__import__('pathlib').Path({block.file!r})"
        return (
            f"{path}.parent.mkdir(parents=True, exist_ok=True)\n{path}.write_text({block.code!r})"
        )
    if block.language == "python":
        return start + block.code
    shell = [shutil.which("bash"), "-e", "-o", "pipefail", "-c", f"exec 2>&1\n{block.script}"]
    return f"{start}print('\\n--- status', __import__('subprocess').call({shell!r}, stdin=-3))"


def _install(tools):
    """All that a page finds on its PATH, which so has no agent CLI and no curl."""
    tools.mkdir()
    (tools / "sitecustomize.py").write_text(GUARD)
    for name, module in {"python": "", "trueup": "-m trueup", "pytest": "-m pytest"}.items():
        (tools / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {module} "$@"\n')
        (tools / name).chmod(0o755)
    for path in filter(None, map(shutil.which, TOOLS)):
        (tools / Path(path).name).symlink_to(path)


def _answer(seen):
    """A value of the type that was asked for, or else a line of text."""
    schema = seen.body.get("response_format", {}).get("json_schema", {}).get("schema")
    return json.dumps(_example(schema)) if schema else "The first line sets the stakes."


def _example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {name: _example(each) for name, each in schema["properties"].items()}
    values = {"string": "It sets the stakes.", "integer": 7, "number": 1, "boolean": True}
    return values.get(str(schema.get("type")))
