"""The wire formats: pure encoders and decoders, with no I/O."""

from __future__ import annotations

from importlib import import_module

from trueup.messages import Route
from trueup.transports.providers import Dialect
from trueup.transports.wires.base import MALFORMED, Decoder, Wire

__all__ = ["MALFORMED", "Decoder", "Wire", "load"]


def load(route: Route, dialect: Dialect) -> Wire:
    module = import_module(f"{__name__}.{dialect.wire}")
    wire: Wire = getattr(module, f"{dialect.wire.title()}Wire")(route, dialect)
    return wire
