"""What the wire formats share: serialising a body, and judging a response."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from trueup.errors import ConfigError, ProviderError
from trueup.messages import Finish, Native, Reply, Request, Route
from trueup.transports import failures
from trueup.transports.providers import Dialect
from trueup.transports.schemas import Serialised
from trueup.usage import Usage

Json = dict[str, Any]

# What reading JSON of the wrong shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)

# Holds the schema's place in a body. It is random, so that no prompt can hold it.
_SLOT = f"schema-{os.urandom(16).hex()}"
_SLOT_JSON = to_json(_SLOT)


class Decoder(ABC):
    """Gathers a stream's events into the body that a plain request would have got."""

    def __init__(self) -> None:
        self.body: Json = {}
        self.complete = False  # the reply is known to be whole
        self.ended = False  # no more events will come

    @abstractmethod
    def feed(self, events: list[Any]) -> str:
        """Take some events, and return the text that they add to the answer."""

    def whole(self) -> Json:
        return self.body

    def fail(self, error: Any) -> None:
        self.body["error"] = error
        self.complete = self.ended = True


class Wire(ABC):
    """One format, as one model's server speaks it."""

    def __init__(self, route: Route, dialect: Dialect) -> None:
        self.route = route
        self.dialect = dialect

    @abstractmethod
    def path(self, stream: bool) -> str: ...

    @abstractmethod
    def encode(self, request: Request, stream: bool) -> Json: ...

    @abstractmethod
    def decode(self, body: Json, request: Request, usage: Usage | None) -> Reply: ...

    @abstractmethod
    def usage(self, body: Json) -> Usage | None: ...

    @abstractmethod
    def decoder(self) -> Decoder: ...

    def version(self, request: Request) -> str | None:
        """The API version that this request needs, where a header chooses one."""
        return None

    def headers(self, key_header: str, key: str | None, version: str | None) -> dict[str, str]:
        if key is None:
            return {}
        return {key_header: f"Bearer {key}" if key_header == "authorization" else key}

    def error_in(self, body: Json) -> Any:
        """The error inside a 200, if any."""
        return body.get("error")

    def body(self, request: Request, stream: bool) -> bytes:
        body = self.encode(request, stream)
        for extra in self.dialect.extra, request.params.extra_body:
            if extra:
                body = _merged(body, extra)
        try:
            data = to_json(body)
        except ValueError as error:
            raise ConfigError(
                f"The request cannot be written as JSON: {failures.shown(str(error))} "
                "Check the prompt for lone surrogates, and extra_body for other than JSON data."
            ) from None
        if request.native and isinstance(request.native.schema, Serialised):
            return data.replace(_SLOT_JSON, request.native.schema.json, 1)
        return data

    def enforced(self, request: Request) -> Native | None:
        """The schema to send with this request."""
        return None if request.tools and not self.dialect.schema_with_tools else request.native

    def reply(
        self, name: str, status: int, headers: Mapping[str, str], body: Any, request: Request
    ) -> Reply:
        """Judge a response whose body is JSON data or text. Raises ``ProviderError``."""
        usage = self.usage_in(body)
        identifier = failures.request_id(headers)
        try:
            try:
                if status == 200 and not isinstance(body, dict):
                    raise failures.malformed(name, str(body) or "an empty body")
                error = self.error_in(body) if status == 200 else None
                if status == 200 and not error:
                    reply = self.decode(body, request, usage)
                else:
                    reply = _filtered(name, status, headers, {"error": error} if error else body)
            except MALFORMED as error:
                raise failures.malformed(name, f"{error!r} in {to_json(body).decode()}") from None
        except ProviderError as failure:
            failure.status = status
            failure.request_id = identifier
            failure.usage = usage or failure.usage
            raise
        text, finish, _, calls, reasoning, echo, own_id = reply
        if calls and finish == "stop":
            finish = "tool_calls"
        identifier = identifier or (own_id if isinstance(own_id, str) else None)
        return Reply(text, finish, usage, calls, reasoning, echo, identifier)

    def streamed_reply(
        self, name: str, headers: Mapping[str, str], decoder: Decoder, request: Request
    ) -> Reply:
        if not decoder.complete:
            raise ProviderError(
                f"The stream from {name} ended before the reply did.", kind="stream_cut", status=200
            )
        try:
            body = decoder.whole()
        except MALFORMED as error:
            raise failures.malformed(name, repr(error)) from None
        return self.reply(name, 200, headers, body, request)

    def usage_in(self, body: Any) -> Usage | None:
        """Usage that is absent or unreadable is unknown, which does not spoil the reply."""
        try:
            return self.usage(body)
        except MALFORMED:
            return None

    def finish(self, reason: Any, known: Mapping[Any, Finish | None]) -> Finish:
        """``known`` maps the reasons that mean a passing fault to ``None``."""
        if finish := known.get(reason):
            return finish
        raise ProviderError(
            f"{self.route} stopped for the reason {failures.shown(repr(reason))} "
            "Its reply may be incomplete, so it was discarded.",
            kind="bad_response",
            retryable=reason in known,
        )

    def no_choices(self) -> ProviderError:
        return ProviderError(f"{self.route} sent a response with no reply.", kind="empty_choices")


def _filtered(name: str, status: int, headers: Mapping[str, str], body: Any) -> Reply:
    """An error is a reply only if it is the content filter's."""
    if (message := failures.filter_message(body)) is None:
        raise failures.from_response(name, status, headers, body)
    return Reply(message, "content_filter")


def schema_of(native: Native) -> Any:
    """What an encoder puts where the schema goes."""
    return _SLOT if isinstance(native.schema, Serialised) else dict(native.schema)


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def count(data: Json | None, name: str) -> int:
    if not data or not (value := data.get(name)):
        return 0
    if type(value) is not int or value < 0:
        raise ValueError(f"{name} is not a count")
    return value


def string(value: Any) -> str:
    if value is not None and type(value) is not str:
        raise TypeError(f"expected text, got {type(value).__name__}")
    return value or ""


def _merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    """Objects merge, so that one extra generation setting does not drop the others."""
    merged = dict(body)
    for name, value in extra.items():
        if isinstance(value, Mapping):
            ours = body.get(name)
            # An object of another type, such as another response_format, replaces ours.
            alike = isinstance(ours, dict) and value.get("type") in (None, ours.get("type"))
            value = _merged(body[name] if alike else {}, value)
        merged[name] = value
    return merged
