"""The rules by name, and what breaking one gives."""

from __future__ import annotations

import os
from pathlib import Path

from trueup import findings
from trueup.flow.errors import GraphError

LEVELS: dict[str, findings.Level] = {
    "import": "error",
    "graph": "error",
    "prompt-file": "error",
    "slots": "error",
    "raw-read": "error",
    "raw-call": "warning",
    "retry-loop": "warning",
    "item-loop": "warning",
    "volatile-prompt": "warning",
    "raw-write": "warning",
    "waiver": "warning",
}
# The other faults stop a run whatever a comment says.
WAIVABLE = ("raw-read", "raw-call", "retry-loop", "item-loop", "volatile-prompt", "raw-write")


class Finding(findings.Finding):
    """A rule that a workflow breaks. ``code`` is the rule's name."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.code}: {self.message}"


class GuardError(GraphError):
    """A node breaks a rule whose level is error. ``findings`` has all of that node's."""

    kind = "guard"


class GuardWarning(UserWarning):
    """A node breaks a rule whose level is warning."""


def finding(file: str, line: int, rule: str, message: str) -> Finding:
    """A file under the working folder is named from there."""
    here = os.getcwd()
    shown = os.path.relpath(file) if Path(file).is_relative_to(here) else file
    return Finding(shown, line, LEVELS[rule], rule, message.replace(f" {here}{os.sep}", " "))
