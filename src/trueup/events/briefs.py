"""Prepares a step from its event. All that can fail before anything is paid for fails here."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trueup.events.consumer_file import ATTACH, CWD, FILE, PROMPT, SYSTEM, ConsumerFile
from trueup.events.errors import StepFailed
from trueup.events.handlers import inherited, members
from trueup.events.machinery import is_machinery
from trueup.events.paths import Bounds, is_path_key, is_usable, named_files
from trueup.events.templates import EventData, Template, Value, as_text

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.journal import Journal

MAX_HISTORY = 100_000  # characters


class Brief(NamedTuple):
    """``named`` are the files that the prompt names. ``file`` is where the reply also goes."""

    prompt: str
    system: str | None
    attached: list[Path]
    named: list[Path]
    cwd: Path
    file: Path | None

    @property
    def parts(self) -> list[str | Path]:
        return [self.prompt, *self.attached]


def prepare(file: ConsumerFile, job: Job, journal: Journal) -> Brief:
    """Raises ``StepFailed``."""
    templates, inherit = file.templates, partial(inherited, journal)
    bounds = Bounds(file.settings.root, file.data.get("folders", ()))
    events = [EventData(member) for member in members(journal, job)]
    more: dict[str, Any] = {"events": events} if job.group else {}
    if job.group and job.group.window:
        more["window"] = job.group.window
    data = EventData(job.event, **more)
    shown: list[Value] = []
    if file.kind == "command" and PROMPT not in templates:
        prompt = f"{as_text(data)}\n"
    else:
        default = (
            "{{range .events}}{{.type}} {{.payload}}\n{{end}}"
            if events
            else "{{.type}} {{.payload}}"
        )
        prompt = (templates.get(PROMPT) or Template(default)).render(data, inherit, shown)
    system = templates[SYSTEM].render(data, inherit, shown) if SYSTEM in templates else None
    cwd, output = Path.cwd(), None
    if template := templates.get(CWD):
        cwd = bounds.rendered(template, template.render(data, inherit))
        if not os.path.isdir(cwd):
            raise StepFailed(f"run.cwd is {cwd}, which is not a folder.", kind="path")
    if template := templates.get(FILE):
        output = bounds.output(template, template.render(data, inherit), guard(file, journal))
    attached: dict[Path, None] = {}
    for template in (template for key, template in templates.items() if key[:2] == ATTACH):
        for each in events or [data]:
            fields: list[Value] = []
            text = template.render(EventData(each.event, **more), inherit, fields)
            is_list = len(fields) == 1 and isinstance(fields[0].data, list)
            for name in map(as_text, fields[0].data if is_list else [text]):
                if not os.path.isfile(path := bounds.rendered(template, name)):
                    raise StepFailed(f"There is no file {name!r:.200} to attach.", kind="path")
                attached[path] = None
    named = _reachable(file, shown, bounds, cwd, list(attached))
    return Brief(prompt, system, list(attached), named, cwd, output)


def guard(file: ConsumerFile, journal: Journal) -> Callable[[Path], bool]:
    """Tells the files that this consumer's steps may not write."""
    return partial(is_machinery, named=(file.faults.file, journal.log.address))


def _reachable(
    file: ConsumerFile, shown: list[Value], bounds: Bounds, cwd: Path, attached: list[Path]
) -> list[Path]:
    """A model that is shown only a file's name would invent what is in it."""
    named = []
    for field, text in named_files(shown, cwd):
        if file.kind == "command" and not is_path_key(field):
            continue
        if is_usable(text) and Path(text).resolve() in attached:
            continue
        path = bounds.inside(text, cwd)
        if not file.can_read:
            raise StepFailed(
                f"The prompt names the file {text!r:.200}, which this step cannot read. Attach it "
                f"with uniform.attach, or use an agent with Read. If {field} is only a label, "
                "pipe it through `base` or `json` in the template.",
                kind="unreadable_file",
            )
        if file.is_harmless and not os.path.isfile(path):
            raise StepFailed(f"The prompt names {text!r:.200}, which is not a file.", kind="path")
        named.append(path)
    return named


def with_history(brief: Brief, job: Job, journal: Journal) -> Brief:
    """The prompt after the thread's earlier events, for a step that has no session to resume."""
    journal.catch_up()
    entries = []
    for event in journal.thread(job.thread):
        if event.id == job.event.id:
            break
        if event.type[0] != "_" or event.is_outcome:
            entries.append(f"{event.type}: {as_text(event.payload):.{MAX_HISTORY // 4}}")
    cut = 0
    while sum(map(len, entries)) > MAX_HISTORY:  # the first event states the task, so it stays
        del entries[1]
        cut += 1
    if cut:
        entries.insert(1, f"({cut} events are left out here)")
    lines = ["What has happened so far, oldest first:", *entries, "", brief.prompt]
    return brief._replace(prompt="\n".join(lines)) if entries else brief
