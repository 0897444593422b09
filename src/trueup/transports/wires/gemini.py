"""Google's generateContent API."""

from __future__ import annotations

from itertools import groupby
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from trueup.messages import Attachment, Echo, Finish, Message, Reply, Request, ToolCall
from trueup.transports.wires import content
from trueup.transports.wires.base import Decoder, Json, Wire, count, given, schema_of, string
from trueup.usage import Usage

_FILTERS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION"),
    *("MODEL_ARMOR", "PUP_LIMITED_DISABLED", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT"),
)
_FAULTS = ("OTHER", "MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
_FINISHES: dict[Any, Finish | None] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_FILTERS, "content_filter"),
    **dict.fromkeys(_FAULTS),
}
_OUR_ID = "trueup_"  # marks the ids that we gave to calls that came without one
_UNSIGNED = "skip_thought_signature_validator"  # Google's mark for another model's call


class GeminiWire(Wire):
    def path(self, stream: bool) -> str:
        model = quote(self.route.model.removeprefix("models/"), safe="")
        return f"/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def encode(self, request: Request, stream: bool) -> Json:
        params, native = request.params, self.enforced(request)
        effort = params.reasoning_effort
        config = given(
            temperature=params.temperature,
            topP=params.top_p,
            maxOutputTokens=params.max_tokens,
            stopSequences=params.stop,
            thinkingConfig=effort and {"thinkingLevel": effort.upper()},
            responseMimeType=native and "application/json",
            responseJsonSchema=native and schema_of(native),
        )
        body = given(contents=self._turns(request.messages), generationConfig=config or None)
        if system := content.system_text(request.messages, self):
            body["systemInstruction"] = {"parts": [{"text": system}]}
        if request.tools:
            functions = [
                {"name": name, "description": description, "parametersJsonSchema": dict(schema)}
                for name, description, schema in request.tools
            ]
            body["tools"] = [{"functionDeclarations": functions}]
            if request.tools_off:
                body["toolConfig"] = {"functionCallingConfig": {"mode": "NONE"}}
        return body

    def _turns(self, messages: tuple[Message, ...]) -> list[Json]:
        """The results of one turn's function calls must all be in the next turn."""
        turns: list[Json] = []
        previous = None
        for message in messages:
            if message.role != "system":
                if message.role != previous:
                    role = "model" if message.role == "assistant" else "user"
                    turns.append({"role": role, "parts": []})
                turns[-1]["parts"] += self._parts(message)
                previous = message.role
        return turns

    def _parts(self, message: Message) -> list[Json]:
        if message.role == "user":
            return [_part(part or content.EMPTY) for part in content.parts(message, self)]
        text = content.text(message, self)
        if message.role == "tool":
            named = _named(content.answered_call(message))
            return [{"functionResponse": {**named, "response": {"output": text}}}]
        if echo := content.echoed(message, self):
            return list(echo)
        calls = [
            {"functionCall": {**_named(c), "args": content.arguments(c)}}
            | {"thoughtSignature": _UNSIGNED}
            for c in message.tool_calls
        ]
        return [_part(text), *calls] if text else calls or [_part(content.EMPTY)]

    def decode(self, body: Json, request: Request, usage: Usage | None) -> Reply:
        if blocked := (body.get("promptFeedback") or {}).get("blockReason"):
            return Reply(f"The prompt was blocked: {blocked}", "content_filter")
        if not body.get("candidates"):
            if not body.keys() & {"candidates", "usageMetadata", "promptFeedback"}:
                raise KeyError("candidates")
            raise self.no_choices()
        candidate = body["candidates"][0]
        finish = self.finish(candidate.get("finishReason"), _FINISHES)
        parts = (candidate.get("content") or {}).get("parts") or []
        text = _answer(parts)
        calls = tuple(
            ToolCall(
                string(call.get("id")) or f"{_OUR_ID}{len(request.messages)}_{index}",
                string(call["name"]),
                to_json(call.get("args") or {}).decode(),
            )
            for index, call in enumerate(p["functionCall"] for p in parts if "functionCall" in p)
        )
        reasoning = "".join(part.get("text", "") for part in parts if part.get("thought"))
        signed = calls or (text and any("thoughtSignature" in part for part in parts))
        echo = Echo(self.route.provider, parts) if signed else None
        return Reply(text, finish, usage, calls, reasoning, echo, body.get("responseId"))

    def usage(self, body: Json) -> Usage | None:
        usage = body.get("usageMetadata")
        if not usage or usage["promptTokenCount"] is None:
            return None
        thoughts = count(usage, "thoughtsTokenCount")
        return Usage(
            count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            count(usage, "candidatesTokenCount") + thoughts,
            cached_tokens=count(usage, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
        )

    def decoder(self) -> Decoder:
        return GeminiDecoder()


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"text": part}
    return {"inlineData": {"mimeType": part.media_type, "data": content.base64(part)}}


def _named(call: ToolCall) -> Json:
    return given(name=call.name, id=None if call.id.startswith(_OUR_ID) else call.id)


def _answer(parts: list[Json]) -> str:
    return "".join(part.get("text", "") for part in parts if not part.get("thought"))


class GeminiDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Json] = []
        self._reason: str | None = None

    def feed(self, events: list[Any]) -> str:
        start = len(self._parts)
        for event in events:
            if event.get("error"):
                self.fail(event["error"])
                break
            self.body |= event
            if (event.get("promptFeedback") or {}).get("blockReason"):
                self.complete = True
            for candidate in event.get("candidates") or ():
                if not candidate.get("index"):
                    self._parts += (candidate.get("content") or {}).get("parts") or ()
                    if candidate.get("finishReason"):
                        self._reason, self.complete = candidate["finishReason"], True
        return _answer(self._parts[start:])

    def whole(self) -> Json:
        parts: list[Json] = []
        for shape, run in groupby(self._parts, lambda part: {**part, "text": ""}):
            if not shape.keys() <= {"text", "thought"}:
                parts += run  # a signed part must stay as it came
            elif text := "".join(part.get("text", "") for part in run):
                parts.append({**shape, "text": text})
        candidate = {"content": {"parts": parts}, "finishReason": self._reason}
        return {**self.body, "candidates": [candidate]}
