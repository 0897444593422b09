"""``EventLog``: the log and its consumers, from Python."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from trueup.events import reading, status
from trueup.events.config import python_spec
from trueup.events.envelope import Event, refuse
from trueup.events.handlers import Delivery, HandlerStep, counting_usage, handling
from trueup.events.journal import Journal
from trueup.events.lines import CHUNK
from trueup.events.machinery import is_machinery
from trueup.events.runner import Tally, consume
from trueup.events.writing import cause_in, inherited_cause, joined, new_events, open_log
from trueup.runtime import ForkSafe, is_guarded

if TYPE_CHECKING:
    from trueup.events.protocol import Log
    from trueup.events.spec import Spec
    from trueup.events.writing import Cause

T = TypeVar("T")


class EventLog(ForkSafe):
    """A file, or a daemon at ``unix:PATH`` or a URL. The default is TRUEUP_LOG or events.jsonl.

    One object can serve many threads, and many processes can share one log.
    """

    def __init__(self, where: str | os.PathLike[str] | None = None) -> None:
        self._log = open_log(where)
        self._journals: list[Journal] = []
        super().__init__()

    def _start_afresh(self) -> None:
        # A child keeps its parent's journal unused: closing it would disturb the parent's index.
        self._journals.append(journal := Journal(self._log))
        weakref.finalize(self, _close, journal, os.getpid())

    def __repr__(self) -> str:
        return f"EventLog({self._log.address!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return EventLog, (self._log.address,)

    def dispatch(
        self,
        type: str,
        payload: Any = None,
        *,
        id: str | None = None,
        thread: str | None = None,
        parent: str | None = None,
        source: str = "python",
    ) -> Event:
        """Append an event, and return it once it is durable.

        If the log already has ``id``, nothing is added, and the first such event is returned.
        """
        cause = self._cause(thread, parent)
        events = new_events(type, [{} if payload is None else payload], cause, source, id)
        if id is None:
            self._log.append(joined(events))
            return events[0]
        journal = self._journals[-1]
        is_new = journal.append_new(events)
        journal.store(CHUNK)  # or each short-lived process would read the same stretch again
        return events[0] if is_new else journal.get(id) or events[0]

    def dispatch_many(
        self,
        type: str,
        payloads: Iterable[Any],
        *,
        thread: str | None = None,
        source: str = "python",
    ) -> list[Event]:
        """Append an event for each payload, with one sync for all."""
        if isinstance(payloads, str | bytes | Mapping):
            refuse("dispatch_many takes a list of payloads. For one payload, use dispatch.")
        events = new_events(type, payloads, self._cause(thread, None), source)
        self._log.append(joined(events))
        return events

    def _cause(self, thread: str | None, parent: str | None) -> Cause:
        if parent is not None:
            return cause_in(self._journals[-1], parent, thread)
        job = handling.get()
        return inherited_cause(thread, (job.thread, job.parent, job.hops) if job else None)

    def events(
        self, *types: str, thread: str | None = None, follow: bool = False
    ) -> Iterator[Event]:
        """The events in order, each once. With ``follow``, it then waits for more."""
        for batch in reading.read(self._log, types, thread, follow=follow):
            yield from batch

    def status(self) -> list[status.Status]:
        """The lag and the failures of each consumer that has run on this log."""
        with Journal(self._log) as journal:
            return status.status(journal)

    def redrive(self, id: str, *, dismiss: bool = False) -> list[Event]:
        """Have a failure run again. ``id`` names the failed reply, or the event that it answers."""
        with Journal(self._log) as journal:
            return status.redrive(journal, [id], dismiss=dismiss)

    def consumer(
        self,
        *types: str,
        done: str | None = None,
        failed: str | None = None,
        name: str | None = None,
        filter: str | None = None,
        own_replies: bool = False,
        on_interrupt: Literal["fail", "retry"] = "fail",
        retries: int = 2,
        concurrency: int = 1,
        partition: str | None = None,
        join: Mapping[str, Any] | None = None,
        window: str | float | timedelta | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> Callable[[Callable[[Delivery], T]], Consumer[T]]:
        """Make a function the consumer of some types. The options are those of a consumer file."""
        given = {
            "source": {"types": types or None, "filter": filter, "own_replies": own_replies},
            "lifecycle": {"done": done, "failed": failed},
            "on_interrupt": on_interrupt,
            "retries": retries,
            "concurrency": concurrency,
            "partition": partition,
            "join": join,
            "window": window,
            "limits": limits,
        }

        def decorate(function: Callable[[Delivery], T]) -> Consumer[T]:
            own = name or getattr(function, "__name__", "").lstrip("_")
            return Consumer(self._log, python_spec({"name": own, **given}, function), function)

        return decorate


def _close(journal: Journal, owner: int) -> None:
    if os.getpid() == owner:
        journal.close()


class Consumer(Generic[T]):
    """A function with a subscription. Calling it calls the function."""

    def __init__(self, log: Log, spec: Spec, function: Callable[[Delivery], T]) -> None:
        update_wrapper(self, function)
        self._log, self._spec, self._function = log, spec, function
        self.name = spec.name

    def __call__(self, event: Any) -> T:
        return self._function(event)

    def run(
        self,
        *,
        once: bool = False,
        flush: bool = False,
        stop: threading.Event | None = None,
        nats: str | None = None,
        move_here: bool = False,
    ) -> Tally:
        """Answer events until ``stop`` is set or, with ``once``, until none is left.

        ``flush`` closes the joins and windows that are still open. In a mesh, ``nats`` is the
        URL of the server through which processes share the work, and ``move_here`` takes the
        consumer from its home.
        """
        step = HandlerStep(self._function)
        before = is_guarded.set(partial(is_machinery, named=[self._log.address]))
        try:
            with counting_usage():
                log, spec = self._log, self._spec
                if nats is None:
                    return consume(
                        log, spec, step, once=once, flush=flush, move=move_here, stop=stop
                    )
                from trueup.events.mesh.sharing import share

                return share(log, spec, step, nats, once=once, move=move_here, stop=stop)
        finally:
            is_guarded.reset(before)
