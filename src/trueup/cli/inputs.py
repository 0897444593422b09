"""Arguments that several commands take: a prompt, an output type, a folder, a length of time."""

from __future__ import annotations

import argparse
import json
import os
import re
import stat
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from trueup.bounded import read_bounded
from trueup.errors import ConfigError
from trueup.settings import STATE, load_settings, project_root
from trueup.store.address import open_store
from trueup.store.files import FileStore
from trueup.store.protocol import Store

MAX_INPUT = 100 << 20
MAX_SCHEMA = 16 << 20
PIPE_PATIENCE = 3.0
TEST_RECORDINGS = "tests/recordings"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def add_prompt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "prompt",
        nargs="*",
        help="its parts, where - is standard input; with none, standard input is the prompt",
    )


def add_attach(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-a",
        "--attach",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="send a file with the prompt; may be repeated",
    )


def read_prompt(parts: list[str]) -> list[str]:
    if not parts and sys.stdin.isatty():
        raise ConfigError("Give a prompt as an argument, or pipe it in.")
    _refuse_unread_input(parts)
    return [_standard_input() if part == "-" else part for part in parts or "-"]


def _refuse_unread_input(parts: list[str]) -> None:
    if parts and "-" not in parts and _input_is_waiting():
        raise ConfigError(
            "There is a prompt argument and also data on standard input. To send both, add - "
            "where the data belongs. To leave the data unread, add </dev/null."
        )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-s",
        "--schema",
        metavar="SCHEMA",
        help="a JSON Schema file, module:Type or file.py:Type; without it the answer is text",
    )


def load_output(spec: str) -> Any:
    """The JSON Schema or the Python type that ``--schema`` names."""
    where, colon, name = spec.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(spec):
        return _import(where, name)
    if spec.endswith(".py"):
        raise ConfigError(f"Name the type too, as in --schema {spec}:Verdict.")
    try:
        schema = json.loads(_decoded(read_bounded(spec, MAX_SCHEMA), spec))
    except OSError as error:
        raise ConfigError(
            f"Cannot read the schema {spec}: {error.strerror}. "
            "Give a JSON Schema file, file.py:Type or module:Type."
        ) from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{spec} is not valid JSON: {error}") from error
    if not isinstance(schema, dict):
        raise ConfigError(f"{spec} is not a JSON Schema, which is a JSON object.")
    return schema


def add_cache_dir(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "-d",
        "--cache-dir",
        "--store",
        metavar="DIR|URL",
        help="the folder or shared store of recordings (default: TRUEUP_STORE, else store or "
        f"cache_dir under [tool.trueup], else {default})",
    )


def existing_store(given: str | None) -> Store:
    if given is None:
        settings = load_settings()
        store = open_store(settings.address or settings.root / TEST_RECORDINGS)
    else:
        store = open_store(given)
    if isinstance(store, FileStore) and not os.path.isdir(store.path):
        found = " or ".join(f"--cache-dir {folder}" for folder in usual_folders())
        raise ConfigError(
            f"There is no folder {store}. Name the recordings with {found or '--cache-dir'}."
        )
    return store


def usual_folders() -> list[str]:
    """Those that exist, of the folders where recordings tend to be."""
    root = project_root()
    folders = (root / name for name in (TEST_RECORDINGS, "recordings", f"{STATE}/recordings"))
    return [os.path.relpath(folder) for folder in folders if folder.is_dir()]


def duration(text: str) -> float:
    """Seconds, from text such as 90, 30s, 10m, 12h, 30d or 2w."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw]?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time, such as 90s or 30d")
    return float(match[1]) * _UNITS[match[2]]


def _standard_input() -> str:
    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise ConfigError(f"Standard input is larger than {MAX_INPUT >> 20} MiB.")
    # An empty pipe is most often a command that failed, and a model would answer all the same.
    if not (text := _decoded(data, "standard input")).strip():
        raise ConfigError("Standard input is empty, so nothing was sent. Check what feeds it.")
    return text


def _input_is_waiting() -> bool:
    import select

    try:
        mode = os.fstat(0).st_mode
        if stat.S_ISFIFO(mode) and not select.select([0], [], [], PIPE_PATIENCE)[0]:
            # Programs often hand a command a pipe that they leave open and empty.
            print(
                "trueup: warning: standard input is not read without a - argument", file=sys.stderr
            )
            return False
        return (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)) and bool(os.read(0, 1))
    except OSError:
        return False


def _decoded(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{source} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _import(where: str, name: str) -> Any:
    path = Path(where)
    is_file = path.suffix == ".py"
    sys.path.insert(0, str(path.parent.absolute() if is_file else Path.cwd()))
    try:
        # By its path, as its name alone can be that of a module which is already loaded.
        spec = spec_from_file_location(f"_trueup_{path.stem}", path) if is_file else None
        if spec is None or spec.loader is None:
            return getattr(import_module(where), name)
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, name)
    except Exception as error:  # the user's module can raise anything
        raise ConfigError(
            f"Cannot import {name} from {where}: {type(error).__name__}: {error}"
        ) from error
