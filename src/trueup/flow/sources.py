"""The project's source files, as digests of their syntax trees, and the installed packages."""

from __future__ import annotations

import ast
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from trueup.flow.values import digest
from trueup.runtime import ForkSafe

_OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


@cache
def is_project(file: str) -> bool:
    """Whether code from this file is the user's: neither Python's, a package's nor trueup's."""
    if file.startswith("<"):
        return not file.startswith("<frozen")
    path = Path(os.path.realpath(file))
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(map(path.is_relative_to, _installed()))


@cache
def _installed() -> list[str]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    return [os.path.realpath(folder) for folder in (*folders, _OWN)]


def is_module(thing: object) -> TypeGuard[ModuleType]:
    """``isinstance`` believes ``__class__``, by which cffi's libraries pass for modules."""
    return issubclass(type(thing), ModuleType)


def project_file(module: object) -> str | None:
    # Not getattr, which would load a lazy module.
    names = object.__getattribute__(module, "__dict__") if is_module(module) else {}
    file = names.get("__file__")
    return file if isinstance(file, str) and is_project(file) else None


def loaded_files() -> set[str]:
    files = map(project_file, sys.modules.copy().values())
    return {os.path.abspath(file) for file in files if file and file.endswith(".py")}


def digests(files: Iterable[str], root: Path) -> dict[str, str | None]:
    """By path from ``root``. Comments and layout do not count. ``None`` is a missing file."""
    found: dict[str, str | None] = {}
    for name in sorted(os.path.relpath(root / file, root) for file in files):
        try:
            found[name] = _tree(Path(os.path.normpath(root / name)).read_bytes())
        except OSError:
            found[name] = None
    return found


class _Parser(ForkSafe):
    """One thread at a time: Python 3.11 raises ``SystemError`` if two meet in ``ast.parse``."""

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()

    def __call__(self, source: str | bytes, file: str = "<unknown>") -> ast.Module:
        with self._lock:
            return ast.parse(source, file)


parse = _Parser()


@lru_cache(maxsize=2048)
def _tree(source: bytes) -> str:
    with suppress(SyntaxError, ValueError, RecursionError):
        source = ast.dump(parse(source)).encode(errors="surrogatepass")
    return digest(source)[:32]


def packages() -> list[str]:
    """Python's version, and each installed package's name and version."""
    found = set()
    for folder in sys.path:
        with suppress(OSError):
            found |= {name for name in os.listdir(folder) if name.endswith("-info")}
    return [sys.version, *sorted(found)]
