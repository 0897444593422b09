"""The optional libraries, loaded on first use."""

from __future__ import annotations

import importlib
from typing import Any

from trueup.errors import MissingExtra

EXTRAS = {"diskcache": "diskcache", "litellm": "litellm", "otel": "opentelemetry.trace"}


def require(extra: str) -> Any:
    """Import an extra's module, or say how to install it."""
    module = EXTRAS[extra]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{module} is not installed ({error}). {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f'Install the extra "{extra}": pip install ".[{extra}]" in a checkout of trueup.'
