"""OpenAI Chat Completions, which most other servers speak too."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import to_json

from trueup.errors import ProviderError
from trueup.messages import Attachment, Echo, Finish, Message, Reply, Request, ToolCall
from trueup.transports.providers import PDF
from trueup.transports.wires import content
from trueup.transports.wires.base import Decoder, Json, Wire, count, given, schema_of, string
from trueup.usage import Usage

FINISHES: dict[Any, Finish | None] = {
    None: "stop",  # a whole body from a server that gives no reason
    "": "stop",
    "stop": "stop",
    "eos": "stop",
    "eos_token": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "refusal": "refusal",
    "abort": None,
    "insufficient_system_resource": None,
}
_REJECTS_MAX_TOKENS = re.compile(r"o\d|gpt-(?:[5-9]|[12]\d)")  # also behind a gateway
_SIGNED = ("reasoning_details", "thinking_blocks")
_SMALLEST_CUT = 1000  # Ollama keeps at least about this many tokens of a prompt that it cuts


class ChatWire(Wire):
    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def encode(self, request: Request, stream: bool) -> Json:
        model, params = self.route.model, request.params
        body: Json = {"model": model, "messages": [self._turn(m) for m in request.messages]}
        if params.max_tokens is not None:
            newer = self.dialect.official or _REJECTS_MAX_TOKENS.match(model)
            body["max_completion_tokens" if newer else "max_tokens"] = params.max_tokens
        for name in "temperature", "top_p", "stop", "reasoning_effort":
            if (value := getattr(params, name)) is not None:
                body[name] = value
        if native := self.enforced(request):
            schema = {"name": native.name, "strict": True, "schema": schema_of(native)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": {**t._asdict(), "parameters": dict(t.parameters)}}
                for t in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = "none"
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def _turn(self, message: Message) -> Json:
        if message.role == "user":
            parts = content.parts(message, self)
            text = content.only_text(parts)
            return {"role": "user", "content": list(map(_part, parts)) if text is None else text}
        turn: Json = {"role": message.role, "content": content.text(message, self)}
        if message.role == "tool":
            turn["tool_call_id"] = content.answered_call(message).id
        elif message.tool_calls:
            turn["content"] = turn["content"] or None
            turn["tool_calls"] = list(map(_call, message.tool_calls))
        return turn | (content.echoed(message, self) or {})

    def error_in(self, body: Json) -> Any:
        choice = (body.get("choices") or [{}])[0]
        failed = choice.get("finish_reason") == "error" and "the generation failed"
        return body.get("error") or choice.get("error") or failed

    def decode(self, body: Json, request: Request, usage: Usage | None) -> Reply:
        if not body["choices"]:
            raise self.no_choices()
        if self.dialect.cuts_prompts and usage:
            self._check_uncut(request, usage.input_tokens)
        choice = body["choices"][0]
        reason = choice.get("finish_reason")
        finish = self.finish(reason, FINISHES)
        if not reason and usage and 0 < (request.params.max_tokens or 0) <= usage.output_tokens:
            finish = "length"
        message = choice.get("message") or {} if finish == "content_filter" else choice["message"]
        text = _text(message.get("content"))
        if refusal := string(message.get("refusal")):
            text, finish = refusal, "refusal"
        calls: tuple[ToolCall, ...] = ()
        for index, call in enumerate(message.get("tool_calls") or ()):
            calls += (_read_call(call, f"call_{len(request.messages)}_{index}"),)
        reasoning = string(message.get("reasoning_content") or message.get("reasoning"))
        echo = self._echo(message, calls)
        return Reply(text, finish, usage, calls, reasoning, echo, body.get("id"))

    def _echo(self, message: Json, calls: tuple[ToolCall, ...]) -> Echo | None:
        kept = {name: message[name] for name in _SIGNED if message.get(name)}
        if calls and message.get("reasoning_content"):
            kept["reasoning_content"] = message["reasoning_content"]
        if calls and any(raw.get("extra_content") for raw in message["tool_calls"]):
            kept["tool_calls"] = [  # Gemini's signatures
                _call(call) | given(extra_content=raw.get("extra_content"))
                for call, raw in zip(calls, message["tool_calls"], strict=True)
            ]
        return Echo(self.route.provider, kept) if kept else None

    def _check_uncut(self, request: Request, tokens: int) -> None:
        """A word is at least one token, so more words than tokens means that some were dropped."""
        if tokens < _SMALLEST_CUT:
            return
        parts = (part for message in request.messages for part in content.parts(message, self))
        words = sum(len(part.split()) for part in parts if isinstance(part, str))
        if words > tokens:
            raise ProviderError(
                f"{self.route} read only {tokens} tokens of a prompt of {words} words. "
                "Shorten the prompt, or raise OLLAMA_CONTEXT_LENGTH on the server.",
                kind="context_length",
            )

    def usage(self, body: Json) -> Usage | None:
        usage = body.get("usage")
        if not usage or usage["prompt_tokens"] is None:
            return None
        prompt, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        cost = usage.get("cost") if self.dialect.reports_cost else None
        return Usage(
            prompt,
            # Some compatible servers count reasoning in the total only.
            max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
            cached_tokens=count(details, "cached_tokens"),
            cache_write_tokens=count(details, "cache_write_tokens"),
            reasoning_tokens=count(usage.get("completion_tokens_details"), "reasoning_tokens"),
            cost_usd=None if cost is None else float(cost),
        )

    def decoder(self) -> Decoder:
        return ChatDecoder()


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = content.data_url(part)
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": content.FILE_NAME, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _read_call(call: Json, spare_id: str) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
    return ToolCall(string(call.get("id")) or spare_id, string(function["name"]), text)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(part["text"] for part in value if part["type"] == "text")
    return string(value)


class ChatDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._texts: dict[str, list[str]] = {"content": []}
        self._calls: dict[Any, Json] = {}
        self._signed: dict[str, list[Json]] = {}
        self._reason: str | None = None

    def feed(self, events: list[Any]) -> str:
        pieces = []
        for event in events:
            if event.get("usage"):
                self.body["usage"] = event["usage"]
            if event.get("error"):
                self.fail(event["error"])
                break
            for choice in event.get("choices") or ():
                if choice.get("index"):  # extra_body asked for several answers
                    continue
                if delta := choice.get("delta"):
                    if piece := delta.get("content"):
                        pieces.append(piece if type(piece) is str else _text(piece))
                    if not piece or len(delta) > 1:
                        self._gather(delta)
                if choice.get("finish_reason"):
                    self._reason, self.complete = choice["finish_reason"], True
                    self.body["id"] = event.get("id")
                    if choice.get("error"):
                        self.fail(choice["error"])
        text = "".join(pieces)
        self._texts["content"].append(text)
        return text

    def _gather(self, delta: Json) -> None:
        for name in "refusal", "reasoning", "reasoning_content":
            if delta.get(name):
                self._texts.setdefault(name, []).append(delta[name])
        for name in _SIGNED:
            for piece in delta.get(name) or ():
                _extend(self._signed.setdefault(name, []), piece)
        for piece in delta.get("tool_calls") or ():
            self._gather_call(piece)

    def _gather_call(self, piece: Json) -> None:
        index, identifier = piece.get("index"), piece.get("id")
        call = self._calls.get(index)
        if call and identifier and call.get("id", identifier) != identifier:
            # Some servers give every call the same index, or none.
            self._calls = {
                (key, len(self._calls)) if key == index else key: value
                for key, value in self._calls.items()
            }
        call = self._calls.setdefault(index, {"name": "", "arguments": []})
        function = piece.get("function") or {}
        call |= given(id=identifier or None, extra_content=piece.get("extra_content"))
        call["name"] = function.get("name") or call["name"]
        call["arguments"].append(function.get("arguments") or "")

    def whole(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = [
            {**call, "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls.values()
        ]
        choice = {"message": message | self._signed, "finish_reason": self._reason}
        return {**self.body, "choices": [choice]}


def _extend(blocks: list[Json], piece: Json) -> None:
    """Reasoning comes in pieces, but its signature holds only for the whole block."""
    last = blocks[-1] if blocks else {}
    same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not last or not same or last.get("signature") or "data" in piece:
        blocks.append(dict(piece))
        return
    if piece.get("signature") and "thinking" in last and piece.get("thinking") == last["thinking"]:
        last["thinking"] = ""  # some versions of LiteLLM repeat all of it beside the signature
    for name, value in piece.items():
        if value and name in ("text", "summary", "thinking"):
            last[name] = (last.get(name) or "") + value
        elif value:
            last[name] = value
