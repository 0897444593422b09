"""The optional libraries, loaded on first use."""

from __future__ import annotations

import importlib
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
    return f'Install the extra "{extra}": pip install ".[{extra}]" in a checkout of trueup.'
