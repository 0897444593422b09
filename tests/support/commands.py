"""Runs the real ``trueup`` command, and Python programs, in a clean environment."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from support.waiting import eventually


def environment(home, **variables):
    """No key, no agent CLI on PATH and an empty home."""
    return {"HOME": str(home), "PATH": os.path.dirname(sys.executable), **variables}


def python(*arguments, cwd, stdin="", env=None, timeout=120):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        input=stdin,
        cwd=cwd,
        env=environment(cwd, **(env or {})),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


def trueup(*arguments, **options):
    return python("-m", "trueup", *arguments, **options)


def interrupt(process, number=signal.SIGINT):
    """Signal it once it waits. Python misses a signal that comes just before it blocks."""
    eventually(lambda: _is_asleep(process.pid))
    process.send_signal(number)


def _is_asleep(pid):
    with suppress(psutil.NoSuchProcess):  # a thread has just ended
        threads = psutil.Process(pid).threads()
        return all(psutil.Process(each.id).status() == psutil.STATUS_SLEEPING for each in threads)
