"""Show what is usable here. It calls no model, starts nothing and prints no secret.

It connects only to the shared store, if one is configured.
Exit status 1 means that something which the project has configured cannot work.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from trueup import credentials
from trueup.calls import modes
from trueup.cli.inputs import TEST_RECORDINGS
from trueup.cli.output import print_json, print_table
from trueup.errors import ConfigError, TrueupError
from trueup.extras import EXTRAS, install_hint
from trueup.settings import STATE, Settings, load_settings
from trueup.store.files import is_url
from trueup.store.postgres.store import PostgresStore
from trueup.transports import StdlibTransport, key_variables

AGENT_CLIS = ("claude", "pi")


class Finding(NamedTuple):
    area: str
    name: str
    status: str  # ok, absent or broken
    detail: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="URL", help="check this shared store")
    parser.add_argument("--json", action="store_true", help="print JSON lines")


def run(options: argparse.Namespace) -> int:
    found = [f._replace(detail=credentials.scrub(f.detail)) for f in _findings(options.store)]
    if options.json:
        for finding in found:
            print_json(finding._asdict())
    else:
        print_table(found)
    return int(any(finding.status == "broken" for finding in found))


def _findings(url: str | None) -> Iterator[Finding]:
    versions = f"{version('trueup')}, Python {platform.python_version()}"
    yield Finding("setup", "trueup", "ok", f"{versions}, pydantic {version('pydantic')}")
    try:
        yield Finding("setup", "mode", "ok", modes.effective(None))
    except ConfigError as error:
        yield Finding("setup", "mode", "broken", str(error))
    settings = Settings(Path.cwd())
    try:
        settings = load_settings()
        if settings.model:
            route = StdlibTransport(base_url=settings.base_url).resolve(settings.model)
            yield Finding("setup", "model", "ok", f"{route} {route.endpoint or ''}")
    except ConfigError as error:
        yield Finding("setup", "settings", "broken", str(error))
    own = {"api_key_env": (settings.api_key_env,)} if settings.api_key_env else {}
    for provider, names in {**key_variables(), **own}.items():
        if names:
            yield _key(provider, names)
    for extra, module in EXTRAS.items():
        present = find_spec(module.partition(".")[0]) is not None
        status, detail = ("ok", "installed") if present else ("absent", install_hint(extra))
        yield Finding("extra", extra, status, detail)
    for program in AGENT_CLIS:
        path = shutil.which(program)
        yield Finding("agent", program, "ok" if path else "absent", path or "not on PATH")
    folders = {"cache_dir": settings.recordings, "tests": settings.root / TEST_RECORDINGS}
    for name, folder in {**folders, "state": settings.root / STATE}.items():
        if folder is not None:
            yield _folder(name, folder)
    address = url or settings.address
    if isinstance(address, str):
        yield _shared(address) if is_url(address) else _folder("store", Path(address).absolute())


def _shared(url: str) -> Finding:
    try:
        store = PostgresStore(url)
        return Finding("store", "postgres", "ok", f"{store}: {store.shared_database.describe()}")
    except TrueupError as error:
        return Finding("store", "postgres", "broken", str(error))


def _key(provider: str, names: tuple[str, ...]) -> Finding:
    for name in names:
        if value := os.environ.get(name, "").strip():
            if value.isascii() and value.isprintable() and " " not in value:
                return Finding("key", provider, "ok", f"{name} is set")
            return Finding("key", provider, "broken", f"{name} holds a space or an odd character")
    return Finding("key", provider, "absent", f"set {' or '.join(names)}")


def _folder(name: str, folder: Path) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir():
        return Finding("folder", name, "broken", f"{nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("folder", name, "broken", f"{nearest} is not writable")
    free = shutil.disk_usage(nearest).free
    if free < 1 << 20:
        return Finding("folder", name, "broken", f"the disk of {nearest} is full")
    state = "is writable" if nearest == folder else "can be created"
    return Finding("folder", name, "ok", f"{folder} {state}, {free / (1 << 30):.1f} GiB free")
