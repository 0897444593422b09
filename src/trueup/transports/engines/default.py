"""The engine of ``HTTPTransport``: a fast one, or httpx while something has patched it.

httpx doubles the cost of a small call. But a request that went around a mock such as respx would
reach the provider, and one that went around a tracer would be missing from the trace.
"""

from __future__ import annotations

import sys
from types import FunctionType

from trueup.transports.engines import Address, Clock, Engine, Exchange

# The methods that mocks and tracers replace, for calls that block and for those that do not.
_HOOKS = {
    True: (
        ("httpx", "Client", "send"),
        ("httpx", "Client", "_transport_for_url"),
        ("httpx", "HTTPTransport", "handle_request"),
        ("httpcore", "ConnectionPool", "handle_request"),
    ),
    False: (
        ("httpx", "AsyncClient", "send"),
        ("httpx", "AsyncClient", "_transport_for_url"),
        ("httpx", "AsyncHTTPTransport", "handle_async_request"),
        ("httpcore", "AsyncConnectionPool", "handle_async_request"),
    ),
}


def _httpx_is_patched(blocking: bool) -> bool:
    for package, name, method in _HOOKS[blocking]:
        if kind := getattr(sys.modules.get(package), name, None):
            send = getattr(kind, method, None)
            if type(send) is not FunctionType or kind.__module__.partition(".")[0] != package:
                return True
            # Not the method's __module__, which a wrapper copies from what it wraps.
            if not send.__globals__.get("__name__", "").startswith(f"{package}."):
                return True
    return False


class DefaultEngine:
    def __init__(self, fast: Engine, blocking: bool) -> None:
        self._fast, self._blocking = fast, blocking
        self._patched: Engine | None = None
        self.errors = fast.errors

    def exchange(self, address: Address, body: bytes, clock: Clock) -> Exchange:
        if not _httpx_is_patched(self._blocking):
            return self._fast.exchange(address, body, clock)
        if self._patched is None:
            from trueup.transports.engines.patched import BlockingEngine, SuspendingEngine

            engine = BlockingEngine() if self._blocking else SuspendingEngine()
            self.errors = (*self._fast.errors, *engine.errors)
            self._patched = engine
        return self._patched.exchange(address, body, clock)

    def close(self) -> None:
        self._fast.close()
        if self._patched is not None:
            self._patched.close()
