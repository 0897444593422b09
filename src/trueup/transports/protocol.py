"""What a caller needs from a transport."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from trueup.errors import ProviderError
    from trueup.messages import Native, Reply, Request, Route
    from trueup.schema import Target


class Transport(Protocol):
    """Sends one request to a model. The caller does the retrying, repairing and recording.

    A transport can add the methods of the protocols below, each on its own.
    """

    def resolve(self, model: str) -> Route:
        """Say who answers for a model name or alias. Needs no key and no network."""
        ...

    def send(self, request: Request) -> Reply:
        """Send once. Raises ``ProviderError``, or ``ConfigError`` if nothing could be sent."""
        ...


class AsyncTransport(Protocol):
    """Without this, async calls run ``send`` in a thread."""

    async def asend(self, request: Request) -> Reply:
        """``send``, without blocking the event loop."""


class StreamingTransport(Protocol):
    """Yields pieces of the text, then the whole ``Reply``. Closing it ends the request.

    Without these, a stream gets its reply in one piece.
    """

    def stream(self, request: Request) -> Generator[str | Reply, None, None]:
        """For sync calls."""

    def astream(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        """For async calls."""


class NativeTransport(Protocol):
    """Without this, or if it gives ``None``, only the format section describes the type."""

    def native(self, route: Route, output: Target[Any]) -> Native | None:
        """How the provider of ``route`` is to enforce ``output``."""


class BatchAPI(Protocol):
    """A provider's half-price batch service. Every method blocks and tries once."""

    def split(self, requests: Sequence[tuple[str, Request]]) -> Iterable[Sequence[str]]:
        """Group the ids so that each group fits in one batch."""
        ...

    def submit(self, token: str, requests: Sequence[tuple[str, Request]]) -> str:
        """Start a batch of ``(id, request)`` pairs, marked with ``token``. Returns its id."""
        ...

    def find(self, token: str, ids: Sequence[str], since: float) -> str | None:
        """The batch that a ``submit`` of unknown outcome started, or ``None`` if it started none.

        Raises a ``ProviderError`` with ``retry_after`` while that cannot be told yet.
        """
        ...

    def results(self, batch: str) -> Iterable[tuple[str, Reply | ProviderError]] | None:
        """Each id's outcome, in any order, or ``None`` while the batch runs."""
        ...


class BatchTransport(Protocol):
    """Without this, ``call_many(batch=True)`` is refused."""

    def batch_api(self, route: Route) -> BatchAPI:
        """Raises ``ConfigError`` if the provider has none."""
        ...
