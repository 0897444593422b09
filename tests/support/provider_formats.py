"""How each provider writes an answer, a stream and an error. Shares no code with trueup."""

import json
from dataclasses import dataclass

SIGNATURE = "c2lnbmF0dXJl"
PIECE = 4


@dataclass(frozen=True)
class Answer:
    """A model's reply. A ``finish`` that is not one of trueup's goes on the wire as it is.

    ``calls`` holds ``(name, arguments)`` pairs. The token counts include their details.
    """

    text: str = ""
    finish: str = "stop"
    calls: tuple = ()
    reasoning: str = ""
    input_tokens: int = 20
    output_tokens: int = 10
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    usage: bool = True
    delay: float = 0  # before the response
    pace: float = 0  # between the events of a stream

    def reason(self, **names):
        finish = "tool_calls" if self.calls and self.finish == "stop" else self.finish
        return names.get(finish, finish)


def pieces(text):
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


class Chat:
    @staticmethod
    def body(answer):
        refused = answer.finish == "refusal"
        message = {"role": "assistant", "content": None if refused else answer.text or None}
        message["refusal"] = answer.text if refused else None
        if answer.reasoning:
            message["reasoning"] = answer.reasoning
            detail = {"type": "reasoning.text", "text": answer.reasoning, "signature": SIGNATURE}
            message["reasoning_details"] = [{**detail, "index": 0}]
        for index, (name, arguments) in enumerate(answer.calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{index}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        choice = {"index": 0, "message": message, "finish_reason": answer.reason(refusal="stop")}
        body = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
        usage = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        }
        return {**body, "choices": [choice], **({"usage": usage} if answer.usage else {})}

    @classmethod
    def events(cls, answer):
        body = cls.body(answer)
        choice, usage = body.pop("choices")[0], body.pop("usage", None)
        body["object"], message = "chat.completion.chunk", choice["message"]
        deltas = [{"role": "assistant", "content": ""}]
        for piece in pieces(answer.reasoning):
            detail = {"type": "reasoning.text", "index": 0, "text": piece}
            deltas.append({"reasoning": piece, "reasoning_details": [detail]})
        if answer.reasoning:
            detail = {"type": "reasoning.text", "index": 0, "signature": SIGNATURE}
            deltas.append({"reasoning_details": [detail]})
        for field in "content", "refusal":
            deltas += [{field: piece} for piece in pieces(message[field] or "")]
        for index, call in enumerate(message.get("tool_calls", ())):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            rest = pieces(call["function"]["arguments"])
            deltas.append({"tool_calls": [opening]})
            deltas += [
                {"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in rest
            ]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        events = [{**body, "choices": [choice]} for choice in choices]
        return [*events, *([{**body, "choices": [], "usage": usage}] if usage else []), "[DONE]"]

    @staticmethod
    def error(status, code, message):
        return {"error": {"message": message, "type": code, "param": None, "code": code}}

    error_event = error


class Responses:
    @staticmethod
    def body(answer):
        output = []
        if answer.reasoning:
            summary = [{"type": "summary_text", "text": answer.reasoning}]
            item = {"type": "reasoning", "id": "rs_1", "summary": summary}
            output.append({**item, "encrypted_content": SIGNATURE})
        if answer.text or not (answer.calls or answer.reasoning):
            part = {"type": "output_text", "text": answer.text, "annotations": []}
            if answer.finish == "refusal":
                part = {"type": "refusal", "refusal": answer.text}
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            output.append({**item, "content": [part]})
        for index, (name, arguments) in enumerate(answer.calls):
            item = {"type": "function_call", "id": f"fc_{index}", "call_id": f"call_{index}"}
            output.append({**item, "name": name, "arguments": json.dumps(arguments)})
        reason = answer.reason(stop=None, tool_calls=None, refusal=None, length="max_output_tokens")
        usage = {
            "input_tokens": answer.input_tokens,
            "output_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "input_tokens_details": {
                "cached_tokens": answer.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        }
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": output,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "usage": usage if answer.usage else None,
        }

    @classmethod
    def events(cls, answer):
        body = cls.body(answer)
        begun = {**body, "status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(body["output"]):
            place = {"output_index": index}
            events.append({"type": "response.output_item.added", **place, "item": item})
            if item["type"] == "message":
                kind = f"response.{item['content'][0]['type']}.delta"
                delta = {"type": kind, **place, "item_id": item["id"], "content_index": 0}
                events += [{**delta, "delta": p, "logprobs": []} for p in pieces(answer.text)]
            events.append({"type": "response.output_item.done", **place, "item": item})
        events.append({"type": f"response.{body['status']}", "response": body})
        return [{**event, "sequence_number": number} for number, event in enumerate(events)]

    error = Chat.error

    @staticmethod
    def error_event(status, code, message):
        return {"type": "error", "code": code, "message": message, "sequence_number": 99}


class Anthropic:
    @staticmethod
    def body(answer):
        blocks = []
        if answer.reasoning:
            blocks.append(
                {"type": "thinking", "thinking": answer.reasoning, "signature": SIGNATURE}
            )
        if answer.text:
            blocks.append({"type": "text", "text": answer.text})
        for index, (name, arguments) in enumerate(answer.calls):
            blocks.append({"type": "tool_use", "id": f"call_{index}", "name": name})
            blocks[-1]["input"] = arguments
        reason = answer.reason(
            stop="end_turn", length="max_tokens", tool_calls="tool_use", content_filter="refusal"
        )
        usage = {
            "input_tokens": answer.input_tokens - answer.cached_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"thinking_tokens": answer.reasoning_tokens},
        }
        body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        body |= {"content": blocks, "stop_reason": reason, "stop_sequence": None}
        return {**body, "usage": usage} if answer.usage else body

    @classmethod
    def events(cls, answer):
        body = cls.body(answer)
        begun = {**body, "content": [], "stop_reason": None}
        last = {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}}
        if answer.usage:
            begun["usage"] = {**body["usage"], "output_tokens": 1, "output_tokens_details": None}
            last["usage"] = body["usage"]
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(body["content"]):
            start, deltas = dict(block), []
            for field in "text", "thinking", "signature":
                if field in block:
                    start[field] = ""
                    parts = [block[field]] if field == "signature" else pieces(block[field])
                    deltas += [{"type": f"{field}_delta", field: part} for part in parts]
            if "input" in block:
                start["input"], parts = {}, pieces(json.dumps(block["input"]))
                deltas += [{"type": "input_json_delta", "partial_json": part} for part in parts]
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        return [*events, last, {"type": "message_stop"}]

    @staticmethod
    def error(status, code, message):
        return {"type": "error", "error": {"type": code or "api_error", "message": message}}

    error_event = error


