"""The files that say what a workflow does and has done. No step's model may change them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from glob import escape, glob
from pathlib import Path

from trueup.errors import ConfigError
from trueup.events.yaml_file import read_yaml
from trueup.settings import STATE, load_settings


def is_machinery(path: Path, named: Iterable[str] = ()) -> bool:
    """Whether writing to this real path could forge an event, an answer or a step's powers.

    ``named`` adds the files of the running consumer, whatever they are called.
    """
    # The settings choose the default step, where keys go, and which recordings are believed.
    settings = (f"{folder}/pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    if any(_is_same(path, each) for each in (*named, *settings)):
        return True
    archived = (f.with_suffix("") for f in path.parents if f.suffix.lower() == ".archive")
    return any(map(_is_log, (path, *archived))) or _is_consumer(path) or _is_recording(path)


def _is_log(path: Path) -> bool:
    """Its consumers and its daemon leave locks, so even a daemon's client can tell."""
    return bool(glob(f"{escape(str(path.parent / STATE / path.name))}/*.lock"))


def _is_consumer(path: Path) -> bool:
    """Other tools' files have a ``source`` too, so it takes a subscription."""
    if path.suffix.lower() in (".yaml", ".yml") and os.path.isfile(path):
        with suppress(ConfigError, AttributeError):
            data = read_yaml(path)[0]
            return any(data.get(key, {}).get("types") for key in ("source", "join"))
    return False


def _is_recording(path: Path) -> bool:
    with suppress(ConfigError):
        settings = load_settings()
        folders = filter(None, {settings.recordings, settings.address})  # a URL matches no path
        return any(_is_same(above, folder) for folder in folders for above in path.parents)
    return False


def _is_same(path: Path, other: str | Path) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:  # one is yet to be made, perhaps on a disk that ignores case
        return str(path).lower() == os.path.realpath(other).lower()
