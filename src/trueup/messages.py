"""What goes to a transport and what comes back, in no provider's wire format."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from trueup.errors import ConfigError
from trueup.usage import Usage

if TYPE_CHECKING:
    from trueup.schema import Target

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
Finish: TypeAlias = Literal["stop", "length", "refusal", "content_filter", "tool_calls"]

TEXT = "text/plain"
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


class Attachment:
    """A file's content: an image, a PDF or UTF-8 text. Only the content identifies it.

    Without ``media_type`` the bytes decide. Text loses its byte-order mark and gets ``\\n``
    line ends, so that a checkout on Windows makes the same call.
    """

    __slots__ = ("data", "digest", "media_type")

    def __init__(self, data: bytes, media_type: str | None = None) -> None:
        if not isinstance(data, bytes):
            raise ConfigError("An Attachment takes bytes. For a file, put its Path in the prompt.")
        self.media_type = media_type or _media_type(data)
        self.data = _clean_text(data) if self.is_text else data
        self.digest = hashlib.sha256(self.data).hexdigest()

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type == "application/json"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Attachment):
            return NotImplemented
        return (self.digest, self.media_type) == (other.digest, other.media_type)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Attachment({self.media_type}, {len(self.data)} bytes, {self.digest[:12]})"


def _media_type(data: bytes) -> str:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), TEXT)


def _clean_text(data: bytes) -> bytes:
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig").replace("\r\n", "\n").encode()
    except UnicodeDecodeError:
        pass
    raise ConfigError(
        "it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image. "
        "Save it as one of those, or pass Attachment(data, media_type=...)."
    )


class ToolCall(NamedTuple):
    """The model asks for a tool to be run. ``arguments`` is JSON text, as the model wrote it."""

    id: str
    name: str
    arguments: str


class Tool(NamedTuple):
    """A function that the model may call. ``parameters`` is the JSON Schema of an object."""

    name: str
    description: str
    parameters: Mapping[str, Any]


class Echo(NamedTuple):
    """An assistant turn as one wire format sent it, to send back unchanged.

    Providers sign reasoning blocks and reject a history that lacks or alters them. ``data`` is
    JSON data, which another wire format ignores.
    """

    wire: str
    data: Any


class Message(NamedTuple):
    """One turn. A ``tool`` turn gives the result of the call named by ``tool_call``."""

    role: Role
    content: str | tuple[str | Attachment, ...]
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call: ToolCall | None = None
    echo: Echo | None = None

    @property
    def parts(self) -> tuple[str | Attachment, ...]:
        return (self.content,) if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        """The text parts, without the attachments."""
        return "\n\n".join(part for part in self.parts if isinstance(part, str))


class Route(NamedTuple):
    """Who answers a call. All of it enters the key, so it holds no credential.

    ``endpoint`` is the explicit ``base_url``, or the name that stands for it.
    """

    provider: str
    model: str
    endpoint: str | None = None

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"


class Params(NamedTuple):
    """Sampling settings. ``None`` leaves the provider's default.

    ``extra_body`` is merged into the request body as it is.
    """

    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    stop: tuple[str, ...] | None = None
    reasoning_effort: str | None = None
    extra_body: Mapping[str, Any] | None = None


class Native(NamedTuple):
    """How a transport has the provider enforce an output type.

    ``schema`` is the type's schema as the provider accepts it. If ``shown``, the model sees it,
    so the prompt needs no format section. If ``wrapped``, the reply is ``{"value": ...}``.
    """

    schema: Mapping[str, Any]
    name: str
    shown: bool = False
    wrapped: bool = False


class Request(NamedTuple):
    """One request. ``messages`` already holds the format section if the model needs it.

    ``output`` is the type asked for, and ``native`` what the transport's own ``native`` method
    made of it. ``timeout`` is in seconds. With ``tools_off``, the tools stay declared, as the
    history needs, but the model may not call them.
    """

    route: Route
    messages: tuple[Message, ...]
    params: Params = Params()
    output: Target[Any] | None = None
    native: Native | None = None
    tools: tuple[Tool, ...] = ()
    tools_off: bool = False
    timeout: float = 600.0


class Reply(NamedTuple):
    """One answer. ``text`` leaves out reasoning that the provider sent apart.

    ``usage`` is ``None`` if the provider reported none.
    """

    text: str
    finish: Finish = "stop"
    usage: Usage | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    echo: Echo | None = None
    request_id: str | None = None
