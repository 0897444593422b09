"""When a failed node or item is tried again."""

from __future__ import annotations

from dataclasses import dataclass

from trueup.calls.options import count, non_negative
from trueup.errors import TRANSIENT_KINDS, ConfigError, TrueupError


@dataclass(frozen=True)
class RetryPolicy:
    """Retries transient failures on a later ``resume``, in place of the caller's own retries."""

    max_attempts: int = 3
    initial_delay_seconds: float = 5.0
    multiplier: float = 2.0
    max_delay_seconds: float = 300.0

    def __post_init__(self) -> None:
        count("max_attempts", self.max_attempts, 1)
        non_negative("initial_delay_seconds", self.initial_delay_seconds)
        non_negative("max_delay_seconds", self.max_delay_seconds)
        if non_negative("multiplier", self.multiplier) < 1:
            raise ConfigError(f"multiplier must be at least 1, not {self.multiplier!r}.")

    def delay(self, failures: int, error: BaseException) -> float | None:
        """Seconds to wait after this many failures, or ``None`` if there is no next attempt."""
        if failures >= self.max_attempts or not isinstance(error, TrueupError):
            return None
        if not getattr(error, "retryable", error.kind in TRANSIENT_KINDS):
            return None
        delay = float(self.initial_delay_seconds)
        for _ in range(failures - 1):  # a power would overflow
            delay *= self.multiplier
        return max(min(delay, self.max_delay_seconds), getattr(error, "retry_after", None) or 0.0)
