"""A model whose answers depend on all that it is asked, and workflow projects on disk."""

import json
import re
import textwrap
from hashlib import sha256

from support.commands import trueup
from trueup import Dag, LLMCaller
from trueup.testing import ScriptedTransport


def answer(prompt, model=""):
    return f"answer {sha256(f'{model}{prompt}'.encode()).hexdigest()[:8]}"


def echo(request):
    text = answer(request.messages[0].text, request.route.model)
    return text if request.output is None else json.dumps({"title": text})


def make_dag(root, script=echo, *, caller=None, aliases=None, **options):
    """A Dag, and the list of the requests that it sends."""
    transport = ScriptedTransport(script, aliases)
    return Dag(LLMCaller(transport, **(caller or {})), root, **options), transport.requests


def with_items(dag, items):
    """Add the node ``items``, which gives the list as it is at each run."""
    dag.node("items")(lambda: items)


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def stored_bytes(root):
    return b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def served(seen):
    """The script of a ProviderServer that answers like ``echo``."""
    text = answer(seen.prompt, seen.body["model"])
    return json.dumps({"title": text}) if re.match("Title", seen.prompt) else text


class Project:
    """Runs commands in a folder, against a ProviderServer."""

    def __init__(self, root, server):
        self.root, self.server = root, server
        self.env = {"LLAMACPP_BASE_URL": server.url}

    def __call__(self, *arguments, status=0, **env):
        done = trueup(*arguments, cwd=self.root, env=self.env | env)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)
