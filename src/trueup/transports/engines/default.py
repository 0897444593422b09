"""The default engine of sync calls: ``http.client``, or httpx while something has patched it.

httpx doubles the cost of a small call. But a request that went around a mock such as respx would
reach the provider, and one that went around a tracer would be missing from the trace.
"""

from __future__ import annotations

import sys
from types import FunctionType

from trueup.transports.engines import Address, Clock, Engine, Exchange
from trueup.transports.engines.on_stdlib import StdlibEngine

# The classes whose ``handle_request`` mocks and tracers replace.
_HOOKS = (("httpx", "HTTPTransport"), ("httpcore", "ConnectionPool"))


def _httpx_is_patched() -> bool:
    for package, name in _HOOKS:
        if kind := getattr(sys.modules.get(package), name, None):
            send = kind.handle_request
            # Not __module__, which a wrapper copies from what it wraps.
            home = send.__globals__.get("__name__", "") if type(send) is FunctionType else ""
            if not home.startswith(f"{package}."):
                return True
    return False


class DefaultEngine:
    def __init__(self) -> None:
        self._plain = StdlibEngine()
        self._patched: Engine | None = None
        self.errors: tuple[type[Exception], ...] = self._plain.errors

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        if not _httpx_is_patched():
            return self._plain.exchange(address, body, clock)
        if self._patched is None:
            from trueup.transports.engines.on_httpx import HttpxEngine

            self.errors = (*self._plain.errors, *HttpxEngine.errors)
            self._patched = HttpxEngine()
        return self._patched.exchange(address, body, clock)

    def close(self) -> None:
        self._plain.close()
        if self._patched is not None:
            self._patched.close()
