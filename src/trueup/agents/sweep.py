"""Ends every process that descends from a marked one, wherever it has moved since.

Run as a script, it does so for a parent that was killed. So it imports nothing of trueup.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

TERMINATE_GRACE = 1.0
KILL_GRACE = 5.0  # past this, a process is stuck in the kernel or is not ours to signal


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def sweep(marker: str, known: Iterable[psutil.Process] = ()) -> None:
    """``marker`` is a variable that they inherit. ``known`` ones may have dropped it."""
    start = time.monotonic()
    found = set(known)
    asked: set[psutil.Process] = set()
    while found := _alive(found, marker):
        waited = time.monotonic() - start
        if waited > TERMINATE_GRACE + KILL_GRACE:
            return
        for process in found:
            with suppress(psutil.Error):
                if waited > TERMINATE_GRACE:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= found
        time.sleep(0.01)


def _alive(known: set[psutil.Process], marker: str) -> set[psutil.Process]:
    born = psutil.Process().create_time()
    found = set()
    parents: dict[psutil.Process, int] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.create_time() >= born and process.status() != psutil.STATUS_ZOMBIE:
                parents[process] = process.ppid()
                if process in known or marker in process.environ():
                    found.add(process)
    while True:
        pids = {process.pid for process in found}
        if not (more := {child for child, parent in parents.items() if parent in pids} - found):
            return found
        found |= more


if __name__ == "__main__":
    sweep(sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
