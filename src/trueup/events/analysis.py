"""Finds faults in a set of consumers without running any: the work of ``trueup check``."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from trueup.events.config import Key
from trueup.events.consumer_file import ATTACH, NO_RUN, PROMPT, SYSTEM, ConsumerFile
from trueup.events.contracts import alternatives, declared
from trueup.events.errors import Finding, Level
from trueup.events.fields import field_faults
from trueup.events.filters import Patterns, Program
from trueup.events.paths import is_path_key
from trueup.events.workflow import Workflow

Found = tuple[Key, Level, str, str]  # where, how bad, a code and a message


def analyse(files: Sequence[ConsumerFile], is_whole: bool = True) -> list[Finding]:
    """Unless the set ``is_whole``, what depends on all of its consumers is left out."""
    workflow, findings = Workflow(files), []
    rules = [_settings, _unread_files, _cycles]
    if is_whole:
        rules += [_never_emitted, _never_handled, _enum_values]
    for file in files:
        name, line = file.faults.file, file.faults.line
        for rule in rules:
            findings += [Finding(name, line(each[0]), *each[1:]) for each in rule(file, workflow)]
        findings += field_faults(file, workflow) if is_whole else ()
    return list(dict.fromkeys(findings))


def _settings(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    spec = file.spec
    if file.kind is None:
        yield ("run",), "error", "no-run", NO_RUN
    if spec.failed and not file.value("lifecycle", "failed"):
        message = f"Failures are named {spec.failed}. To choose the name, set lifecycle.failed."
        yield ("lifecycle", "done"), "note", "failed-name", message
    subscribed = Patterns(spec.subscription.patterns).match
    for key in ("fresh_types", "resume_types"):
        for number, name in enumerate(file.value("session", key, ())):
            if "*" not in name and not subscribed(name):
                message = f"session.{key} lists {name}, which is not among source.types."
                yield ("session", key, number), "error", "config", message
    if file.kind == "command" and "session" in file.data:
        yield ("session",), "note", "config", "A command has no session, so this has no effect."
    if (join := spec.subscription.join) and not join.timeout:
        message = "If a branch never comes, this join waits for ever. Give it a timeout."
        yield ("join",), "warning", "endless-join", message


def _unread_files(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    templates = file.templates
    attached = {f.path[-1] for key, t in templates.items() if key[:2] == ATTACH for f in t.fields}
    for key in (PROMPT, SYSTEM) if file.kind and not file.can_read else ():
        for field in templates[key].fields if key in templates else ():
            name = field.path[-1]
            if (
                field.is_shown
                and "payload" in field.path
                and is_path_key(name)
                and name not in attached
            ):
                message = (
                    f"The prompt names a file ({name}) that this step cannot read, so a model "
                    f"would invent its content. Add uniform.attach: [.payload.{name}], or use an "
                    "agent with Read. If it is only a label, pipe it through `base` or `json`."
                )
                yield key, "error", "unreadable-file", message


def _cycles(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    """Each loop is reported at the first of its consumers."""
    certain = workflow.cycle(file, lambda link: link.is_certain)
    if not (links := certain or workflow.cycle(file, lambda link: True)):
        return
    members = [link.target for link in links]
    if min(member.spec.name for member in members) != file.spec.name:
        return
    route = " -> ".join([file.spec.name, *(f"{k.type} -> {k.target.spec.name}" for k in links)])
    if any(member.value("limits", key) for member in members for key in ("hops", "runs")):
        yield ("source",), "note", "cycle", f"A cycle, which its limits bound: {route}."
    elif certain:
        message = f"A cycle that no filter ends: {route}. Add a source.filter, or set limits.hops."
        yield ("source",), "error", "cycle", message
    else:
        message = f"A cycle: {route}. It halts after 32 hops; if it is meant, set limits.hops."
        yield ("source",), "warning", "cycle", message


def _never_emitted(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    emitted = [*workflow.emitted, "watch.failed"]
    for section in ("source", "join"):
        for number, pattern in enumerate(file.value(section, "types", ())):
            if any(map(Patterns([pattern]).match, [*emitted, *workflow.external])):
                continue
            close = get_close_matches(pattern, [*emitted, *workflow.external], 1, 0.88)
            message = (
                f"No consumer emits {pattern}. {f'Did you mean {close[0]}? ' if close else ''}If "
                f"it comes from outside, say so with its payload's keys, as source.external: "
                f"{{{pattern.replace('*', 'x')}: [path]}}."
            )
            yield (
                (section, "types", number),
                "error" if close else "warning",
                "not-emitted",
                message,
            )


def _never_handled(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    handled = {link.type for link in workflow.links if link.source is file}
    for name in filter(None, [file.spec.done, *file.value("lifecycle", "emits", ())]):
        if name not in handled:
            message = f"No consumer handles {name}, so the workflow ends there."
            yield ("lifecycle", "done"), "note", "not-handled", message


def _enum_values(file: ConsumerFile, workflow: Workflow) -> Iterator[Found]:
    schema, done = file.value("output", "schema", {}), file.spec.done
    links = [link for link in workflow.links if link.source is file and link.type == done]
    filters = {link.target.spec.name: link.target.spec.subscription.filter for link in links}
    for key, value in declared(schema, schema).items():
        values = [each for rule in alternatives(value, schema) for each in rule.get("enum", ())]
        where: Key = ("output", "schema", "properties", key)
        reads = re.compile(rf"\.payload\.{re.escape(key)}\b")
        for name, source in filters.items() if values else ():
            for text in re.findall(rf'{reads.pattern} *[=!]= *("[^"\\]*")', source or ""):
                if text[1:-1] not in values:
                    message = f"The filter of {name} compares {key} with {text}, which it never is."
                    yield where, "error", "impossible-value", message
        if (
            values
            and filters
            and all(source and reads.search(source) for source in filters.values())
        ):
            lost = [
                v
                for v in values
                if not any(_may_pass(f or "", done, key, v) for f in filters.values())
            ]
            if lost:
                message = (
                    f"No consumer handles {done} when {key} is {', '.join(map(json.dumps, lost))}."
                )
                yield where, "warning", "unhandled-value", message


def _may_pass(source: str, type: str | None, key: str, value: Any) -> bool:
    """Certain for a filter that reads only this key. For others, its text has to tell."""
    if set(re.findall(r"\.payload\.(\w+)", source)) == {key} and ".meta" not in source:
        with suppress(ValueError):
            return Program(source).accepts({"type": type, "payload": {key: value}})
    return json.dumps(value) in source or bool(re.search(r"\b(?:or|not)\b|!=", source))
