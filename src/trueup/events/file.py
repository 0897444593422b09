"""The log as a local file. ``dispatch`` loads this, so it imports little."""

from __future__ import annotations

import fcntl
import os
from json.encoder import encode_basestring

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from trueup.events.protocol import Guard

LARGE = 1 << 30
_MAX_TAIL = 16 << 20  # a guard that is further behind than this catches up first
_sync = getattr(os, "fdatasync", os.fsync)  # it covers the size, which is all an append changes


class FileLog:
    """Keeps no descriptor between calls, so threads and forked children need no care."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.address = os.path.realpath(os.path.expanduser(path))
        folder, name = os.path.split(self.address)
        self.state = os.path.join(folder, ".trueup", name)

    def end(self) -> tuple[int, int]:
        try:
            status = os.stat(self.address)
        except FileNotFoundError:
            return 0, 0
        except OSError as error:
            self._fail("read", error)
        return status.st_ino, status.st_size

    def read(self, generation: int, offset: int, size: int) -> bytes:
        try:
            descriptor = os.open(self.address, os.O_RDONLY)
            try:
                if os.fstat(descriptor).st_ino == generation:
                    return os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._fail("read", error)
        from trueup.events.errors import LogReplaced

        raise LogReplaced(f"{self.address} was replaced while it was being read. Try again.")

    def append(self, data: bytes, guard: Guard | None = None, sync: bool = True) -> bool:
        try:
            descriptor, status = self.lock()
            try:
                try:
                    size = status.st_size
                    if not size:  # under the lock, so that no later writer can report first
                        sync_folder(self.address)
                    free = guard is None or _is_free(descriptor, status, guard)
                    torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
                    rest = (b"\n" if torn else b"") + (data if free else b"")
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                finally:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share it
                if sync and free:
                    _sync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._fail("append to", error)
        return free

    def lock(self) -> tuple[int, os.stat_result]:
        """Open and lock the file that has the log's name once the lock is held."""
        while True:
            descriptor = os.open(self.address, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                status = os.fstat(descriptor)
                if status.st_ino == self.end()[0]:
                    return descriptor, status
            except BaseException:
                os.close(descriptor)
                raise
            os.close(descriptor)

    def hold(self, name: str) -> FileHold | None:
        try:
            make_state(self.state)
            descriptor = os.open(f"{self.state}/{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            self._fail("make a lock beside", error)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return FileHold(descriptor)

    def _fail(self, verb: str, error: OSError) -> NoReturn:
        import errno

        from trueup.events.errors import LogError

        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Earlier events are safe. Free some space" if full else "Check the path"
        raise LogError(
            f"Cannot {verb} {self.address}: {error.strerror}. {advice}, and try again."
        ) from error


class FileHold:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor

    def release(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)


def _is_free(descriptor: int, status: os.stat_result, guard: Guard) -> bool:
    generation, offset, ids = guard
    behind = status.st_size - offset
    if (offset and generation != status.st_ino) or not 0 <= behind <= _MAX_TAIL:
        return False
    tail = os.pread(descriptor, behind, offset)
    return not (tail and any(encode_basestring(id).encode() in tail for id in ids))


def sync_folder(path: str) -> None:
    """Make a file's name durable."""
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_state(folder: str) -> None:
    if not os.path.isdir(folder):
        from trueup.store.files import make_ignored

        make_ignored(os.path.dirname(folder), 0o700)
        os.makedirs(folder, 0o700, exist_ok=True)
