"""A child process that leaves nothing behind, for blocking and for async callers.

Its pipes are served by whoever waits on it, so there is no thread and no deadlock.
"""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO as File, Any, NamedTuple
from weakref import WeakSet

from trueup import credentials
from trueup.agents.control import TICK, Cancel
from trueup.agents.errors import AgentError
from trueup.calls.io import IO
from trueup.runtime import after_fork

MAX_OUTPUT = 256 << 20  # of one line, or of a command's whole output
MAX_ERRORS = 16 << 10  # the end of standard error that is kept
# Waits on a pipe that only this process writes to, and sweeps if that closes without a word.
_GUARD = ("/bin/sh", "-c", 'read _ || exec "$@"', "trueup-guard", sys.executable, "-P")

# Descriptors that every process started in this context inherits, such as a consumer's lock.
held_locks: ContextVar[tuple[int, ...]] = ContextVar("held_locks", default=())

_open: WeakSet[Process] = WeakSet()


class Process:
    """Raises ``OSError`` if it cannot start. Always call ``kill`` at the end.

    ``spawns`` says that it may start others. ``scratch`` is a folder to remove if this process is
    killed. ``pass_fds`` stay open until then too, so a lock among them outlasts every orphan.
    """

    def __init__(
        self,
        io: IO,
        command: Sequence[str],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        spawns: bool = True,
        scratch: Path | None = None,
    ) -> None:
        self.io = io
        self.output = bytearray()
        self._errors = b""
        self._input = bytearray()
        self._input_ends = False
        self._searched = 0
        self._spawns = spawns
        self._known: list[Any] = []
        self._killing = threading.Lock()
        self._marker = f"TRUEUP_STEP_{os.urandom(8).hex()}"
        pass_fds = (*pass_fds, *held_locks.get())
        # Sessions of their own, so that the terminal's Ctrl-C reaches only this process.
        shared: dict[str, Any] = {"start_new_session": True, "pass_fds": pass_fds, "bufsize": 0}
        sweeper = [Path(__file__).with_name("sweep.py"), self._marker, *filter(None, [scratch])]
        self._guard = subprocess.Popen(
            [*_GUARD, *map(str, sweeper)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **shared,
        )
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        marked = {**(os.environ if env is None else env), self._marker: "1"}
        try:
            self._child = child = subprocess.Popen(command, cwd=cwd, env=marked, **pipes, **shared)
        except BaseException:
            self._guard.communicate()
            raise
        self._pipes: list[File[Any]] = [p for p in (child.stdin, child.stdout, child.stderr) if p]
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
        _open.add(self)

    @property
    def status(self) -> int | None:
        return self._child.poll()

    @property
    def errors(self) -> str:
        """The end of standard error."""
        return credentials.scrub(self._errors.decode(errors="replace")).strip()

    def write(self, data: bytes, *, last: bool = False) -> None:
        """Queue input. After the ``last``, standard input is closed."""
        self._input += data
        self._input_ends |= last
        self._feed()

    def line(self) -> bytes | None:
        """The next whole line that has come. Only a line feed ends one."""
        if (end := self.output.find(b"\n", self._searched)) < 0:
            self._searched = len(self.output)
            return None
        line, self._searched = bytes(self.output[:end]), 0
        del self.output[: end + 1]
        return line

    async def wait(self) -> bool:
        """Serve the pipes for a tick at most. ``False`` means that it has exited, and is read."""
        has_exited = self.status is not None
        stdin, *sources = self._pipes
        reading = [pipe for pipe in sources if not pipe.closed]
        if not has_exited:  # after that, only what it left behind holds the pipes open
            writing = [stdin] if self._input and not stdin.closed else []
            await _ready(self.io, reading, writing, TICK if reading else 0.002)
        self._feed()
        for pipe in reading:
            self._drain(pipe)
        return not has_exited

    def note_descendants(self) -> None:
        """Remember who they are while their parents still live."""
        if self._spawns and self.status is None:
            from trueup.agents.sweep import descendants

            self._known += descendants(self._child.pid)

    async def end(self, grace: float) -> None:
        """Close its input and let it exit. Then terminate it, and kill whatever is left."""
        self.note_descendants()
        self._input.clear()
        self.write(b"", last=True)
        for seconds in (grace, 1.0):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and await self.wait():
                pass
            self._child.terminate()
        await self.io.offload(self.kill)

    def kill(self) -> None:
        """End it and all that it started, now. It blocks, for a second if one ignores SIGTERM."""
        if self not in _open:  # as in a forked child, which must not wait for the lock
            return
        with self._killing:
            try:
                if self in _open:
                    self._kill()
            finally:  # if that was interrupted, the guard takes over
                _open.discard(self)
                self._close_pipes()

    def _kill(self) -> None:
        self.note_descendants()
        if self.status is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        if self._spawns:
            from trueup.agents.sweep import sweep

            sweep(self._marker, self._known)
        self._guard.communicate(b"\n")

    def _close_pipes(self) -> None:
        for pipe in filter(None, (*self._pipes, self._guard.stdin)):
            pipe.close()

    def _feed(self) -> None:
        stdin = self._pipes[0]
        try:
            while self._input and not stdin.closed:
                del self._input[: os.write(stdin.fileno(), self._input[: 1 << 16])]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._input_ends = True
        if self._input_ends:
            stdin.close()

    def _drain(self, pipe: File[Any]) -> None:
        data = pipe.read(1 << 20)
        if data == b"":
            pipe.close()
        elif data and pipe is self._child.stderr:
            self._errors = (self._errors + data)[-MAX_ERRORS:]
        elif data:
            self.output += data
            if len(self.output) > MAX_OUTPUT:
                self.output.clear()
                raise AgentError(f"The process wrote more than {MAX_OUTPUT >> 20} MiB at once.")


class Finished(NamedTuple):
    """``status`` is ``None`` if the command was stopped. ``errors`` ends its standard error."""

    status: int | None
    output: bytes
    errors: str


async def run_command(
    io: IO,
    command: Sequence[str],
    *,
    input: bytes = b"",
    timeout: float,
    cancel: Cancel | None = None,
    **options: Any,
) -> Finished:
    """Run a command to its end, its timeout or its cancellation. ``options`` go to ``Process``."""
    deadline = time.monotonic() + timeout
    process = Process(io, command, **options)
    try:
        process.write(input, last=True)
        is_stopped = False
        while not is_stopped and await process.wait():
            is_stopped = time.monotonic() > deadline or (cancel is not None and cancel.cancelled)
        await process.end(0)
        status = None if is_stopped else process.status
        return Finished(status, bytes(process.output), process.errors)
    finally:
        process.kill()


async def _ready(
    io: IO, reading: Sequence[File[Any]], writing: Sequence[File[Any]], timeout: float
) -> None:
    loop: Any = io.scheduler()
    if loop is None:
        with selectors.PollSelector() as selector:
            for pipe in (*reading, *writing):
                is_read = pipe in reading
                selector.register(pipe, selectors.EVENT_READ if is_read else selectors.EVENT_WRITE)
            selector.select(timeout)
        return
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(timeout, wake)
    for pipe in (*reading, *writing):
        (loop.add_reader if pipe in reading else loop.add_writer)(pipe, wake)
    try:
        await woken
    finally:
        timer.cancel()
        for pipe in (*reading, *writing):
            (loop.remove_reader if pipe in reading else loop.remove_writer)(pipe)


def _disown() -> None:
    """A forked child that kept the pipes would hide their closing from the other end."""
    for process in _open:
        process._close_pipes()
    _open.clear()


after_fork(_disown)
