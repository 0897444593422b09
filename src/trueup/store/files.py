"""The default store: one file per name, in a folder that is fit to commit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from trueup.errors import ConfigError

_SCRATCH = ".scratch"  # unfinished files and the lock; it ignores itself in git
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 16
MAX_ENTRY = 1 << 30
# Taken for a folder, any of these would share nothing, and would show the password in its name.
_URL = re.compile(
    r"""
      .*[\w+.-]{2}://                                # also in quotes, or after jdbc:
    | (.*/)?["']?postg[\w+]*:/                       # one that went through Path
    | postg\w*[^\w/]?//                              # no colon
    | ([^/\\]{2,}:/|postg\w*/)?[^/\\]+:[^/\\]*@      # user:password@, after a broken scheme or none
    | (.*[\s?&])?password\s*=                        # libpq's other form
    """,
    re.VERBOSE,
)


class FileStore:
    """A folder, created on the first write. Readers never see a half-written file.

    If ``durable``, a write has reached the disk when it returns. If ``private``, git ignores the
    whole folder and only its owner can open it.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, durable: bool = False, private: bool = False
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"A folder must be text or a Path, not {type(path).__name__}.")
        if is_url(os.fspath(path)):
            raise ConfigError("A folder is wanted here, not a URL. Give a URL as text, in store=.")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.durable = durable
        self.private = private

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"FileStore({self.path!r})"

    def get(self, name: str) -> bytes | None:
        try:
            descriptor = os.open(f"{self.path}/{name}", _READ)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:  # the bare system calls take half the time of a file object
            data = os.read(descriptor, _CHUNK)
            if len(data) < _CHUNK:  # a regular file comes short only at its end
                return data
            size = _within_limit(os.fstat(descriptor).st_size)  # 0 for a device, which may not end
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        if new is None:
            return self._replace(name, old, None)
        _within_limit(len(new))
        draft = f"{self.path}/{_SCRATCH}/{os.urandom(12).hex()}"
        try:
            try:
                _write(draft, new, self.durable)
            except FileNotFoundError:
                self._make_scratch()
                _write(draft, new, self.durable)
            done = self._create(name, draft) if old is None else self._replace(name, old, draft)
            if done and self.durable:
                self._sync_folders(name)
            return done
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def names(self, prefix: str = "") -> Iterator[str]:
        for folder, inner, files in os.walk(os.path.join(self.path, os.path.dirname(prefix))):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            start = os.path.relpath(folder, self.path).replace(os.sep, "/")
            for file in sorted(files):
                name = file if start == "." else f"{start}/{file}"
                if name.startswith(prefix) and not file.startswith("."):
                    yield name

    def _create(self, name: str, draft: str) -> bool:
        """A link fails if the name is taken, so a new entry needs no lock."""
        path = f"{self.path}/{name}"
        try:
            try:
                os.link(draft, path)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.link(draft, path)
        except FileExistsError:
            return False
        except OSError:  # a file system without links
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return self._replace(name, None, draft)
        return True

    def _replace(self, name: str, old: bytes | None, draft: str | None) -> bool:
        from filelock import FileLock

        path = f"{self.path}/{name}"
        self._make_scratch()
        with FileLock(f"{self.path}/{_SCRATCH}/lock"):
            if self.get(name) != old:
                return False
            if draft is not None:
                os.replace(draft, path)
            elif old is not None:
                os.unlink(path)
            return True

    def _make_scratch(self) -> None:
        if self.private:
            make_ignored(self.path, 0o700)
        make_ignored(f"{self.path}/{_SCRATCH}")

    def _sync_folders(self, name: str) -> None:
        """A new file survives a power cut only once each folder above it has been synced."""
        folder = f"{self.path}/{name}"
        for _ in range(name.count("/") + 2 if os.name == "posix" else 0):
            descriptor = os.open(folder := os.path.dirname(folder), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def is_url(address: str) -> bool:
    return _URL.match(address) is not None


def make_ignored(folder: str | os.PathLike[str], mode: int = 0o777) -> None:
    """Make a folder that git ignores."""
    os.makedirs(folder, mode, exist_ok=True)
    with suppress(FileExistsError):
        _write(os.path.join(folder, ".gitignore"), b"*\n")


def _within_limit(size: int) -> int:
    if size > MAX_ENTRY:
        raise OSError(f"it is larger than {MAX_ENTRY >> 30} GiB, the limit for one entry.")
    return size


def _write(path: str, data: bytes, sync: bool = False) -> None:
    descriptor = os.open(path, _CREATE, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
