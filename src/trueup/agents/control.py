"""Supervises one step while it runs: its gate, its clock, its budget and its progress."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from trueup.agents.errors import AgentError
from trueup.calls.events import log
from trueup.errors import ConfigError, TrueupError
from trueup.result import Denial
from trueup.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from trueup.agents.gate import Gate
    from trueup.calls.budget import Budget
    from trueup.result import Result

TICK = 0.05  # how often a wait looks at the clock and the token
MAX_DENIED = 3
TOOLS_OFF = "Tools are off now. Give your answer from what you already know."


class Cancel:
    """A token that stops every step it was given to. Safe in any thread and in a signal handler."""

    cancelled = False

    def cancel(self) -> None:
        """Stop the steps that hold this token, and any that get it later."""
        self.cancelled = True


class AgentEvent(NamedTuple):
    """Progress. ``tool`` and ``denied`` name a tool call; ``done`` comes last, with the result."""

    kind: Literal["start", "text", "tool", "denied", "retry", "repair", "salvage", "done"]
    text: str = ""
    tool: str = ""
    input: Mapping[str, Any] | None = None
    result: Result[Any] | None = None

    def __str__(self) -> str:
        given = next(iter(self.input.values()), "") if self.input else ""
        return " ".join(str(part) for part in (self.kind, self.tool, given, self.text) if part)


class Control:
    """An invoker asks ``permit`` before each tool call, and winds down once ``stopped``."""

    def __init__(
        self,
        gate: Gate,
        timeout: float,
        cancel: Cancel | None = None,
        budget: Budget | None = None,
        on_event: Callable[[AgentEvent], object] | None = None,
    ) -> None:
        self.gate = gate
        self.timeout = timeout
        self.cancel = cancel
        self.budget = budget
        self.on_event = on_event
        self.has_begun = False  # the invoker has been given a request
        self.leaves_no_transcript = False  # a CLI's own copy of it is to be removed
        self.tools_off = False
        self._patience = 0
        self.tool_counts: Counter[str] = Counter()
        self.denials: list[Denial] = []
        self.usage = NO_USAGE  # of the requests that have ended
        self.running = NO_USAGE  # of the present request, so far
        self.interruption: BaseException | None = None
        self._stop: TrueupError | None = None
        self._deadline = time.monotonic() + timeout

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    @property
    def stopped(self) -> TrueupError | None:
        """Why the agent has to stop, if it does."""
        if self._stop is None and self.cancel is not None and self.cancel.cancelled:
            self.stop(AgentError("The step was cancelled.", kind="cancelled"))
        if self._stop is None and not self.seconds_left:
            message = (
                f"The agent did not finish in {self.timeout:g} s. Raise timeout, or carry on "
                "with session=result.session."
            )
            self.stop(AgentError(message, kind="timeout"))
        return self._stop

    def stop(self, why: TrueupError) -> None:
        self._stop = self._stop or why

    def extend(self, seconds: float) -> None:
        """Lift a timeout for a little while."""
        if self.interruption is None:
            self._stop, self._deadline = None, time.monotonic() + seconds

    def turn_tools_off(self) -> None:
        self.tools_off, self._patience = True, len(self.denials) + MAX_DENIED

    @property
    def is_stuck(self) -> bool:
        """Whether it keeps asking for tools that are off. That ends the attempt."""
        return self.tools_off and len(self.denials) >= self._patience

    def may_go_on(self) -> bool:
        """Whether another model request may be paid for. If not, the step is stopped."""
        if self.budget is not None and self.budget.is_reached_by(*self.budget.last_known()):
            self.stop(self.budget.exceeded("the agent was stopped"))
        return self.stopped is None

    def permit(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """Count a tool call. Returns ``None`` if it may run, or else what to tell the agent."""
        if not self.may_go_on():
            return "The step is being stopped."
        name = self.gate.tools.spelling(tool)
        if reason := TOOLS_OFF if self.tools_off else self.gate.objection(tool, input):
            return self._deny(name, input, reason)
        self.emit(AgentEvent("tool", "", name, input))
        if self.stopped:  # on_event saw the call, and cancelled
            return "The step is being stopped."
        self.tool_counts[name] += 1
        return None

    def not_offered(self, tool: str, input: Mapping[str, Any]) -> None:
        """Note a call that the CLI itself rejects, since it has no tool of just that name."""
        if self.may_go_on():
            self._deny(tool, input, f"{tool} is not among the tools of this step.")

    def _deny(self, tool: str, input: Mapping[str, Any], reason: str) -> str:
        self.denials.append(Denial(tool, input, reason))
        self.emit(AgentEvent("denied", reason, tool, input))
        return reason

    def spend(self, usage: Usage, *, priced_later: bool = False) -> None:
        """Report a model reply as it comes, so that a budget can stop the agent in time."""
        self.running += usage
        if self.budget is not None and not self.budget.charge(usage) and not priced_later:
            self.stop(
                ConfigError(
                    f"The cost of {usage.lines[0].model} is not known, so a dollar budget cannot "
                    "hold. Use Budget(usd=..., price=Price(...)) or Budget(tokens=...)."
                )
            )

    def settle(self, usage: Usage | None) -> Usage:
        """Put a request's own figures, if it has any, in place of what ``spend`` was told."""
        running, self.running = self.running, NO_USAGE
        if usage is not None and self.budget is not None:
            self.budget.charge(usage, in_place_of=running)
        usage = running if usage is None else usage
        self.usage += usage
        return usage

    def emit(self, event: AgentEvent) -> None:
        if self.on_event is not None:
            try:
                self.on_event(event)
            except Exception:  # a broken observer must not cost paid work
                log.exception("The event hook %r failed", self.on_event)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Turn the first Ctrl-C or task cancellation into a stop. The step raises it at its end."""
        try:
            yield
        except BaseException as error:
            asyncio = sys.modules.get("asyncio")
            kinds = KeyboardInterrupt, asyncio.CancelledError if asyncio else KeyboardInterrupt
            if self.interruption is not None or not isinstance(error, kinds):
                raise
            self.interruption = error
            self._stop = AgentError("The step was interrupted.", kind="cancelled")
