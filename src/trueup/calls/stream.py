"""Streamed calls: the same call as ever, with a listener that shows the data as it arrives."""

from __future__ import annotations

import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from pydantic_core import from_json

from trueup.attempts import Problem
from trueup.calls.call import Call
from trueup.calls.functions import Check, typed_plan
from trueup.calls.io import IO, SUSPENDING
from trueup.calls.options import CallOptions
from trueup.calls.prompt import Prompt
from trueup.errors import ConfigError
from trueup.messages import Native
from trueup.replies import UNCHANGED, PartialReader
from trueup.result import Result
from trueup.schema import Target, target_for

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import TypeForm

    from trueup.calls.caller import LLMCaller

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Partial:
    """The JSON data so far. It is not validated, and it shares its parts with later partials."""

    data: Any


@dataclass(frozen=True, slots=True)
class Restart:
    """Forget the partials so far. ``problems`` is empty if the request failed, not the reply."""

    problems: tuple[Problem, ...] = ()


Show = Callable[[Partial | Restart], Awaitable[None]]


class _Listener:
    def __init__(self, target: Target[Any], show: Show) -> None:
        self.target = target
        self.show = show
        self.shown: object = UNCHANGED

    async def begin(self, native: Native | None, problems: tuple[Problem, ...]) -> None:
        if problems or self.shown is not UNCHANGED:
            await self.show(Restart(problems))
        self.shown = UNCHANGED
        self.wrapped = native is not None and native.wrapped
        self.reader = PartialReader(target_for(dict) if self.wrapped else self.target)

    async def text(self, piece: str) -> None:
        self.reader.feed(piece)
        data = self.reader.snapshot()
        if self.wrapped and isinstance(data, dict):
            data = data.get("value", UNCHANGED)
        if data is not UNCHANGED:
            self.shown = data
            await self.show(Partial(data))


async def _streamed(call: Call[T], io: IO, show: Show) -> Result[T]:
    assert call.plan.target is not None
    call.listener = listener = _Listener(call.plan.target, show)
    result = await call.finish(io)
    # The last partial is always the accepted data, also for a replay.
    if result.ok and call.accepted and (data := from_json(call.accepted)) != listener.shown:
        await show(Partial(data))
    return result


class _StreamIO(IO):
    leads = False  # it moves only as fast as its consumer, who may never come back

    def scheduler(self) -> object:
        return self


@types.coroutine
def _hand_over(event: Partial | Restart) -> Generator[Partial | Restart, None, None]:
    yield event


class _Stream(Generic[T]):
    _result: Result[T] | None = None

    @property
    def result(self) -> Result[T]:
        """The outcome, with its attempts and usage."""
        if self._result is None:
            raise ConfigError("The stream has no value, because it was not read to its end.")
        return self._result

    @property
    def value(self) -> T:
        """The validated value."""
        return self.result.unwrap()


class Stream(_Stream[T]):
    """Iterate for ``Partial`` and ``Restart``, then read ``value``. Leaving early closes it."""

    def __init__(self, call: Call[T]) -> None:
        self._call: Call[T] | None = call
        self._steps: Generator[Any, None, Result[T]] | None = None

    def __iter__(self) -> Iterator[Partial | Restart]:
        try:
            while (event := next(self, None)) is not None:
                yield event
        finally:
            self.close()

    def __next__(self) -> Partial | Restart:
        if self._call is not None:
            self._steps = _streamed(self._call, _StreamIO(), _hand_over).__await__()
            self._call = None
        if self._steps is None:
            raise StopIteration
        steps, self._steps = self._steps, None
        try:
            event = next(steps)
        except StopIteration as done:
            self._result = done.value
        else:
            if not isinstance(event, Partial | Restart):
                steps.close()
                raise RuntimeError("a sync call met async I/O; use trueup.aio")
            self._steps = steps
            return event
        self.result.unwrap()
        raise StopIteration

    @property
    def result(self) -> Result[T]:
        """The outcome, with its attempts and usage. Reads the rest of the stream first."""
        if self._result is None:
            try:
                for _ in self:
                    pass
            except Exception:
                if self._result is None:
                    raise
        return super().result

    def close(self) -> None:
        """End the request. An unfinished stream records nothing."""
        steps, self._steps, self._call = self._steps, None, None
        if steps is not None:
            steps.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncStream(_Stream[T]):
    """``Stream`` for ``async for``. Read ``value`` after the loop."""

    def __init__(self, call: Call[T]) -> None:
        self._call: Call[T] | None = call
        self._task: asyncio.Task[Result[T]] | None = None

    async def __aiter__(self) -> AsyncIterator[Partial | Restart]:
        try:
            while (event := await anext(self, None)) is not None:
                yield event
        finally:
            await self.aclose()

    async def __anext__(self) -> Partial | Restart:
        import asyncio

        if self._call is not None:
            events: asyncio.Queue[Partial | Restart | None] = asyncio.Queue()
            self._events = events
            self._task = asyncio.create_task(_streamed(self._call, SUSPENDING, events.put))
            self._task.add_done_callback(lambda _: events.put_nowait(None))
            self._call = None
        if self._task is None:
            raise StopAsyncIteration
        if (event := await self._events.get()) is not None:
            return event
        task, self._task = self._task, None
        self._result = task.result()
        self._result.unwrap()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """End the request. An unfinished stream records nothing."""
        import asyncio

        task, self._task, self._call = self._task, None, None
        if task is not None:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


@overload
def stream_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> Stream[T]: ...
@overload
def stream_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> Stream[Any]: ...
def stream_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Stream[Any]:
    """``call_validated``, showing the data as it arrives. It shares that call's recording."""
    return Stream(typed_plan(caller, output, model, extra_check, options).call(prompt))
