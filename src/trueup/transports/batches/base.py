"""What the batch services share: requests, size limits, and the search for a lost batch."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json

from trueup.errors import ConfigError, ProviderError
from trueup.messages import Reply, Request
from trueup.runtime import iterate, run
from trueup.transports import failures
from trueup.transports.engines import Engine
from trueup.transports.service import Service
from trueup.transports.wires import MALFORMED

Json = dict[str, Any]
Outcome = tuple[str, Reply | ProviderError]

TIMEOUT_SECONDS = 600.0
# A submission that the provider had received whole when we crashed can still start a batch.
# So "there is none" is believed only after this long.
SETTLE_SECONDS = 60.0
CLOCK_MARGIN_SECONDS = 300.0
RECHECK_SECONDS = 30.0

_first_search: dict[str, float] = {}  # by token


class Batches(ABC):
    max_requests: int
    max_bytes: int
    cursor: str  # the query parameter that turns the page of a list

    def __init__(self, service: Service, engine: Engine) -> None:
        self._service, self._engine = service, engine
        self._wire = service.wire
        self._blank = Request(service.route, ())  # decoding needs only the route
        self._name = f"The batch API of {service.route}"
        self._clock_ahead = 0.0  # how far the provider's clock is ahead of ours

    @abstractmethod
    def submit(self, token: str, requests: Sequence[tuple[str, Request]]) -> str: ...

    @abstractmethod
    def results(self, batch: str) -> Iterable[Outcome] | None: ...

    @abstractmethod
    def _item(self, identifier: str, request: Request) -> bytes: ...

    @abstractmethod
    def _search(self, token: str, ids: Sequence[str], since: float, until: float) -> str | None:
        """The batch, if it is in the provider's list. It was made between the two times."""

    def split(self, requests: Sequence[tuple[str, Request]]) -> Iterable[Sequence[str]]:
        groups: list[list[str]] = []
        room = 0
        for identifier, request in requests:
            size = len(self._item(identifier, request)) + 1
            if size > self.max_bytes:
                raise ConfigError(f"A request of {size} bytes is too large for a batch.")
            if size > room or len(groups[-1]) == self.max_requests:
                groups.append([])
                room = self.max_bytes
            groups[-1].append(identifier)
            room -= size
        return groups

    def find(self, token: str, ids: Sequence[str], since: float) -> str | None:
        now = time.time()
        # The submission had stopped by the first search, and by its own timeouts.
        stopped = min(_first_search.setdefault(token, now), since + 2 * TIMEOUT_SECONDS)
        with self._reading():
            found = self._search(token, ids, since, _first_search[token] + SETTLE_SECONDS)
        if found is None and (wait := stopped + SETTLE_SECONDS - now) > 0:
            raise self._undecided("it may not be listed yet", wait)
        _first_search.pop(token, None)
        return found

    def _undecided(self, why: str, wait: float = RECHECK_SECONDS) -> ProviderError:
        return ProviderError(
            f"Whether an interrupted submission started a batch is not known yet: {why}.",
            kind="timeout",
            retry_after=wait,
        )

    def _listed(self, path: str, since: float) -> Iterator[Json]:
        """The batches made since then by our clock, and a few before."""
        query = ""
        while True:
            page = self._call("GET", f"{path}?limit=100{query}")
            times = list(map(self._created, page["data"]))
            start = since - CLOCK_MARGIN_SECONDS
            yield from (b for b, made in zip(page["data"], times, strict=True) if made >= start)
            # Lists are newest first, but OpenAI does not promise it, so the page must show it.
            if not page["has_more"] or times[-1] < min(start, times[0]):
                return
            query = f"&{self.cursor}={segment(page['data'][-1]['id'])}"

    def _created(self, batch: Json) -> float:
        """When a batch was made, by our clock."""
        return float(batch["created_at"]) - self._clock_ahead

    def _call(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        content_type: str | None = None,
        version: str | None = None,
    ) -> Any:
        service = self._service
        version = version or self._wire.version(self._blank)
        address = service.address(method, path, version, content_type)
        exchange, data = run(service.fetch(self._engine, address, body, TIMEOUT_SECONDS))
        if not 200 <= exchange.status < 300:
            raise service.failure(exchange, data)
        if theirs := failures.http_date(exchange.headers.get("date", "")):
            self._clock_ahead = theirs - time.time()
        return from_json(data)

    def _rows(self, path: str) -> Iterator[Json]:
        address = self._service.address("GET", path, self._wire.version(self._blank))
        return map(from_json, iterate(self._service.lines(self._engine, address, TIMEOUT_SECONDS)))

    def _outcome(self, status: int, headers: Mapping[str, str], body: Any) -> Reply | ProviderError:
        try:
            return self._wire.reply(str(self._service.route), status, headers, body, self._blank)
        except ProviderError as error:
            return error

    def _unanswered(self, why: str) -> ProviderError:
        return ProviderError(
            f"The batch ended without running this request: {why}.", kind="timeout"
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            raise failures.malformed(self._name, repr(error)) from None


def segment(identifier: str) -> str:
    return quote(identifier, safe="")
