"""The optional libraries, loaded on first use."""

from __future__ import annotations

import importlib
import shlex
from collections.abc import Iterator
from typing import Any

from trueup.errors import MissingExtra

EXTRAS = {
    "dask": "distributed",
    "diskcache": "diskcache",
    "events": "jq",
    "litellm": "litellm",
    "nats": "nats",
    "otel": "opentelemetry.trace",
    "postgres": "psycopg",
}


def require(extra: str, module: str | None = None) -> Any:
    """Import an extra's main module, or another of its modules, or say how to install it."""
    module = module or EXTRAS[extra]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{module} is not installed ({error}). {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    """It names the libraries themselves, so it works however trueup was installed."""
    wanted = list(_requirements(extra)) or [f".[{extra}]"]  # an editable install can be out of date
    return f'Install the extra "{extra}": pip install {shlex.join(wanted)}'


def _requirements(extra: str) -> Iterator[str]:
    from importlib.metadata import requires

    for line in requires("trueup") or ():  # the build has spelt out the extras that one includes
        requirement, _, marker = line.partition(";")
        if marker.replace('"', "'").strip() == f"extra == '{extra}'":
            yield requirement.strip()
