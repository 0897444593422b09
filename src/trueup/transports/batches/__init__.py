"""The providers' half-price batch services."""

from __future__ import annotations

from trueup.errors import ConfigError
from trueup.messages import Route
from trueup.transports.batches.anthropic import AnthropicBatches
from trueup.transports.batches.base import Batches
from trueup.transports.batches.openai import OpenAIBatches

_CLASSES: dict[str, type[Batches]] = {
    "openai": OpenAIBatches,
    "openai-responses": OpenAIBatches,
    "anthropic": AnthropicBatches,
}


def batch_class(route: Route) -> type[Batches]:
    if route.provider not in _CLASSES:
        raise ConfigError(f"{route} has no batch API. These providers do: {', '.join(_CLASSES)}.")
    return _CLASSES[route.provider]
