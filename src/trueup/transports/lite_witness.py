"""Keeps what LiteLLM loses: it calls any ending that it does not know "stop", and drops the
refusal from a stream."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from trueup.transports.wires import MALFORMED

# The providers' own words for a reply that is whole.
_WHOLE = {
    *("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"),
    *("tool_use", "tool_calls"),  # LiteLLM may get structured output through a tool
}


class Witness:
    """Sees the provider's own response, as far as LiteLLM lets it."""

    def __init__(self) -> None:
        self._reason: str | None = None
        self._refusal = ""

    def log(self, details: dict[str, Any]) -> None:
        """LiteLLM's ``logger_fn``."""
        with suppress(*MALFORMED):
            self._see(from_json(details["original_response"]))

    def watch(self, chunks: Any) -> None:
        """A stream has no such hook, so this wraps the step that first reads each event."""
        source = chunks.completion_stream
        if hasattr(source, "chunk_parser"):
            source.chunk_parser = self._watched(source.chunk_parser)
        else:
            chunks.chunk_creator = self._watched(chunks.chunk_creator)

    def correct(self, choice: dict[str, Any], field: str) -> None:
        """Restore the ending of a choice, whose text is under ``field``."""
        if choice["finish_reason"] != "stop":
            return
        noted = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
        reason = self._reason or noted
        if isinstance(reason, str) and reason.lower() not in _WHOLE:
            choice["finish_reason"] = reason
        aside = choice[field].get("provider_specific_fields") or {}  # where it may have put one
        if refusal := self._refusal or aside.get("refusal"):
            choice[field]["refusal"] = refusal

    def _watched(self, parse: Callable[..., Any]) -> Callable[..., Any]:
        def watched(chunk: Any, *args: Any, **options: Any) -> Any:
            with suppress(*MALFORMED):
                self._see(chunk if isinstance(chunk, dict) else chunk.model_dump(warnings=False))
            return parse(chunk, *args, **options)

        return watched

    def _see(self, raw: dict[str, Any]) -> None:
        first = (raw.get("choices") or raw.get("candidates") or [raw])[0]
        delta = first.get("delta") or {}
        endings = first.get("finish_reason"), first.get("finishReason"), raw.get("stop_reason")
        self._reason = next(filter(None, (*endings, delta.get("stop_reason"))), self._reason)
        self._refusal += delta.get("refusal") or ""
