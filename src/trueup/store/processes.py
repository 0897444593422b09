"""Tells whether a process on this machine is still the one that it was."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from pathlib import Path


def started(pid: int) -> int | None:
    """When a live process began, in seconds after boot. A reused id has another start."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None


def machine() -> str | None:
    """Equal only for processes that see each other's ids, which a host's name does not prove."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return None
