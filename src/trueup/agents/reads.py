"""``reads=``: the files that a step's answer depends on."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from trueup.errors import ConfigError
from trueup.settings import STATE

_ANY = "\0"  # stands for every name: no real one holds it


class Reads:
    """Globs, relative to ``cwd``. A folder stands for all that is in it."""

    def __init__(self, globs: Iterable[str | os.PathLike[str]], cwd: Path) -> None:
        if isinstance(globs, str | os.PathLike) or not isinstance(globs, Iterable):
            raise ConfigError(f"reads must be a list, such as ['src/**/*.py'], not {globs!r}.")
        self.cwd = cwd
        self.globs = [_whole(cwd, os.path.expanduser(each)) for each in globs]

    def admits(self, path: Path) -> bool:
        """Whether a real path is among them. A link that leads out of a glob is not."""
        return any(matches(self.cwd, each, path, path.is_dir()) for each in self.globs)

    def digests(self, without: str | None) -> dict[str, str | None]:
        """By relative path. ``without`` is the folder of recordings, which a step itself alters."""
        found: dict[str, str | None] = {}
        for each in self.globs:
            root, rest = _split(self.cwd, each)
            names = glob.glob("/".join(rest), root_dir=root, recursive=True, include_hidden=True)
            for name in names if rest else [""]:
                path = root / name
                is_ours = without is not None and path.is_relative_to(without)
                if path.is_file() and not is_ours and not {".git", STATE} & set(name.split("/")):
                    found[os.path.relpath(path, self.cwd)] = digest_of(path)
        return dict(sorted(found.items()))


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
        return all(_fits(rest, (*names, *[_ANY] * depth)) for depth in (1, 2, 3))
    return _fits(rest, names)


def _whole(cwd: Path, pattern: str) -> str:
    return os.path.join(pattern, "**") if (cwd / pattern).is_dir() else pattern


def _split(cwd: Path, pattern: str) -> tuple[Path, Sequence[str]]:
    """The real path of the part that has no wildcard, and the names after it."""
    parts = Path(pattern).parts
    fixed = parts if (cwd / pattern).exists() else list(takewhile(_is_plain, parts))
    return Path(os.path.realpath(cwd.joinpath(*fixed))), parts[len(fixed) :]


def _is_plain(name: str) -> bool:
    return not glob.has_magic(name)


def _fits(pattern: Sequence[str], names: Sequence[str]) -> bool:
    if not pattern:
        return not names
    if pattern[0] == "**":
        return any(_fits(pattern[1:], names[skip:]) for skip in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], pattern[0]) and _fits(pattern[1:], names[1:])
