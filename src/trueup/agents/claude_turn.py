"""Reads the claude CLI's events for one prompt into a response."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from trueup.agents.answers import AnswerTool
from trueup.agents.control import AgentEvent, Control
from trueup.agents.driver import Json, out_of_turns, provider_error
from trueup.agents.errors import AgentError
from trueup.agents.protocol import AgentResponse
from trueup.errors import BudgetExceeded, ProviderError, TrueupError
from trueup.messages import Finish
from trueup.usage import Line, Usage

ANSWER_TOOL = "StructuredOutput"
_CUT = ("max_tokens", "model_context_window_exceeded")
_STATUSES = {"authentication_failed": 401, "rate_limit": 429, "model_not_found": 404}


class Turn:
    def __init__(self, control: Control, answer_tool: AnswerTool | None) -> None:
        self.control = control
        self.answer_tool = answer_tool
        self.answer: str | None = None  # as given to the answer tool
        self.id = ""  # of the latest message
        self.text = ""
        self.model = ""
        self.stop_reason: str | None = None
        self.api_error = ""
        self.requests: Counter[str] = Counter()
        self.tokens: Json = {}

    def take(self, event: Json, offered: Container[str]) -> AgentResponse | None:
        match event.get("type"):
            case "stream_event":
                self._count(event["event"])
            case "assistant" if event.get("error"):  # the CLI's own words, not the model's
                self.api_error = event["error"]
            case "assistant":
                if not event.get("parent_tool_use_id"):
                    self._begin(event["message"]["id"])  # one that was not streamed begins here
                    self.stop_reason = event["message"].get("stop_reason") or self.stop_reason
                for block in event["message"]["content"]:
                    self._read(block, offered, is_subagent=bool(event.get("parent_tool_use_id")))
            case "result":
                return self._response(event)
        return None

    def _begin(self, id: str) -> None:
        if id != self.id:
            if self.stop_reason not in _CUT:  # else this message continues the last
                self.text = ""
            self.id, self.answer, self.stop_reason = id, None, None

    def _count(self, event: Json) -> None:
        """An ``assistant`` event has only provisional usage, so it is read from the stream."""
        if event["type"] == "message_start":
            self.model, self.tokens = event["message"]["model"], event["message"]["usage"]
            self.requests[self.model] += 1
            self._begin(event["message"]["id"])
        elif event["type"] == "message_delta":
            self.stop_reason = event["delta"].get("stop_reason")
            tokens = {**self.tokens, **{k: v for k, v in event["usage"].items() if v}}
            names = "input", "output", "cache_read_input", "cache_creation_input"
            counts = [tokens.get(f"{name}_tokens") or 0 for name in names]
            self.control.spend(Usage.of([_line(self.model, 1, *counts)]), priced_later=True)

    def _read(self, block: Json, offered: Container[str], *, is_subagent: bool) -> None:
        if block["type"] == "text" and not is_subagent:
            self.text += block["text"]
            self.control.emit(AgentEvent("text", block["text"]))
        elif block["type"] != "tool_use":
            return
        elif block["name"] not in offered or (is_subagent and block["name"] == ANSWER_TOOL):
            self.control.not_offered(block["name"], block["input"])  # it will never reach the hook
        elif block["name"] == ANSWER_TOOL and self.answer_tool:
            # Two answers in one message are both kept, for the reader to refuse if they differ.
            self.answer = f"{self.answer or ''}\n{self.answer_tool.answer(block['input'])}".lstrip()

    def _response(self, result: Json) -> AgentResponse:
        names = "input", "output", "cacheReadInput", "cacheCreationInput"
        # The totals in a result run on across prompts, resumes and forks.
        lines = [
            _line(
                model, self.requests[model] or 1, *(used[f"{name}Tokens"] for name in names)
            )._replace(reasoning_tokens=used.get("thinkingTokens", 0), cost_usd=used["costUSD"])
            for model, used in result["model_usage_since_last_result"].items()
        ]
        finish: Finish = "stop"
        error = None
        if self.stop_reason == "refusal":
            finish = "refusal"
        elif self.api_error == "max_output_tokens" or self.stop_reason in _CUT:
            finish = "length"
        elif result.get("is_error") and self.answer is None:  # subtype says success for most
            error = self._error(result)
        # Words on the way to a tool call are no answer.
        text = self.answer or ("" if self.stop_reason == "tool_use" else self.text)
        return AgentResponse(text, Usage.of(lines), finish=finish, error=error, model=self.model)

    def _error(self, result: Json) -> TrueupError | None:
        said = result.get("result") or "; ".join(result.get("errors", ()))
        match result.get("terminal_reason"):
            case "max_turns":
                return out_of_turns()
            case "budget_exhausted" if self.stop_reason != "end_turn":
                return BudgetExceeded(f"The budget is used up: {said}. Raise it to go on.")
            case "budget_exhausted":  # the answer is whole, and paid for
                return None
            case "prompt_too_long" | "blocking_limit":
                return ProviderError(f"claude: {said}", kind="context_length")
            case "api_error":
                status = result.get("api_error_status") or _STATUSES.get(self.api_error)
                return provider_error("claude", said, status)
        return AgentError(f"claude failed ({result.get('terminal_reason')}): {said}")


def _line(model: str, requests: int, fresh: int, output: int, read: int, written: int) -> Line:
    return Line(f"anthropic/{model}", requests, fresh + read + written, output, read, written)
