"""Anthropic's batch service. Its batches carry no mark, so only their results identify them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from pydantic_core import to_json

from trueup.errors import ProviderError
from trueup.messages import Reply, Request
from trueup.transports.batches.base import CLOCK_MARGIN_SECONDS, Batches, Json, Outcome, segment
from trueup.transports.wires.anthropic import OLD_VERSION

_PATH = "/messages/batches"


class AnthropicBatches(Batches):
    max_requests = 100_000
    max_bytes = 255_000_000
    cursor = "after_id"

    def _item(self, identifier: str, request: Request) -> bytes:
        body = self._wire.body(request, stream=False)
        return b'{"custom_id":%b,"params":%b}' % (to_json(identifier), body)

    def submit(self, token: str, requests: Sequence[tuple[str, Request]]) -> str:
        body = b'{"requests":[%b]}' % b",".join(self._item(*pair) for pair in requests)
        old = any(self._wire.version(request) == OLD_VERSION for _, request in requests)
        with self._reading():
            return str(self._call("POST", _PATH, body, version=OLD_VERSION if old else None)["id"])

    def _created(self, batch: Json) -> float:
        return datetime.fromisoformat(batch["created_at"]).timestamp() - self._clock_ahead

    def _search(self, token: str, ids: Sequence[str], since: float, until: float) -> str | None:
        running = False
        for batch in self._listed(_PATH, since):
            too_new = self._created(batch) > until + CLOCK_MARGIN_SECONDS
            if too_new or sum(batch["request_counts"].values()) != len(ids):
                continue
            if batch["processing_status"] != "ended":
                running = True
            elif next(self._results(batch["id"]), {})["custom_id"] in ids:  # ids are never reused
                return str(batch["id"])
        if running:
            raise self._undecided("a batch of that size is running, and shows its ids at its end")
        return None

    def results(self, batch: str) -> Iterable[Outcome] | None:
        with self._reading():
            state = self._call("GET", f"{_PATH}/{segment(batch)}")
            if state["processing_status"] != "ended":
                return None
            rows = [(row["custom_id"], self._read(row["result"])) for row in self._results(batch)]
            if len(rows) < sum(state["request_counts"].values()):
                raise ProviderError(f"The results of {batch} came incomplete.", kind="stream_cut")
            return rows

    def _results(self, batch: str) -> Iterator[Json]:
        # Not results_url: the key goes only to the address that the user chose.
        return self._rows(f"{_PATH}/{segment(batch)}/results")

    def _read(self, result: Json) -> Reply | ProviderError:
        if result["type"] == "succeeded":
            return self._outcome(200, {}, result["message"])
        if result["type"] == "errored":
            error = result["error"]
            headers = {"request-id": error.get("request_id") or ""}
            return self._outcome(200, headers, {"error": error.get("error") or error})
        return self._unanswered(f"it is {result['type']}")
