"""Applies an evidence policy to a recording."""

from __future__ import annotations

import json
from typing import Any

from trueup.attempts import Attempt, Problem
from trueup.evidence import FULL, EvidencePolicy, Level, kept, kept_data, stricter
from trueup.store.recording import Exchange, Recording

_NO_TEXT = ("provider", "model", "endpoint", "seed")  # they say who was asked, and not what


def retained(recording: Recording, policy: EvidencePolicy) -> Recording:
    if policy == FULL:
        return recording
    exchanges = tuple(_exchange(exchange, policy) for exchange in recording.exchanges)
    return Recording(recording.key, retained_request(recording.request, policy), exchanges)


def retained_request(request: dict[str, Any], policy: EvidencePolicy) -> dict[str, Any]:
    """A digest for each field is enough for a miss to name the field that changed."""
    level = policy.request
    if level == "full":
        return request
    return {name: _field(name, value, level) for name, value in request.items()}


def _field(name: str, value: Any, level: Level) -> Any:
    if name in _NO_TEXT:
        return value
    if name == "messages" and level == "redacted":
        return [_turn(turn) for turn in value]
    if name in ("params", "lessons") and level == "redacted":
        return kept_data(value, level)
    whole = kept(json.dumps(value), level)
    return [{"role": "user", "content": whole}] if name == "messages" else whole


def _turn(turn: dict[str, Any]) -> dict[str, Any]:
    content = turn["content"]
    redacted: dict[str, Any] = {**kept_data(turn, "redacted"), "role": turn["role"]}
    if not isinstance(content, str):  # an attachment is a digest already
        redacted["content"] = [kept(p, "redacted") if isinstance(p, str) else p for p in content]
    return redacted


def _exchange(exchange: Exchange, policy: EvidencePolicy) -> Exchange:
    failure = exchange.failure
    return exchange._replace(
        failure=failure and (failure[0], kept(failure[1], policy.strictest)),
        attempts=tuple(_attempt(attempt, policy) for attempt in exchange.attempts),
    )


def _attempt(attempt: Attempt, policy: EvidencePolicy) -> Attempt:
    # A problem quotes the reply, and is itself a part of the next request.
    level = stricter(policy.request, policy.response)
    problems = (
        Problem(
            problem.code,
            kept(problem.message, level),
            () if policy.response == "hash_only" else problem.path,
            problem.got and kept(problem.got, policy.response),
        )
        for problem in attempt.problems
    )
    return attempt._replace(text=kept(attempt.text, policy.response), problems=tuple(problems))
