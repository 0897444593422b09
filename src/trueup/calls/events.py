"""What a call reports as it goes: to ``on_event``, to the ``trueup`` logger and to tracing."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from trueup.attempts import Problem
from trueup.errors import TrueupError
from trueup.messages import Reply, Request
from trueup.store.protocol import Store
from trueup.usage import NO_USAGE, Usage

log = logging.getLogger("trueup")

Kind: TypeAlias = Literal["request", "reply", "error", "retry", "repair", "fallback", "done"]


class CallEvent(NamedTuple):
    """One thing that happened in a call. Events of one call share ``call_id``.

    Each ``request`` is followed by a ``reply`` or an ``error``. ``retry`` (after ``delay``
    seconds), ``repair`` and ``fallback`` say why another request follows. ``done`` comes last,
    for replays too, with the call's whole usage and its ``error`` if it failed.
    """

    kind: Kind
    call_id: int
    model: str
    key: str | None = None
    store: Store | None = None
    offline: bool = False  # the transport is a fake
    usage: Usage = NO_USAGE
    cached: bool = False
    error: BaseException | None = None
    delay: float | None = None
    problems: tuple[Problem, ...] = ()
    request: Request | None = None
    reply: Reply | None = None

    def __str__(self) -> str:
        """One line that holds no prompt and no reply."""
        facts = [self.kind, self.model]
        if self.error is not None:
            error = self.error
            facts.append(
                f"error={error.kind if isinstance(error, TrueupError) else type(error).__name__}"
            )
        if self.delay is not None:
            facts.append(f"delay={self.delay:.2f}s")
        if self.problems:
            facts.append(f"problems={','.join(sorted({p.code for p in self.problems}))}")
        if self.usage.lines:
            facts.append(f"tokens={self.usage.input_tokens}+{self.usage.output_tokens}")
        if self.cached:
            facts.append("replayed")
        if self.key:
            facts.append(f"key={self.key[:12]}")
        return " ".join(facts)


Hook: TypeAlias = Callable[[CallEvent], Any]

listeners: list[Hook] = []  # hear every call in this process


def hooks_for(on_event: Hook | None, output: str) -> tuple[Hook, ...]:
    """Who hears of one call. Usually nobody, and then no event is built."""
    hooks = (*listeners, on_event) if on_event else tuple(listeners)
    if log.isEnabledFor(logging.INFO):
        hooks += (_to_log,)
    if "opentelemetry.trace" in sys.modules:  # only a program that traces has loaded it
        from trueup.calls.tracing import spans_for_call

        hooks += spans_for_call(output)
    return hooks


def publish(hooks: tuple[Hook, ...], event: CallEvent) -> None:
    for hook in hooks:
        try:
            hook(event)
        except Exception:  # a broken observer must not cost a paid answer
            log.exception("The event hook %r failed", hook)


def _to_log(event: CallEvent) -> None:
    routine = event.kind in ("request", "reply", "error") or event.cached
    log.log(logging.DEBUG if routine else logging.INFO, "%s", event)
