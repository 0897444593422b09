"""OpenAI's batch service: a file of requests goes up, and files of results come down."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from trueup.errors import ProviderError
from trueup.messages import Reply, Request
from trueup.transports import failures
from trueup.transports.batches.base import Batches, Json, Outcome, segment

_MARK = "trueup_token"
_ENDED = ("completed", "failed", "expired", "cancelled")
_NOT_RUN = ("batch_expired", "batch_cancelled")


class OpenAIBatches(Batches):
    max_requests = 50_000
    max_bytes = 199_000_000
    cursor = "after"

    @property
    def _endpoint(self) -> str:
        return f"/v1{self._wire.path(stream=False)}"

    def _item(self, identifier: str, request: Request) -> bytes:
        head = to_json({"custom_id": identifier, "method": "POST", "url": self._endpoint})
        return b'%b,"body":%b}' % (head[:-1], self._wire.body(request, stream=False))

    def submit(self, token: str, requests: Sequence[tuple[str, Request]]) -> str:
        boundary = os.urandom(16).hex()
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = (
            f'{part}"purpose"\r\n\r\nbatch\r\n'
            f'{part}"file"; filename="batch.jsonl"\r\nContent-Type: application/jsonl\r\n\r\n'
        )
        lines = [self._item(*pair) + b"\n" for pair in requests]
        form = b"".join([head.encode(), *lines, f"\r\n--{boundary}--\r\n".encode()])
        with self._reading():
            file = self._call("POST", "/files", form, f"multipart/form-data; boundary={boundary}")
            batch = {
                "input_file_id": file["id"],
                "endpoint": self._endpoint,
                "completion_window": "24h",
                "metadata": {_MARK: token},
            }
            return str(self._call("POST", "/batches", to_json(batch))["id"])

    def _search(self, token: str, ids: Sequence[str], since: float, until: float) -> str | None:
        # The mark is exact, so looking a day further back costs only a longer list.
        for batch in self._listed("/batches", since - 86_400):
            if (batch.get("metadata") or {}).get(_MARK) == token:
                return str(batch["id"])
        return None

    def results(self, batch: str) -> Iterable[Outcome] | None:
        with self._reading():
            state = self._call("GET", f"/batches/{segment(batch)}")
            if state["status"] not in _ENDED:
                return None
            outcomes = {
                row["custom_id"]: self._read(row)
                for file in filter(None, (state.get("output_file_id"), state.get("error_file_id")))
                for row in self._file(file)
            }
            total = (state.get("request_counts") or {}).get("total", 0)
            if state["status"] != "completed" or len(outcomes) < total:
                for row in self._file(state["input_file_id"]):  # only it names those never run
                    if row["custom_id"] not in outcomes:
                        outcomes[row["custom_id"]] = self._left_out(state)
            return list(outcomes.items())

    def _file(self, identifier: str) -> Iterable[Json]:
        return self._rows(f"/files/{segment(identifier)}/content")

    def _read(self, row: Json) -> Reply | ProviderError:
        if response := row.get("response"):
            headers = {"x-request-id": response.get("request_id") or ""}
            return self._outcome(response["status_code"], headers, response["body"])
        if row["error"].get("code") in _NOT_RUN:
            return self._unanswered(row["error"]["code"])
        return self._outcome(200, {}, {"error": row["error"]})

    def _left_out(self, state: Json) -> ProviderError:
        if state["status"] != "failed":
            return self._unanswered(f"it is {state['status']}")
        error = ((state.get("errors") or {}).get("data") or [{"message": "the batch failed"}])[0]
        queue_full = error.get("code") == "token_limit_exceeded"
        return failures.from_response(self._name, 429 if queue_full else 400, {}, error)
