"""Dollar prices, from the genai-prices list. Loading it takes most of a second."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

    from trueup.usage import Line

BATCH_DISCOUNT = 0.5
_LISTED_AS = {"gemini": "google", "vertex_ai": "google", "openai-responses": "openai"}
_ANOTHER_VERSION = re.compile(r"\d|-\d(?!\d)")


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens. Cached input costs as much as other input unless given."""

    input: float
    output: float
    cached: float | None = None

    def cost_of(self, line: Line) -> float:
        cached = self.input if self.cached is None else self.cached
        fresh = line.input_tokens - line.cached_tokens
        dollars = (
            fresh * self.input + line.cached_tokens * cached + line.output_tokens * self.output
        )
        return dollars / 1e6 * (BATCH_DISCOUNT if line.batch else 1)


def cost_of(line: Line) -> float | None:
    """The reported cost of a line, else its list price, else ``None``."""
    if line.cost_usd is not None:
        return line.cost_usd
    if line.model is None or line.unknown or (entry := _entry(line.model)) is None:
        return None
    import genai_prices

    # The price per token depends on the size of one request, so price the mean request.
    cached = min(line.cached_tokens, line.input_tokens)
    written = min(line.cache_write_tokens, line.input_tokens - cached)
    read, write, fresh = (
        Decimal(f"{tokens / line.requests:.9f}")
        for tokens in (cached, written, line.input_tokens - cached - written)
    )
    mean = genai_prices.Usage(
        input_tokens=read + write + fresh,
        output_tokens=line.output_tokens / line.requests,
        cache_read_tokens=read,
        cache_write_tokens=write,
    )
    total = float(entry.model.calc_price(mean, entry.provider).total_price) * line.requests
    return round(total * (BATCH_DISCOUNT if line.batch else 1), 10)


@lru_cache(maxsize=256)
def _entry(model: str) -> PriceCalculation | None:
    import genai_prices

    provider, _, name = model.partition("/")
    try:
        entry = genai_prices.calc_price(
            genai_prices.Usage(), name, provider_id=_LISTED_AS.get(provider, provider)
        )
    except LookupError:
        return None
    # The list matches by prefix, which would price an unlisted 4-59 or 4-5-1 as 4-5.
    asked, found = name.replace(".", "-"), entry.model.id.replace(".", "-")
    if asked.startswith(found) and _ANOTHER_VERSION.match(asked, len(found)):
        return None
    return entry
