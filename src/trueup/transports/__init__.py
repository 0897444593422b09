"""How a request reaches a model. Importing this loads no HTTP library."""

from trueup.transports.direct import HTTPTransport, StdlibTransport
from trueup.transports.lite import LiteLLMTransport
from trueup.transports.protocol import (
    AsyncTransport,
    BatchAPI,
    BatchTransport,
    NativeTransport,
    StreamingTransport,
    Transport,
)
from trueup.transports.providers import key_variables

__all__ = [
    "AsyncTransport",
    "BatchAPI",
    "BatchTransport",
    "HTTPTransport",
    "LiteLLMTransport",
    "NativeTransport",
    "StdlibTransport",
    "StreamingTransport",
    "Transport",
    "key_variables",
]
