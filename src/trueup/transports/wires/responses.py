"""The OpenAI Responses API."""

from __future__ import annotations

from typing import Any

from trueup.errors import ConfigError
from trueup.messages import Attachment, Echo, Finish, Message, Reply, Request, ToolCall
from trueup.transports.providers import PDF
from trueup.transports.wires import content
from trueup.transports.wires.base import Decoder, Json, Wire, count, given, schema_of, string
from trueup.usage import Usage

_FINISHES: dict[Any, Finish | None] = {
    "completed": "stop",
    "max_output_tokens": "length",
    "content_filter": "content_filter",
    "reasoning_deadline_exceeded": None,
    "cancelled": None,
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesWire(Wire):
    def path(self, stream: bool) -> str:
        return "/responses"

    def encode(self, request: Request, stream: bool) -> Json:
        params = request.params
        if params.stop:
            raise ConfigError(
                f"The Responses API has no stop sequences. Use openai/{self.route.model} for them."
            )
        body = given(
            model=self.route.model,
            input=[item for message in request.messages for item in self._items(message)],
            temperature=params.temperature,
            top_p=params.top_p,
            max_output_tokens=params.max_tokens,
            reasoning=given(effort=params.reasoning_effort) or None,
            stream=stream or None,
        )
        if native := self.enforced(request):
            schema = {"name": native.name, "strict": True, "schema": schema_of(native)}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        if request.tools:
            # Strict is the default here, and would make every optional argument required.
            fixed = {"type": "function", "strict": False}
            body["tools"] = [
                {**fixed, **tool._asdict(), "parameters": dict(tool.parameters)}
                for tool in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = "none"
        return body

    def _items(self, message: Message) -> list[Json]:
        if message.role == "user":
            return [{"role": "user", "content": self._content(message)}]
        if message.role == "tool":
            output = {
                "call_id": content.answered_call(message).id,
                "output": self._content(message),
            }
            return [{"type": "function_call_output", **output}]
        if echo := content.echoed(message, self):
            return list(echo)
        text = content.text(message, self)
        turn = {"type": "message", "role": message.role, "content": text}
        calls = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in message.tool_calls
        ]
        return [turn, *calls] if text or not calls else calls

    def _content(self, message: Message) -> str | list[Json]:
        parts = content.parts(message, self)
        text = content.only_text(parts)
        return list(map(_part, parts)) if text is None else text

    def error_in(self, body: Json) -> Any:
        return body.get("error") or (body.get("status") == "failed" and "the response failed")

    def decode(self, body: Json, request: Request, usage: Usage | None) -> Reply:
        items = body["output"]
        reason = (body.get("incomplete_details") or {}).get("reason") or body["status"]
        finish = self.finish(reason, _FINISHES)
        cap = request.params.max_tokens
        spent = cap and usage and usage.output_tokens >= cap
        if finish == "stop" and spent and not self.dialect.official:
            finish = "length"  # llama.cpp calls a cut reply completed
        if finish == "stop" and not items:
            raise self.no_choices()
        answer = [
            part
            for item in items
            if item["type"] == "message" and item.get("phase") != "commentary"
            for part in item["content"]
        ]
        text = "".join(part["text"] for part in answer if part["type"] == "output_text")
        if refusals := [part["refusal"] for part in answer if part["type"] == "refusal"]:
            text, finish = "".join(refusals), "refusal"
        calls = tuple(
            ToolCall(string(item["call_id"]), string(item["name"]), string(item["arguments"]))
            for item in items
            if item["type"] == "function_call"
        )
        thoughts = [item for item in items if item["type"] == "reasoning"]
        reasoning = "\n\n".join(
            part["text"]
            for item in thoughts
            for part in item.get("content") or item.get("summary") or ()
        )
        echo = self._echo(items) if text or calls else None
        return Reply(text, finish, usage, calls, reasoning, echo, body.get("id"))

    def _echo(self, items: list[Json]) -> Echo | None:
        if not any(item.get("encrypted_content") or item.get("phase") for item in items):
            return None
        # Nothing is stored, so reasoning without its encrypted content cannot be sent back.
        kept = [i for i in items if i["type"] != "reasoning" or i.get("encrypted_content")]
        return Echo(self.route.provider, kept)

    def usage(self, body: Json) -> Usage | None:
        usage = body.get("usage")
        if not usage or usage["input_tokens"] is None:
            return None
        details = usage.get("input_tokens_details")
        return Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            cached_tokens=count(details, "cached_tokens"),
            cache_write_tokens=count(details, "cache_write_tokens"),
            reasoning_tokens=count(usage.get("output_tokens_details"), "reasoning_tokens"),
        )

    def decoder(self) -> Decoder:
        return ResponsesDecoder()


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = content.data_url(part)
    if part.media_type == PDF:
        return {"type": "input_file", "filename": content.FILE_NAME, "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._commentary: set[str] = set()

    def feed(self, events: list[Any]) -> str:
        pieces = []
        for event in events:
            kind = event.get("type")
            if kind == "response.output_text.delta":
                if event.get("item_id") not in self._commentary:
                    pieces.append(event["delta"])
            elif kind == "response.output_item.added":
                if event["item"].get("phase") == "commentary":
                    self._commentary.add(event["item"]["id"])
            elif kind == "response.output_item.done":
                self._items.append(event["item"])
            elif kind in _LAST_EVENTS:
                self.body = {**event["response"]}
                # The finished items hold the encrypted reasoning; the summary of them may not.
                if len(self._items) >= len(self.body.get("output") or ()):
                    self.body["output"] = self._items
                self.complete = self.ended = True
                break
            elif kind == "error" or event.get("error"):
                self.fail(event.get("error") or event)
                break
        return "".join(pieces)
