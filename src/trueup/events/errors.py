"""The failures of the events layer.

ConfigError
├── BadEvent        bad_event      an event cannot go into the log
└── BadConsumer     bad_consumer   a consumer's file or arguments cannot work
StoreError
└── LogError        log            the log cannot be read or written
    ├── LogReplaced log_replaced   another file now has the log's name
    └── Busy        busy           another process holds the consumer
StepFailed          its own        one event's step failed
"""

from __future__ import annotations

from collections.abc import Iterable

from trueup.errors import ConfigError, StoreError, TrueupError
from trueup.findings import Finding as Finding, Level as Level


class BadEvent(ConfigError):
    """An event cannot go into the log. Nothing was written."""

    kind = "bad_event"


class BadConsumer(ConfigError):
    """A consumer cannot work. ``findings`` has each fault, with its file and line."""

    kind = "bad_consumer"

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__("\n".join(f"{f.file}:{f.line}: {f.message}" for f in self.findings))


class LogError(StoreError):
    """The log, or the daemon that serves it, cannot be read or written."""

    kind = "log"


class LogReplaced(LogError):
    """The log was archived or swapped, so offsets into it no longer hold."""

    kind = "log_replaced"


class Busy(LogError):
    """Another process is running the same consumer, watch or daemon."""

    kind = "busy"


class StepFailed(TrueupError):
    """Fails one event with ``kind``. If ``retryable``, running the step again is safe."""

    def __init__(self, message: str, *, kind: str = "failed", retryable: bool = False) -> None:
        super().__init__(message)
        self.kind = kind
        self.retryable = retryable
