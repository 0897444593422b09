"""Applies the rules to a node as it is registered, and to a whole graph."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from trueup.flow import graph
from trueup.flow.errors import GraphError
from trueup.flow.graph import Node
from trueup.flow.guards.findings import Finding, GuardError, GuardWarning, finding
from trueup.flow.guards.walk import findings_in
from trueup.flow.sources import is_project
from trueup.prompts.folder import PromptFolder
from trueup.prompts.template import PromptError

_inspection: ContextVar[set[Finding] | None] = ContextVar("inspection", default=None)
_importing = ContextVar("importing", default=False)
_warned: dict[str, Any] = {}  # lets Python show a helper's warning once, not for each node


class Started(BaseException):
    """Stops a module that starts its workflow while it is imported by a command."""

    def defined(self) -> dict[str, Any]:
        """The names that the module had by then."""
        frames = (frame for frame, _ in traceback.walk_tb(self.__traceback__))
        return next(frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")


def check(nodes: Mapping[str, Node]) -> list[Finding]:
    """Every finding of a graph, by file and line. No body runs."""
    return sorted({*_structure(nodes), *(f for node in nodes.values() for f in _code(node))})


def registered(node: Node) -> None:
    """Warn of each warning in a new node's code, and raise if there is an error."""
    findings = _code(node)
    if (collected := _inspection.get()) is not None:
        collected.update(findings)
        return
    for found in findings:
        if found.level == "warning":
            warn(found)
    if errors := [found for found in findings if found.level == "error"]:
        raise _holding(GuardError, errors)


def warn(found: Finding) -> None:
    text, seen = f"{found.code}: {found.message}", _warned.setdefault(found.file, {})
    warnings.warn_explicit(text, GuardWarning, found.file, found.line, registry=seen)


@contextmanager
def starting(nodes: Mapping[str, Node]) -> Iterator[None]:
    """Around the preparation of a run: only now is the graph whole, and are its files due."""
    if _importing.get():
        raise Started
    try:
        yield
    except (GraphError, PromptError) as error:
        if findings := sorted(set(_structure(nodes))):
            raise _holding(type(error), findings) from None
        raise


@contextmanager
def inspecting() -> Iterator[set[Finding]]:
    """Within it, registration collects its findings in place of raising."""
    collected: set[Finding] = set()
    token = _inspection.set(collected)
    try:
        yield collected
    finally:
        _inspection.reset(token)


@contextmanager
def importing() -> Iterator[None]:
    """Within it, a run, resume or plan raises ``Started`` before it does anything."""
    token = _importing.set(True)
    try:
        yield
    finally:
        _importing.reset(token)


def _code(node: Node) -> list[Finding]:
    code = graph.code_of(node.body)
    if code is None or not is_project(code.co_filename):
        return []
    # An external fingerprint may well cover the file, so nothing is proven.
    keyed_on_reads = node.cache != "off" and node.external_fingerprint is None
    return sorted(findings_in(code, waived=() if keyed_on_reads else ["raw-read"]))


def _structure(nodes: Mapping[str, Node]) -> Iterator[Finding]:
    for node, message in graph.faults(nodes):
        yield _at(node, "graph", message)
    for node in nodes.values():
        folder = PromptFolder(node.prompt_folder)
        for spec in node.prompt_specs:
            faults = []
            for file in spec.files():
                try:
                    folder.read(file)
                except PromptError as error:
                    faults.append(("prompt-file", error))
            try:
                if not faults:
                    folder.load(spec)
            except PromptError as error:
                faults.append(("slots", error))
            yield from (_at(node, rule, f"In the {node}: {fault}") for rule, fault in faults)


def _at(node: Node, rule: str, message: str) -> Finding:
    code = graph.code_of(node.body)
    message = message.replace(str(node), f"node {node.name!r}")  # the place comes first here
    return finding(node.file, code.co_firstlineno if code else 0, rule, message)


def _holding(kind: type[Exception], findings: Iterable[Finding]) -> Exception:
    error = kind("\n".join(map(str, findings)))
    vars(error)["findings"] = list(findings)
    return error
