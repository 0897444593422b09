"""Runs the real ``trueup`` command, and Python programs, in a clean environment."""

import os
import subprocess
import sys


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
