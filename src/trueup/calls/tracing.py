"""OpenTelemetry spans, after the GenAI conventions: one for a call, and one for each request."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

from trueup import credentials
from trueup.calls.events import CallEvent, Hook
from trueup.extras import require
from trueup.messages import Message, Reply, Request
from trueup.usage import Usage

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDER_NAMES = {"gemini": "gcp.gemini", "azure": "azure.ai.openai", "openai-responses": "openai"}


def spans_for_call(output: str) -> tuple[Hook, ...]:
    """A hook that traces one call, if the program has set a tracer provider."""
    trace = require("otel")
    if isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    ):
        return ()
    return (_Spans(trace, output),)


class _Spans:
    """No span is made current, as a stream's consumer runs in between."""

    def __init__(self, trace: Any, output: str) -> None:
        self.trace = trace
        self.tracer = trace.get_tracer("trueup")
        self.call = self.tracer.start_span(f"trueup {output}")
        self.request: Any = None
        capture = os.environ.get(CAPTURE_VARIABLE, "").lower()
        self.with_content = capture in ("true", "span_only", "span_and_event")

    def __call__(self, event: CallEvent) -> None:
        if event.kind == "request" and event.request is not None:
            self.request = self.tracer.start_span(
                f"chat {event.request.route.model}",
                context=self.trace.set_span_in_context(self.call),
                kind=self.trace.SpanKind.CLIENT,
                attributes=_given(self.asked(event.request)),
            )
        elif event.kind in ("reply", "error"):
            self.end(self.request, event, self.answered(event.reply) if event.reply else {})
        elif event.kind == "done":
            facts = {"trueup.model": event.model, "trueup.key": event.key}
            self.end(self.call, event, {**facts, "trueup.cached": event.cached})
        else:
            self.call.add_event(event.kind, {"trueup.event": str(event)})

    def asked(self, request: Request) -> dict[str, Any]:
        provider, params = request.route.provider, request.params
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": request.route.model,
            "gen_ai.request.temperature": params.temperature,
            "gen_ai.request.top_p": params.top_p,
            "gen_ai.request.max_tokens": params.max_tokens,
            "gen_ai.output.type": "text" if request.output is None else "json",
            "gen_ai.input.messages": self.content(request.messages),
        }

    def answered(self, reply: Reply) -> dict[str, Any]:
        turn = Message("assistant", reply.text)
        return {
            "gen_ai.response.finish_reasons": [reply.finish],
            "gen_ai.output.messages": self.content([turn], finish_reason=reply.finish),
            **(_tokens(reply.usage) if reply.usage and not reply.usage.unknown else {}),
        }

    def content(self, messages: Iterable[Message], **more: str) -> str | None:
        if not self.with_content:
            return None
        turns = [
            {"role": message.role, "parts": [{"type": "text", "content": message.text}], **more}
            for message in messages
        ]
        return credentials.scrub(json.dumps(turns, ensure_ascii=False))

    def end(self, span: Any, event: CallEvent, attributes: dict[str, Any]) -> None:
        span.set_attributes(_given(attributes))
        if event.error is not None:  # by kind alone, since its message can quote a reply
            span.set_attribute(
                "error.type", getattr(event.error, "kind", type(event.error).__name__)
            )
            span.set_status(self.trace.StatusCode.ERROR)
        span.end()


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
