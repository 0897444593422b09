"""A Python function as a consumer's step."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, get_type_hints

from trueup.errors import UnsupportedType
from trueup.events.envelope import Event
from trueup.events.errors import StepFailed
from trueup.events.groups import current
from trueup.events.outcomes import Answer

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.journal import Journal
    from trueup.events.workers import Context

# The job whose handler is running, so that what it dispatches joins its thread.
handling: ContextVar[Job | None] = ContextVar("handling", default=None)
# Several consumers can run in one process, and each call must count once.
counted_by: ContextVar[object] = ContextVar("counted_by", default=None)
_tally = threading.Lock()


@contextmanager
def counting_usage() -> Iterator[None]:
    """Charge the calls of handlers to their events, for ``meta.usage`` and ``limits.usd``."""
    from trueup.calls.events import CallEvent, listeners

    mark = counted_by.set(own := object())

    def count(event: CallEvent) -> None:
        if event.kind == "done" and counted_by.get() is own and (job := handling.get()):
            with _tally:
                job.spent += event.usage

    listeners.append(count)
    try:
        yield
    finally:
        listeners.remove(count)
        counted_by.reset(mark)


def inherited(journal: Journal, event: Event, key: str) -> Any:
    """A top-level key of the payload, or of the nearest ancestor's. Raises ``KeyError``."""
    if isinstance(event.payload, dict) and key in event.payload:
        return event.payload[key]
    for above in journal.ancestors(event):
        if isinstance(above.payload, dict) and key in above.payload:
            return above.payload[key]
    raise KeyError(key)


def members(journal: Journal, job: Job) -> list[Event]:
    ids = job.group.members if job.group else ()
    return current(event for id in ids if (event := journal.get(id)))


class Delivery(Event):
    """The event that a handler is given. For a join or a window, it is the first of ``events``."""

    __slots__ = ("_job", "_journal")

    def __init__(self, job: Job, journal: Journal) -> None:
        e = job.event
        super().__init__(
            e.id, e.type, e.time, e.thread, e.parent, e.hops, e.source, e.site, e.payload, e.meta
        )
        self._job, self._journal = job, journal

    @property
    def reply_id(self) -> str:
        """The same in every attempt, so it serves as an idempotency key."""
        return self._job.key

    @property
    def attempt(self) -> int:
        return self._job.attempt

    @property
    def events(self) -> list[Event]:
        return members(self._journal, self._job)

    @property
    def window(self) -> dict[str, str] | None:
        return self._job.group.window if self._job.group else None

    def find(self, key: str) -> Any:
        """A top-level key of the payload, or of the nearest ancestor's. Raises ``KeyError``."""
        return inherited(self._journal, self, key)


class HandlerStep:
    """What the function returns is validated against its return annotation, if it has one."""

    can_replay = True  # as in any program, it runs and its calls replay

    def __init__(self, function: Callable[[Delivery], Any]) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self.is_inline = not self._is_async  # the calling thread may have a loop of its own
        self._adapter: Any = None
        written = getattr(function, "__annotations__", {}).get("return")
        if written not in (None, "None"):
            from trueup.schema import target_for

            def only_return() -> None: ...  # the parameter's type may exist only for checkers

            only_return.__annotations__ = {"return": written}
            names = getattr(inspect.unwrap(function), "__globals__", {})
            try:
                output = get_type_hints(only_return, names, include_extras=True)["return"]
            except NameError as error:
                raise UnsupportedType(
                    f"The return type of {function.__name__} cannot be found ({error}). "
                    "Define it at the top level of its module."
                ) from error
            self._adapter = getattr(target_for(output), "adapter", None)

    def run(self, job: Job, context: Context) -> Answer:
        if job.attempt > 1:  # the last attempt may have changed the payload
            job.event = context.journal.get(job.event.id) or job.event
        token = handling.set(job)
        try:
            value = self._function(Delivery(job, context.journal))
            if self._is_async:
                import asyncio

                value = asyncio.run(value)
        finally:
            handling.reset(token)
        if self._adapter is not None:
            value = self._validated(value)
        return Answer({} if value is None else {"text": value} if type(value) is str else value)

    def _validated(self, value: object) -> object:
        from pydantic import ValidationError

        from trueup.attempts import describe
        from trueup.schema.target import problems_of

        try:
            valid = self._adapter.validate_python(value)
        except ValidationError as error:
            raise StepFailed(
                f"The value does not fit the return type:\n{describe(problems_of(error))}",
                kind="invalid_output",
            ) from None
        return self._adapter.dump_python(valid, mode="json", by_alias=True)
