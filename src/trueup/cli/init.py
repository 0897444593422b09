"""Write a first workflow, its prompt and its data. No existing file is replaced.

The workflow is listed under [tool.trueup], so that `trueup check` and pytest check it. With
--hooks, a project that already lists its workflows gets only the hook.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

from trueup.cli import hooks
from trueup.cli.output import inert, print_json
from trueup.errors import ConfigError
from trueup.settings import load_settings

MODEL = "anthropic/claude-sonnet-5"

FLOW = '''\
"""Sorts tickets, waits for a review, and writes a report. Start with `trueup run flow.py`."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trueup import Dag, ItemRef, LLMCaller, PromptMaterial, PromptRef, PromptSpec

dag = Dag(LLMCaller(MODEL), root=Path(__file__).parent)

SORT = PromptSpec(
    name="sort",
    base=PromptRef("sort"),  # prompts/sort.md
    materials=(PromptMaterial("ticket", ItemRef(path=("text",))),),
)


class Ticket(BaseModel):
    category: Literal["billing", "shipping", "other"]
    summary: str


@dag.node
def tickets(ctx):
    return json.loads(ctx.read_text("tickets.json"))


@dag.map(over=tickets, key="id", prompt_specs=(SORT,))
def sort(ticket, ctx):
    return ctx.call_validated(ctx.resolve_prompt("sort"), Ticket)


@dag.node
def report(sort, ctx):
    text = "".join(f"- {ticket.category}: {ticket.summary}\\n" for ticket in sort)
    if ctx.checkpoint("review", text):
        ctx.write("out/report.md", text)
'''

TICKETS = """\
[
  {"id": "T-1", "text": "I was charged twice for my order."},
  {"id": "T-2", "text": "My parcel has not arrived."}
]
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default=Path(), type=Path, help="default: this one")
    add("-m", "--model", help=f"default: model under [tool.trueup], else {MODEL}")
    add("--hooks", action="store_true", help="install a git hook that runs `trueup check`")
    add("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> int:
    settings = load_settings(options.folder)
    model = options.model or settings.model or MODEL
    files = {
        "flow.py": FLOW.replace("MODEL", json.dumps(model)),
        "prompts/sort.md": "Sort this support ticket, and sum it up in a line.\n\n{{ticket}}",
        "tickets.json": TICKETS,
    }
    found: dict[str, list[str]] = {"created": [], "kept": []}
    only_hook = options.hooks and settings.flows
    for name, text in () if only_hook else files.items():
        path = options.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if is_new := not (path.exists() or path.is_symlink()):
                with path.open("x", encoding="utf-8") as file:
                    file.write(text)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
        found["created" if is_new else "kept"].append(str(path))
    command = f"trueup run {shlex.quote(str(options.folder / 'flow.py'))}"
    project = settings.root / "pyproject.toml"
    state = "edited" if project.exists() else "created"
    if not settings.flows and hooks.list_flow(settings.root, options.folder / "flow.py"):
        found.setdefault(state, []).append(os.path.relpath(project))
    elif not settings.flows:
        print(inert(f"List the workflow under flows in {project} yourself."), file=sys.stderr)
    if options.hooks:
        hook, is_new = hooks.install(settings.root)
        found["created" if is_new else "kept"].append(os.path.relpath(hook))
        command = "trueup check" if only_hook else command
    if options.json:
        print_json({**found, "next": [command]})
    else:
        lines = [f"{what:8}{path}" for what, paths in found.items() for path in paths]
        print(inert("\n".join([*lines, f"Next: {command}"])))
    return 0
