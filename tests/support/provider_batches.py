"""The batch routes of OpenAI and Anthropic, for ``ProviderServer.batches``."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes
from urllib.parse import parse_qsl

PAGE = 2  # shorter than any client asks for, so that lists have pages


@dataclass
class Batch:
    id: str
    wire: str
    items: dict  # bodies by custom id
    created: float
    request: dict
    headers: dict
    polls: int = 0
    status: str = "in_progress"
    errors: list = field(default_factory=list)
    outcomes: dict = field(default_factory=dict)


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


class BatchService:
    """``submitted`` lists the batches. The server's script answers their items when they end.

    A batch ends once it has been seen running ``polls`` times, alone or in a list. With ``polls``
    set to None it runs until ``end``. ``before_submit`` and ``after_submit`` hold steps, such as
    ``Reset()``, that each replace one response to a submission: with no batch made, and with one.
    """

    def __init__(self, run_item):
        self.run_item = run_item
        self.submitted, self.files = [], {}
        self.before_submit, self.after_submit = [], []
        self.polls = 1
        self.clock_ahead = 0
        self.lock = threading.RLock()

    def now(self):
        return time.time() + self.clock_ahead

    def end(self, batch, status="completed", errors=()):
        """Any status but ``completed`` ends it with no item run."""
        with self.lock:
            if status == "completed":
                ran = {key: self.run_item(batch.wire, body) for key, body in batch.items.items()}
                batch.outcomes = dict(reversed(ran.items()))
            batch.status, batch.errors = status, list(errors)

    def route(self, method, target, headers, data):
        path, _, query = target.removeprefix("/v1").partition("?")
        anthropic = path.startswith("/messages")
        words = path.removeprefix("/messages").strip("/").split("/")
        with self.lock:
            known = {b.id: b for b in self.submitted if (b.wire == "anthropic") == anthropic}
            match method, *words:
                case "POST", "files":
                    return self.upload(headers, data)
                case "GET", "files", name, "content" if name in self.files:
                    return 200, self.files[name]
                case "POST", "batches":
                    return self.submit(anthropic, headers, json.loads(data))
                case "GET", "batches":
                    return self.page(known, dict(parse_qsl(query)), anthropic)
                case "GET", "batches", name if name in known:
                    return 200, self.poll(known[name])
                case "GET", "batches", name, "results" if name in known:
                    return 200, lines(self.anthropic_rows(known[name]))
        return 404, {"error": {"message": f"no route {method} {path}"}}

    def upload(self, headers, data):
        form = message_from_bytes(f"Content-Type: {headers['content-type']}\n\n".encode() + data)
        parts = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        assert parts["purpose"] == b"batch"
        name = f"file-{len(self.files)}"
        self.files[name] = parts["file"]
        return 200, {"id": name, "object": "file"}

    def submit(self, anthropic, headers, request):
        if self.before_submit:
            return self.before_submit.pop(0)
        if anthropic:
            wire, rows = "anthropic", request["requests"]
        else:
            wire = {"/v1/chat/completions": "chat", "/v1/responses": "responses"}[
                request["endpoint"]
            ]
            rows = list(map(json.loads, self.files[request["input_file_id"]].splitlines()))
            assert {(row["method"], row["url"]) for row in rows} == {("POST", request["endpoint"])}
        items = {row["custom_id"]: row["params" if anthropic else "body"] for row in rows}
        if len(items) < len(rows) or not all(re.fullmatch(r"[\w-]{1,64}", key) for key in items):
            return 400, {"error": {"type": "invalid_request_error", "message": "bad custom_id"}}
        batch = Batch(f"batch_{len(self.submitted)}", wire, items, self.now(), request, headers)
        self.submitted.append(batch)
        return self.after_submit.pop(0) if self.after_submit else (200, self.state(batch))

    def page(self, known, query, anthropic):
        names = list(reversed(known))
        after = query.get("after_id" if anthropic else "after")
        names = names[names.index(after) + 1 :] if after else names
        data = [self.poll(known[name]) for name in names[:PAGE]]
        return 200, {"data": data, "has_more": len(names) > PAGE}

    def poll(self, batch):
        batch.polls += 1
        if batch.status == "in_progress" and self.polls is not None and batch.polls > self.polls:
            self.end(batch)
        return self.state(batch)

    def state(self, batch):
        return (
            self.anthropic_state(batch) if batch.wire == "anthropic" else self.openai_state(batch)
        )

    def openai_state(self, batch):
        rows = {"output": [], "error": []}
        for key, (status, body) in batch.outcomes.items():
            response = status and {"status_code": status, "request_id": "req_b", "body": body}
            error = None if status else {"code": "batch_expired", "message": "not run in time"}
            row = {"custom_id": key, "response": response, "error": error}
            rows["output" if status == 200 else "error"].append(row)
        state = {**batch.request, "id": batch.id, "object": "batch", "status": batch.status}
        for kind in filter(rows.get, rows):
            state[f"{kind}_file_id"] = name = f"file-{batch.id}-{kind}"
            self.files[name] = lines(rows[kind])
        counts = {"completed": len(rows["output"]), "failed": len(rows["error"])}
        return state | {
            "created_at": int(batch.created),
            "request_counts": {"total": len(batch.items), **counts},
            "errors": {"data": batch.errors},
        }

    def anthropic_state(self, batch):
        running = batch.status == "in_progress"
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for row in self.anthropic_rows(batch):
            counts["processing" if running else row["result"]["type"]] += 1
        created = datetime.fromtimestamp(batch.created, UTC).isoformat().replace("+00:00", "Z")
        return {
            "id": batch.id,
            "type": "message_batch",
            "request_counts": counts,
            "created_at": created,
            "expires_at": created,
            "processing_status": "in_progress" if running else "ended",
        }

    def anthropic_rows(self, batch):
        for key in reversed(batch.items):
            status, body = batch.outcomes.get(key, (None, None))
            if status is None:
                result = {"type": "canceled" if batch.status == "cancelled" else "expired"}
            elif status == 200:
                result = {"type": "succeeded", "message": body}
            else:
                result = {"type": "errored", "error": body}
            yield {"custom_id": key, "result": result}