class Gemini:
    @staticmethod
    def body(answer):
        parts = [{"text": answer.reasoning, "thought": True}] if answer.reasoning else []
        parts += [{"text": answer.text}] if answer.text else []
        parts += [{"functionCall": {"name": name, "args": args}} for name, args in answer.calls]
        if answer.reasoning and len(parts) > 1:
            parts[1]["thoughtSignature"] = SIGNATURE
        reason = answer.reason(
            stop="STOP",
            tool_calls="STOP",
            length="MAX_TOKENS",
            refusal="SAFETY",
            content_filter="SAFETY",
        )
        usage = {
            "promptTokenCount": answer.input_tokens,
            "cachedContentTokenCount": answer.cached_tokens,
            "candidatesTokenCount": answer.output_tokens - answer.reasoning_tokens,
            "thoughtsTokenCount": answer.reasoning_tokens,
            "totalTokenCount": answer.input_tokens + answer.output_tokens,
        }
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        body = {"candidates": [candidate], "responseId": "gen-1"}
        return {**body, "usageMetadata": usage} if answer.usage else body

    @classmethod
    def events(cls, answer):
        body, parts = cls.body(answer), []
        for part in body["candidates"][0]["content"].pop("parts"):
            whole = "text" not in part or "thoughtSignature" in part
            parts += [part] if whole else [{**part, "text": p} for p in pieces(part["text"])]
        return [
            *({"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts),
            body,
        ]

    @staticmethod
    def error(status, code, message):
        return {"error": {"code": status, "message": message, "status": code or "UNKNOWN"}}

    error_event = error


FORMATS = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}


def frame(event):
    """One server-sent event."""
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
