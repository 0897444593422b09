"""The Anthropic Messages API."""

from __future__ import annotations

from typing import Any

from pydantic_core import from_json, to_json

from trueup.messages import Attachment, Echo, Finish, Message, Reply, Request, ToolCall
from trueup.transports.providers import PDF
from trueup.transports.wires import content
from trueup.transports.wires.base import Decoder, Json, Wire, count, given, schema_of, string
from trueup.usage import Usage

VERSION = "2026-10-21"
OLD_VERSION = "2023-06-01"  # the one that takes sampling parameters, and that gateways know
DEFAULT_MAX_TOKENS = 16_384  # the API needs a cap, and thinking counts against it

_FINISHES: dict[Any, Finish | None] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": None,
}
_SAMPLING = {"temperature", "top_p", "top_k"}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicWire(Wire):
    def path(self, stream: bool) -> str:
        return "/messages"

    def version(self, request: Request) -> str:
        params = request.params
        sampled = params.temperature is not None or params.top_p is not None
        if sampled or not self.dialect.official or _SAMPLING.intersection(params.extra_body or ()):
            return OLD_VERSION
        return VERSION

    def headers(self, key_header: str, key: str | None, version: str | None) -> dict[str, str]:
        # Each version gets the key in the header that the SDKs of its time used.
        headers = super().headers(key_header if version == VERSION else "x-api-key", key, version)
        return {**headers, "anthropic-version": version or OLD_VERSION}

    def encode(self, request: Request, stream: bool) -> Json:
        params, native = request.params, self.enforced(request)
        output = given(
            format=native and {"type": "json_schema", "schema": schema_of(native)},
            effort=params.reasoning_effort,
        )
        body = given(
            model=self.route.model,
            max_tokens=DEFAULT_MAX_TOKENS if params.max_tokens is None else params.max_tokens,
            system=content.system_text(request.messages, self) or None,
            messages=self._turns(request.messages),
            temperature=params.temperature,
            top_p=params.top_p,
            stop_sequences=params.stop,
            output_config=output or None,
            stream=stream or None,
        )
        if request.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": dict(t.parameters)}
                for t in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = {"type": "none"}
        return body

    def _turns(self, messages: tuple[Message, ...]) -> list[Json]:
        """The results of one turn's tool calls must all be in the next turn."""
        turns: list[Json] = []
        for message in messages:
            if message.role != "system":
                role = "assistant" if message.role == "assistant" else "user"
                if not turns or turns[-1]["role"] != role:
                    turns.append({"role": role, "content": []})
                turns[-1]["content"] += self._blocks(message)
        return turns

    def _blocks(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return content.echoed(message, self) or self._said(message)
        parts = content.parts(message, self)
        blocks = [_block(part) for part in parts if not isinstance(part, str) or part.strip()]
        blocks = blocks or [_block(content.EMPTY)]
        if message.role == "tool":
            call = content.answered_call(message)
            return [{"type": "tool_result", "tool_use_id": call.id, "content": blocks}]
        return blocks

    def _said(self, message: Message) -> list[Json]:
        text = content.text(message, self)
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": content.arguments(call)}
            for call in message.tool_calls
        ]
        return [_block(text), *calls] if text.strip() else calls or [_block(content.EMPTY)]

    def decode(self, body: Json, request: Request, usage: Usage | None) -> Reply:
        blocks = body["content"]
        finish = self.finish(body["stop_reason"], _FINISHES)
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        if finish == "refusal":
            text = string((body.get("stop_details") or {}).get("explanation")) or text
        calls = tuple(
            ToolCall(string(block["id"]), string(block["name"]), to_json(block["input"]).decode())
            for block in blocks
            if block["type"] == "tool_use"
        )
        reasoning = "\n\n".join(b["thinking"] for b in blocks if b["type"] == "thinking")
        echo = None
        if (text.strip() or calls) and any(b["type"] not in ("text", "tool_use") for b in blocks):
            kept = [block for block in blocks if block["type"] != "text" or block["text"]]
            echo = Echo(self.route.provider, kept)
        return Reply(text, finish, usage, calls, reasoning, echo, body.get("id"))

    def usage(self, body: Json) -> Usage | None:
        usage = body.get("usage")
        if not usage or usage["input_tokens"] is None:
            return None
        read = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        return Usage(
            count(usage, "input_tokens") + read + written,
            count(usage, "output_tokens"),
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens"),
        )

    def decoder(self) -> Decoder:
        return AnthropicDecoder()


def _block(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": content.base64(part)}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


class AnthropicDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def feed(self, events: list[Any]) -> str:
        text = []
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                    piece = event["delta"][field]
                    self._pieces.setdefault((event["index"], field), []).append(piece)
                    if field == "text":
                        text.append(piece)
            elif kind == "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                text.append(event["content_block"].get("text", ""))
            elif kind == "message_start":
                self.body = {**event["message"]}
            elif kind == "message_delta":
                totals = given(**event.get("usage") or {})  # cumulative, and null where unchanged
                self.body |= {**event["delta"], "usage": (self.body.get("usage") or {}) | totals}
            elif kind == "message_stop":
                self.complete = self.ended = True
                break
            elif event.get("error"):
                self.fail(event["error"])
                break
        return "".join(text)

    def whole(self) -> Json:
        if "error" in self.body:
            return self.body
        for (index, field), pieces in self._pieces.items():
            block, joined = self._blocks[index], "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + joined
            elif joined and _FINISHES.get(self.body.get("stop_reason")) in ("stop", "tool_calls"):
                block["input"] = from_json(joined)  # after any other ending it may be cut short
        return {**self.body, "content": list(self._blocks.values())}
