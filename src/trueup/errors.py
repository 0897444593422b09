"""Every failure that trueup reports. ``kind`` is the stable name to branch on.

TrueupError
├── ConfigError           config          a setting or argument cannot work
│   ├── MissingKey        missing_key
│   ├── MissingExtra      missing_extra
│   └── UnsupportedType   unsupported_type
├── InvalidReply          invalid_output  one reply does not fit (also a ValueError)
├── RepairExhausted       invalid_output  no reply fitted
├── Truncated             truncated
├── Refused               refused
├── ProviderError         see ProviderKind
├── BudgetExceeded        budget
├── CacheMiss             cache_miss
└── StoreError            store
    └── CorruptRecord     corrupt_record
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from trueup.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from trueup.attempts import Attempt, Problem

ProviderKind = Literal[
    "auth",  # the key is wrong
    "permission",  # the key may not use this model or region
    "quota",  # the credit or the daily quota is spent
    "not_found",  # no such model or route
    "bad_request",
    "context_length",
    "rate_limit",
    "overloaded",
    "server",
    "timeout",
    "connection",
    "bad_response",  # a body that is not the provider's format
    "empty_choices",  # a well-formed body with no reply in it
    "stream_cut",  # a stream that ended without its terminal event
]

TRANSIENT_KINDS = frozenset(
    {
        "rate_limit",
        "overloaded",
        "server",
        "timeout",
        "connection",
        "bad_response",
        "empty_choices",
        "stream_cut",
    }
)


def _rebuild(cls: type[TrueupError], args: tuple[Any, ...]) -> TrueupError:
    error = cls.__new__(cls)
    error.args = args
    return error


class TrueupError(Exception):
    """The base of all failures. Carries the attempts and the usage so far, and pickles."""

    kind: str = "error"
    attempts: tuple[Attempt, ...] = ()
    usage: Usage = NO_USAGE

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.args), self.__dict__


class ConfigError(TrueupError):
    """A setting or an argument cannot work. Nothing was sent."""

    kind = "config"


class MissingKey(ConfigError):
    """A live request needs a key, and none was given."""

    kind = "missing_key"


class MissingExtra(ConfigError):
    """An optional library is not installed."""

    kind = "missing_extra"


class UnsupportedType(ConfigError):
    """The output type cannot be validated from JSON, or the JSON Schema is invalid."""

    kind = "unsupported_type"


class InvalidReply(TrueupError, ValueError):
    """One reply does not fit. ``problems`` is what the model would be told."""

    kind = "invalid_output"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        from trueup.attempts import describe

        return describe(self.problems)


class RepairExhausted(TrueupError):
    """Every reply was rejected. ``attempts`` holds each with its problems."""

    kind = "invalid_output"


class Truncated(TrueupError):
    """The token cap cut the reply short."""

    kind = "truncated"


class Refused(TrueupError):
    """The model refused, or the provider's content filter stopped the exchange."""

    kind = "refused"


class ProviderError(TrueupError):
    """A request failed. ``retryable`` says whether sending it again can succeed."""

    is_pending = False  # it is in a batch that may still be running, which a rerun collects

    def __init__(
        self,
        message: str,
        *,
        kind: ProviderKind = "server",
        status: int | None = None,
        retry_after: float | None = None,
        request_id: str | None = None,
        retryable: bool | None = None,
        usage: Usage = NO_USAGE,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.request_id = request_id
        self.retryable = kind in TRANSIENT_KINDS if retryable is None else retryable
        self.usage = usage


class BudgetExceeded(TrueupError):
    """The next request could take spending past the budget, so it was not sent."""

    kind = "budget"
    is_used_up = True  # if not, a smaller request would still fit


class CacheMiss(TrueupError):
    """Replay found no recording that fits. ``diff`` says what changed."""

    kind = "cache_miss"

    def __init__(self, message: str, *, key: str = "", diff: str | Callable[[], str] = "") -> None:
        super().__init__(message)
        self.key = key
        self._diff = diff

    @property
    def diff(self) -> str:
        # Finding the nearest recording reads the whole store, so it waits until someone asks.
        if callable(self._diff):
            self._diff = self._diff()
        return self._diff

    def __str__(self) -> str:
        return f"{self.args[0]}\n{self.diff}".rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        self._diff = self.diff
        return super().__reduce__()


class StoreError(TrueupError):
    """The store could not be read or written."""

    kind = "store"


class CorruptRecord(StoreError):
    """A recording is damaged. ``path`` names it."""

    kind = "corrupt_record"

    def __init__(self, message: str, *, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class RecordingWarning(UserWarning):
    """An answer was returned but not recorded, so the same call will not replay it."""
