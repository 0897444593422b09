"""Files that a workflow writes. Each has one producer, and a person's work is never replaced."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from trueup.flow.agent_task import folded
from trueup.flow.entries import node_of
from trueup.flow.errors import OutputConflict, UnstorableValue
from trueup.flow.job import Trace
from trueup.flow.state import sharded
from trueup.flow.values import digest
from trueup.prompts.material import json_text
from trueup.prompts.template import PromptError
from trueup.settings import STATE, project_root

_RESERVED = {STATE, ".git"}


def as_bytes(trace: Trace, path: object, content: object) -> bytes:
    """Text, bytes, or anything else as JSON."""
    try:
        if not isinstance(content, str | bytes):
            content = json_text(content, 2) + "\n"
        return content.encode() if isinstance(content, str) else content
    except (PromptError, UnicodeEncodeError) as error:
        raise UnstorableValue(f"{trace.task.target} cannot write {path}: {error}") from None


def write(trace: Trace, path: str | os.PathLike[str], data: bytes) -> Path:
    trace.go_on()
    output = Output(trace, path, data)
    if trace.sitting.dry:
        trace.sitting.unwritten[output.file] = data
    elif trace.task.expected and output.file.exists():  # it may have been edited since
        trace.passed_over[output.file] = data
    elif output.claim():
        output.replace()
    trace.entry.setdefault("writes", {})[output.name] = output.digest
    if trace.job.key_parts:
        trace.written[os.fspath(path)] = data
    return output.file


class Output:
    """``claim`` changes no file, so several outputs can be claimed before any is replaced."""

    def __init__(self, trace: Trace, path: str | os.PathLike[str], data: bytes) -> None:
        self.sitting, self.target = trace.sitting, trace.task.target
        self.path, self.data, self.digest = os.fspath(path), data, digest(data)
        self.sitting.need_files()
        root = self.sitting.root
        try:
            self.file = Path(os.path.realpath(root / path))
        except ValueError:
            self._refuse("it is not a path")
        if root not in self.file.parents:
            self._refuse(f"it is outside the root, {root}")
        self.name = self.file.relative_to(root).as_posix()
        if _RESERVED.intersection(folded(self.name).split("/")):
            self._refuse("that folder holds the state of git or trueup")

    def claim(self) -> bool:
        """Become the owner, or raise ``OutputConflict``. Says whether the file has to change."""
        if self.sitting.rehearsal:
            self.sitting.unwritten[self.file] = self.data
            return False
        place = Path(os.path.relpath(self.file, project_root(self.sitting.root))).as_posix()
        self.sitting.state.update(sharded("outputs", digest(folded(place))), self._claimed)
        return self.present != self.digest

    def replace(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        # The name is the run's own, so that its resume removes what a kill left.
        draft = self.file.with_name(f".trueup-{digest([self.sitting.run_id, self.name])[:16]}")
        try:
            draft.unlink(missing_ok=True)
            with draft.open("xb") as file:
                file.write(self.data)
                file.flush()
                os.fsync(file.fileno())  # an empty file after a power cut would pass for an edit
            with suppress(FileNotFoundError):
                shutil.copymode(self.file, draft)
            draft.replace(self.file)
        finally:
            draft.unlink(missing_ok=True)

    def _claimed(self, owner: dict[str, Any] | None) -> dict[str, Any]:
        try:
            self.present: str | None = digest(self.file.read_bytes())
        except FileNotFoundError:
            self.present = None
        except OSError as error:
            self._refuse(f"{error.strerror}".lower())
        if owner is not None:
            self._check_owner(owner)
        if self.present not in (None, self.digest, *(owner["digests"] if owner else ())):
            deed = "edited it since it was written" if owner else "wrote it, not this workflow"
            self._refuse(f"someone {deed}. Move or delete it to have it replaced")
        return {
            "path": self.name,
            "flow": self.sitting.flow,
            "run": self.sitting.run_id,
            "target": self.target,
            "digests": [self.digest, self.present],  # a kill can leave either
        }

    def _check_owner(self, owner: dict[str, Any]) -> None:
        sitting, other = self.sitting, owner["target"]
        if owner["run"] == sitting.run_id:
            if (other, owner["path"]) != (self.target, self.name):
                self._refuse(f"{other} writes {owner['path']}, and one producer owns a path")
        elif self.present and (owner["flow"] != sitting.flow or node_of(other) in sitting.left_out):
            self._refuse(
                f"it belongs to {other} of the workflow {owner['flow']!r}. "
                "Delete it to hand it over"
            )

    def _refuse(self, cause: str) -> NoReturn:
        raise OutputConflict(f"{self.target} cannot write {self.path!r}: {cause}.")
