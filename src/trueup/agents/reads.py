"""``reads=``: the files that a step's answer depends on."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from trueup.errors import ConfigError
from trueup.settings import STATE

_ANY = "\0"  # stands for every name: no real one holds it
# The folder of recordings may also hold the project, or other files that a step reads.
_STORED = re.compile(r"(?:attachments/)?[0-9a-f]{2}/[0-9a-f]{64}(?:\.json)?|\.scratch/[^/]+")


class Reads:
    """Globs, relative to ``cwd``. A folder stands for all that is in it."""

    def __init__(self, globs: Iterable[str | os.PathLike[str]], cwd: Path) -> None:
        if isinstance(globs, str | os.PathLike) or not isinstance(globs, Iterable):
            raise ConfigError(f"reads must be a list, such as ['src/**/*.py'], not {globs!r}.")
        self.cwd = cwd
        self.globs = [_whole(cwd, checked_path("A glob in reads", each)) for each in globs]

    def admits(self, path: Path) -> bool:
        """Whether a real path is among them. A link that leads out of a glob is not."""
        return any(matches(self.cwd, each, path, path.is_dir()) for each in self.globs)

    def digests(self, without: str | None) -> dict[str, str | None]:
        """By relative path, but for the recordings in the folder ``without``, which steps add."""
        found: dict[str, str | None] = {}
        for each in self.globs:
            root, rest = _split(self.cwd, each)
            names = glob.glob("/".join(rest), root_dir=root, recursive=True, include_hidden=True)
            for name in names if rest else [""]:
                path = root / name
                is_ours = without is not None and _STORED.fullmatch(os.path.relpath(path, without))
                if os.path.isfile(path) and not (is_ours or {".git", STATE} & set(name.split("/"))):
                    found[os.path.relpath(path, self.cwd)] = digest_of(path)
        return dict(sorted(found.items()))


def checked_path(what: str, given: object) -> str:
    path = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigError(f"{what} must be text or a Path, not {given!r:.60}.")
    return os.path.expanduser(path)


def digest_of(path: Path) -> str | None:
    """``None`` for what is not a readable file."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        pass
    return None


def matches(cwd: Path, pattern: str, path: Path, whole: bool = False) -> bool:
    """Whether a glob covers a real path or, with ``whole``, all that could lie under it."""
    root, rest = _split(cwd, os.path.expanduser(pattern))
    if not path.is_relative_to(root):
        return False
    names = path.relative_to(root).parts
    if whole:
        return all(fits(rest, (*names, *[_ANY] * depth)) for depth in (1, 2, 3))
    return fits(rest, names)


def _whole(cwd: Path, pattern: str) -> str:
    return os.path.join(pattern, "**") if os.path.isdir(cwd / pattern) else pattern


def _split(cwd: Path, pattern: str) -> tuple[Path, Sequence[str]]:
    """The real path of the part that has no wildcard, and the names after it."""
    parts = Path(pattern).parts
    fixed = parts if os.path.exists(cwd / pattern) else list(takewhile(_is_plain, parts))
    return Path(os.path.realpath(cwd.joinpath(*fixed))), parts[len(fixed) :]


def _is_plain(name: str) -> bool:
    return not glob.has_magic(name)


def fits(pattern: Sequence[str], names: Sequence[str]) -> bool:
    if not pattern:
        return not names
    if pattern[0] == "**":
        return any(fits(pattern[1:], names[skip:]) for skip in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], pattern[0]) and fits(pattern[1:], names[1:])
