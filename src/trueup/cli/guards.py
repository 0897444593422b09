"""The workflow half of ``trueup check``: imports each workflow, and gathers its findings."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from trueup import credentials
from trueup.cli.workflows import dag_to_read
from trueup.errors import ConfigError, TrueupError
from trueup.flow import GraphError, sources
from trueup.flow.guards import rings
from trueup.flow.guards.findings import Finding, finding
from trueup.settings import flow_file


def findings_of(flows: Iterable[tuple[str, str]]) -> list[Finding]:
    """Each flow is a folder to import from, and a ``flow.py`` or ``module:name``."""
    found: set[Finding] = set()
    for folder, group in groupby(sorted(flows), key=lambda flow: flow[0]):
        with _importing_from(folder):
            found = found.union(*(_checked(flow) for _, flow in group))
    return sorted(found)


def _checked(flow: str) -> set[Finding]:
    with rings.inspecting() as found:
        try:
            found.update(dag_to_read(flow).check())
        except (TrueupError, SystemExit) as error:
            found.add(_unloadable(flow, error))
    return found


def _unloadable(flow: str, error: BaseException) -> Finding:
    is_wrapped = type(error) is ConfigError and str(error).startswith("Cannot import")
    cause = (is_wrapped and error.__cause__) or error
    frames = traceback.extract_tb(cause.__traceback__)
    places = [(f.filename, f.lineno) for f in frames if sources.is_project(f.filename)]
    if isinstance(cause, SyntaxError) and cause.filename:
        places.append((cause.filename, cause.lineno))
    file, line = places[-1] if places else (flow_file(flow) or flow, 1)
    if isinstance(cause, TrueupError):
        message = str(cause)
    else:
        message = f"Importing the workflow raises {type(cause).__name__}: {cause}. Fix that first."
    rule = "graph" if isinstance(cause, GraphError) else "import"
    return finding(file, line or 1, rule, credentials.scrub(" ".join(message.split())))


@contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Forget the project's modules afterwards, since another folder may use the same names."""
    path, loaded = list(sys.path), set(sys.modules)
    sys.path.insert(0, os.path.abspath(folder))
    try:
        yield
    finally:
        sys.path[:] = path
        for name in sys.modules.keys() - loaded:
            if sources.project_file(sys.modules[name]):
                del sys.modules[name]
