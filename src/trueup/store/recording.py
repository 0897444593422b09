"""The recording format, version 1: one JSON document per key. See docs/recordings.md."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from zlib import crc32

from pydantic_core import from_json, to_json

from trueup import credentials
from trueup.attempts import Attempt, Problem
from trueup.credentials import scrub_excerpt
from trueup.errors import CorruptRecord, StoreError
from trueup.usage import Line, Usage

FORMAT = 1
MAX_PROBLEMS = 200  # kept for one attempt
TIME = "%Y-%m-%dT%H:%M:%SZ"
_START = b'{\n  "format": %d,\n  "checksum": "' % FORMAT
_BODY = len(_START) + len(b'00000000",')  # the checksum covers the bytes from here on
_KEY = _BODY + len(b'\n  "key": "')
_ACCEPTED = b'\n      "accepted": '
_ATTEMPTS = b',\n      "attempts": '


class Exchange(NamedTuple):
    """One run of the repair loop: ``accepted`` is the text that passed, or there is a ``failure``.

    ``failure`` is an error's kind and message. ``details`` is JSON data for what else a step
    needs to replay.
    """

    accepted: str | None
    failure: tuple[str, str] | None
    usage: tuple[Line, ...]
    attempts: tuple[Attempt, ...]
    output: str = ""
    details: Mapping[str, Any] | None = None
    time: str = ""


class Recording(NamedTuple):
    """A request and its exchanges: answers in the order that replay tries them, then a failure."""

    key: str
    request: dict[str, Any]
    exchanges: tuple[Exchange, ...]


def now() -> str:
    return time.strftime(TIME, time.gmtime())


def encode(recording: Recording) -> bytes:
    """The bytes to store, with every known credential removed."""
    body = {
        "key": recording.key,
        "exchanges": [_exchange_data(exchange) for exchange in recording.exchanges],
        "request": recording.request,
    }
    data = to_json(body, indent=2)
    if credentials.holds_credential(data):
        data = to_json(credentials.scrub_data(body), indent=2)
    return _sealed(data)


def decode(data: bytes, key: str, where: str) -> Recording:
    """Raises ``CorruptRecord`` naming ``where``, unless the content is as it was written."""
    try:
        document = json.loads(data)
        version, checksum = document.pop("format"), document.pop("checksum", None)
        if isinstance(version, int) and version > FORMAT:
            raise StoreError(
                f"{where} is in format {version}, and this trueup reads up to {FORMAT}. "
                "Upgrade trueup."
            )
        # Git and editors change line ends and indentation, which is no damage.
        if not _is_sealed(data.replace(b"\r\n", b"\n")) and (
            version != FORMAT or _checksum(to_json(document, indent=2)[1:] + b"\n") != checksum
        ):
            raise ValueError("its content does not match its checksum")
        if document["key"] != key:
            raise ValueError(f"it holds the recording of another key, {document['key']}")
        return Recording(key, document["request"], tuple(map(_exchange, document["exchanges"])))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptRecord(
            f"{where} is damaged: {_cause(data, error)}. Restore it from version control, or "
            "remove it with `trueup cache prune --damaged` so that the call is made again.",
            path=where,
        ) from None


def first_answer(data: bytes, key: str) -> Exchange | None:
    """The first exchange without its attempts, if it is an answer and the bytes are as written.

    Nearly every replay needs no more, and the rest of the document is the larger part.
    """
    start = data.find(_ACCEPTED)
    # The answer is one long line, and a search for a single byte crosses it many times quicker.
    end = data.find(_ATTEMPTS, data.find(b"\n", start + 1) - 1)
    if not (0 < start < end and data.startswith(key.encode(), _KEY) and _is_sealed(data)):
        return None
    first = from_json(b"".join((b"{", memoryview(data)[start:end], b"}")))
    usage = tuple([Line(**line) for line in first["usage"]])
    return Exchange(first["accepted"], None, usage, (), "", first.get("details"))


def _sealed(document: bytes) -> bytes:
    body = document[1:] + b"\n"
    return b'%b%b",%b' % (_START, _checksum(body).encode(), body)


def _is_sealed(data: bytes) -> bool:
    return data[:_BODY] == b'%b%08x",' % (_START, crc32(memoryview(data)[_BODY:]))


def _checksum(body: bytes) -> str:
    return f"{crc32(body):08x}"


def _cause(data: bytes, error: Exception) -> str:
    if not data.strip():
        return "it is empty"
    if b"\n=======" in data:
        return "it holds an unresolved merge conflict (keep either side)"
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return f"it is not valid JSON ({error})"
    return str(error) if isinstance(error, ValueError) else "it is not a recording"


def _exchange_data(exchange: Exchange) -> dict[str, Any]:
    data: dict[str, Any] = {"time": exchange.time, "output": exchange.output}
    if exchange.failure is None:
        data["accepted"] = exchange.accepted
    else:
        data["failure"] = {
            "kind": exchange.failure[0],
            "message": scrub_excerpt(exchange.failure[1]),
        }
    data["usage"] = [_sparse(line) for line in exchange.usage]
    if exchange.details:
        data["details"] = exchange.details
    data["attempts"] = [
        {
            **_sparse(attempt),
            "problems": [_sparse(problem) for problem in attempt.problems],
            "usage": [_sparse(line) for line in attempt.usage.lines],
        }
        for attempt in map(_without_fragments, exchange.attempts)
    ]
    return data


def _without_fragments(attempt: Attempt) -> Attempt:
    """Problems quote the start of a value, and the token cap cuts a reply anywhere."""
    if attempt.finish == "length":
        attempt = attempt._replace(text=scrub_excerpt(attempt.text))
    if not attempt.problems:
        return attempt
    problems = (
        p._replace(message=scrub_excerpt(p.message), got=p.got and scrub_excerpt(p.got))
        for p in attempt.problems[:MAX_PROBLEMS]
    )
    return attempt._replace(problems=tuple(problems))


def _exchange(data: dict[str, Any]) -> Exchange:
    failure = data.get("failure")
    return Exchange(
        None if failure else data["accepted"],
        (failure["kind"], failure["message"]) if failure else None,
        tuple(Line(**line) for line in data["usage"]),
        tuple(map(_attempt, data["attempts"])),
        data["output"],
        data.get("details"),
        data["time"],
    )


def _attempt(data: dict[str, Any]) -> Attempt:
    problems = (Problem(**{**p, "path": tuple(p.get("path", ()))}) for p in data["problems"])
    return Attempt(**data)._replace(
        problems=tuple(problems),
        fixes=tuple(data.get("fixes", ())),
        usage=Usage.of(Line(**line) for line in data["usage"]),
    )


def _sparse(record: Line | Attempt | Problem) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = record._field_defaults
    return {
        name: value
        for name, value in zip(record._fields, record, strict=True)
        if name not in defaults or (name != "usage" and value != defaults[name])
    }
