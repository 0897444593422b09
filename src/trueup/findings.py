"""What ``trueup check`` reports, of a consumer file or of a workflow."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Level: TypeAlias = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    """Something wrong with a file, or worth knowing about it."""

    file: str
    line: int
    level: Level
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.level}: {self.message} [{self.code}]"
