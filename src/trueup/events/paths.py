"""Keeps paths that come from an event inside the project, and files within a step's reach."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trueup.events.errors import StepFailed
from trueup.settings import STATE

if TYPE_CHECKING:
    from trueup.events.templates import Template, Value

_PATH_KEY = re.compile(r"(?:^|[._])(?:path|file|filename|filepath)s?(?:\.\d+)?$", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}$")


def is_path_key(name: str) -> bool:
    return _PATH_KEY.search(name) is not None


def is_usable(text: str) -> bool:
    """Whether the system would take this for a path."""
    try:
        os.lstat(text)
    except ValueError:
        return False
    except OSError as error:
        return bool(text) and error.errno != errno.ENAMETOOLONG
    return True


class Bounds:
    """The project, and the folders that a consumer lists. Links are followed."""

    def __init__(self, root: Path, folders: Iterable[str]) -> None:
        self._roots = [root.resolve(), *(Path(folder).expanduser().resolve() for folder in folders)]

    def inside(self, text: str, base: Path) -> Path:
        """The real path. Raises ``StepFailed`` if it is out of bounds."""
        if not is_usable(text):
            raise StepFailed(f"{text!r:.200} is not a path.", kind="path")
        path = Path(os.path.realpath(base / text))
        within = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
        if not within:
            raise StepFailed(
                f"{text!r:.200} is outside the project, {self._roots[0]}. To allow it, list its "
                "folder under `folders:` in the consumer.",
                kind="path",
            )
        if all({".git", STATE} & set(map(str.lower, each.parts)) for each in within):
            raise StepFailed(f"{text!r:.200} is inside .git or {STATE}.", kind="path")
        return path

    def rendered(self, template: Template, text: str) -> Path:
        """A path from a template. One with no field in it is the author's own, and is trusted."""
        return self.inside(text, Path()) if template.fields else Path(text).expanduser().resolve()

    def output(self, template: Template, text: str, is_guarded: Callable[[Path], bool]) -> Path:
        """It also stays in the folder that the template begins with, and off guarded files."""
        path = self.rendered(template, text)
        folder = Path(os.path.dirname(template.source.partition("{{")[0])).resolve()
        if (template.fields and folder not in path.parents) or is_guarded(path):
            raise StepFailed(f"output.file may not be {text!r:.200}.", kind="path")
        return path


def named_files(shown: Iterable[Value], base: Path) -> Iterator[tuple[str, str]]:
    """The printed fields that name a file, with their text.

    That is one that exists, or that has an extension and a key such as ``path``.
    """
    for value in shown:
        data = value.data
        inner: Iterable[tuple[object, object]] = data.items() if isinstance(data, dict) else ()
        inner = enumerate(data) if isinstance(data, list) else inner
        keyed = [(f"{value.name}.{key}", item) for key, item in inner]
        for name, text in [(value.name, data), *(pair for pair in keyed if is_path_key(pair[0]))]:
            if not isinstance(text, str) or ".payload" not in name:
                continue
            if len(text) > 1024 or "\n" in text or "://" in text:
                continue
            is_keyed = is_path_key(name)
            exists = (is_keyed or "." in text or "/" in text) and os.path.isfile(base / text)
            if exists or (is_keyed and _EXTENSION.search(text)):
                yield name, text
