"""How many tokens a request will take, before it is sent. There is no tokenizer to ask."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trueup.messages import Request
from trueup.usage import Usage

BYTES_PER_TOKEN = 3  # English has about 4; code, digits and other scripts have fewer
TOKENS_PER_TURN = 4
TOKENS_PER_IMAGE = 1600
PDF_BYTES_PER_TOKEN = 25


class Estimate(NamedTuple):
    model: str
    guess: int  # the input, from its size alone
    input: int
    output: int


class Estimator:
    """Guesses from size, corrected by the worst that each model has shown so far."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, int]] = {}

    def knows(self, model: str) -> bool:
        return model in self._seen

    def estimate(self, request: Request) -> Estimate:
        model = str(request.route)
        surplus, longest = self._seen.get(model, (0, 0))
        guess = _guess(request)
        cap = request.params.max_tokens
        return Estimate(model, guess, guess + surplus, min(longest, cap) if cap else longest)

    def learn(self, estimate: Estimate, usage: Usage) -> None:
        surplus, longest = self._seen.get(estimate.model, (0, 0))
        self._seen[estimate.model] = (
            max(surplus, usage.input_tokens - estimate.guess),
            max(longest, usage.output_tokens),
        )

    def merge(self, others: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, int]]:
        """Learn what other processes have seen. Returns all that is known, to pass on."""
        for model, (surplus, longest) in others.items():
            own = self._seen.get(model, (0, 0))
            self._seen[model] = max(own[0], surplus), max(own[1], longest)
        return dict(sorted(self._seen.copy().items()))


def _guess(request: Request) -> int:
    size = tokens = 0
    for message in request.messages:
        tokens += TOKENS_PER_TURN
        size += sum(len(call.arguments) for call in message.tool_calls)
        for part in message.parts:
            if isinstance(part, str):
                size += len(part.encode(errors="replace"))
            elif part.is_text:
                size += len(part.data)
            elif part.media_type.startswith("image/"):
                tokens += TOKENS_PER_IMAGE
            else:
                tokens += TOKENS_PER_IMAGE + len(part.data) // PDF_BYTES_PER_TOKEN
    if request.native is not None and request.native.shown:
        size += len(json.dumps(request.native.schema))
    if request.tools:
        size += len(json.dumps(request.tools, default=dict))
    return tokens + size // BYTES_PER_TOKEN
