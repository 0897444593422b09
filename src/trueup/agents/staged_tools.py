"""The file tools as Python functions on a staged folder, for a model that has none of its own.

Results name files from the folder, never the folder itself, so that a model's turns replay.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trueup.agents.gate import Gate
from trueup.agents.reads import fits
from trueup.agents.tools import Toolset

NAMES = ("Read", "Write", "Edit", "Glob", "Grep", "LS")
MAX_MATCHES = 200


def file_tools(folder: Path, specs: Iterable[str]) -> list[Callable[..., Any]]:
    """A function for each tool that ``specs`` name, held to their patterns."""
    rules = Toolset(specs, {}, {name: name for name in NAMES})
    tools = _Tools(Gate(rules, folder))
    return [getattr(tools, name) for name in sorted(rules.rules)]


class _Tools:
    def __init__(self, gate: Gate) -> None:
        self.gate, self.folder = gate, gate.cwd

    def Read(self, path: str) -> str:
        """The text of a file in the working folder."""
        with self._at("Read", path) as file:
            return file.read_bytes().decode()

    def Write(self, path: str, content: str) -> str:
        """Create or replace a file in the working folder."""
        with self._at("Write", path) as file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode())
        return "Written."

    def Edit(self, path: str, old: str, new: str) -> str:
        """Replace a piece of text that occurs exactly once in a file."""
        with self._at("Edit", path) as file:
            text = file.read_bytes().decode()
            if (found := text.count(old)) != 1:
                raise ValueError(f"That text occurs {found} times in {path}, not once.")
            file.write_bytes(text.replace(old, new).encode())
        return "Edited."

    def LS(self, path: str = ".") -> list[str]:
        """The names in a folder."""
        with self._at("LS", path) as folder:
            return sorted(each.name + "/" * each.is_dir() for each in folder.iterdir())

    def Glob(self, pattern: str) -> list[str]:
        """The files whose paths fit a pattern, such as **/*.md."""
        return [name for name in self._names("Glob") if fits(pattern.split("/"), name.split("/"))]

    def Grep(self, text: str) -> list[str]:
        """The lines of all files that contain some exact text, as path:number:line."""
        found = []
        for name in self._names("Grep"):
            lines = (self.folder / name).read_bytes().decode(errors="replace").splitlines()
            found += [f"{name}:{n}:{line}" for n, line in enumerate(lines, 1) if text in line]
        rest = len(found) - MAX_MATCHES
        return found[:MAX_MATCHES] + [f"and {rest} more"] * (rest > 0)

    def _names(self, tool: str) -> list[str]:
        files = (file for file in self.folder.rglob("*") if file.is_file())
        names = sorted(file.relative_to(self.folder).as_posix() for file in files)
        return [name for name in names if not self.gate.objection(tool, {"path": name})]

    @contextmanager
    def _at(self, tool: str, path: str) -> Iterator[Path]:
        if os.path.isabs(path) or path.startswith("~") or ".." in Path(path).parts:
            raise ValueError("Give a path from the working folder, which stays inside it.")
        if objection := self.gate.objection(tool, {"path": path}):
            raise ValueError(objection.replace(str(self.folder), "."))
        try:
            yield self.folder / path
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from None
