"""A fresh folder for an agent to work in, and what may be taken from it afterwards."""

from __future__ import annotations

import atexit
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from trueup.agents.errors import StagingError
from trueup.agents.reads import fits
from trueup.agents.slots import holding, try_lock

MAX_ENTRIES = 10_000  # files and folders that are looked at, beyond those that are allowed

_PREFIX, _LOCKED = "trueup-stage-", "locked"


class Harvest(NamedTuple):
    """Which files are taken. ``collect`` holds globs, and each of ``promised`` must be there."""

    collect: Sequence[str]
    promised: Collection[str]
    max_files: int
    max_file_bytes: int
    max_total_bytes: int

    def covers(self, name: str) -> bool:
        parts = name.split("/")
        return name in self.promised or any(fits(g.split("/"), parts) for g in self.collect)


@contextmanager
def staged() -> Iterator[Path]:
    """An empty folder inside a private one. Both go, and after a kill ``sweep`` removes them."""
    outer = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
    pid = os.getpid()

    @atexit.register  # after Ctrl-C, the program does not wait for the thread that is in here
    def remove() -> None:
        if os.getpid() == pid:
            _remove(outer)

    try:
        lock = try_lock(outer)
        assert lock is not None  # sweep tries only folders that are marked
        with holding(lock):
            (outer / _LOCKED).touch()
            (outer / "work").mkdir()
            yield outer / "work"
    finally:
        remove()
        atexit.unregister(remove)


def sweep() -> None:
    """Remove the folders of programs that were killed."""
    for outer in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            is_ours = outer.lstat().st_uid == os.getuid() and (outer / _LOCKED).exists()
            if is_ours and not outer.is_symlink() and (lock := try_lock(outer)) is not None:
                with holding(lock):
                    _remove(outer)


def fill(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        except OSError as error:
            raise StagingError(f"Cannot stage {name!r}: {error.strerror}.") from error


def gather(folder: Path, inputs: Mapping[str, bytes], rules: Harvest) -> dict[str, bytes]:
    """The files that the rules cover. Raises unless all else is as it was staged, or gone."""
    found: dict[str, bytes] = {}
    total = 0
    try:
        for name, size in _files(folder, MAX_ENTRIES + rules.max_files + len(inputs)):
            if not rules.covers(name):
                before = inputs.get(name)
                if before is None or size != len(before) or _read(folder / name, size) != before:
                    deed = "wrote" if before is None else "changed"
                    raise _broke(f"{deed} {name!r}, which is in neither collect nor publish")
                continue
            total += size
            for limit, what, figure in (
                ("max_files", "files", len(found) + 1),
                ("max_file_bytes", f"bytes in {name!r}", size),
                ("max_total_bytes", "bytes in all", total),
            ):
                if figure > (most := getattr(rules, limit)):
                    raise _broke(f"left more than {most:,} {what}, the limit of {limit}")
            found[name] = _read(folder / name, size)
    except OSError as error:
        name = os.path.relpath(error.filename or folder, folder)
        raise _broke(f"left {name!r} unreadable ({error.strerror})") from error
    if missing := [name for name in rules.promised if name not in found]:
        raise _broke(f"left no file {', '.join(map(repr, missing))}, which publish promises")
    return dict(sorted(found.items()))


def _files(folder: Path, most: int) -> Iterator[tuple[str, int]]:
    """The name and size of each plain file. No link is followed."""
    if os.path.realpath(folder) != str(folder):
        raise _broke("put a symlink in place of its folder")
    pending = [""]
    while pending:
        with os.scandir(folder / (prefix := pending.pop())) as entries:
            for entry in entries:
                name, facts = prefix + entry.name, entry.stat(follow_symlinks=False)
                if (most := most - 1) < 0:
                    raise _broke(f"left more than {MAX_ENTRIES:,} files and folders")
                if not name.isprintable():
                    raise _broke(f"left a file named {name!r}, which is not plain text")
                if stat.S_ISDIR(facts.st_mode):
                    pending.append(f"{name}/")
                elif stat.S_ISLNK(facts.st_mode):
                    raise _broke(f"left the symlink {name!r}")
                elif not stat.S_ISREG(facts.st_mode) or facts.st_nlink > 1:
                    raise _broke(f"left {name!r}, which is a hard link or not a plain file")
                else:
                    yield name, facts.st_size


def _read(file: Path, size: int) -> bytes:
    with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as opened:
        data = opened.read(size + 1)
    if len(data) != size:
        raise _broke(f"was still writing {file.name!r} after it had answered")
    return data


def _broke(rule: str) -> StagingError:
    return StagingError(f"The agent {rule}. Nothing was published.")


def _remove(outer: Path) -> None:
    shutil.rmtree(outer, ignore_errors=True)
    if outer.exists():  # the agent took away the right to change some folder
        for parent, folders, _ in os.walk(outer):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    with suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(outer, ignore_errors=True)
