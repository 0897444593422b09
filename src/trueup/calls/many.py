"""Many calls with one type and one set of options."""

from __future__ import annotations

import copy
import os
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping, Sized
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from trueup import runtime
from trueup.calls.call import Call
from trueup.calls.functions import Check, typed_plan
from trueup.calls.io import BLOCKING, IO
from trueup.calls.options import CallOptions, count
from trueup.calls.pools import Pool, Tasks, Threads
from trueup.calls.progress import progress_bar
from trueup.calls.prompt import Prompt
from trueup.errors import BudgetExceeded, ConfigError, TrueupError
from trueup.result import Failed, Result
from trueup.store.files import FileStore

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from trueup.calls.caller import LLMCaller

T = TypeVar("T")

CONCURRENCY = 8
# After one of these, every other request would fail the same way.
DOOMING = frozenset({"auth", "permission", "quota", "not_found", "missing_key", "missing_extra"})


class ManyOptions(CallOptions, total=False):
    """All of ``CallOptions``, and these."""

    concurrency: int  # calls at a time (default: 8)
    progress: bool | None  # show a bar with the spend so far (default: on a terminal)


@overload
def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    batch: bool = ...,
    **options: Unpack[ManyOptions],
) -> list[Result[T]]: ...
@overload
def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: Mapping[str, Any],
    model: str = ...,
    **options: Any,
) -> list[Result[Any]]: ...
def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    batch: bool = False,
    **options: Any,
) -> list[Result[Any]]:
    """One result for each prompt, in order, with ``concurrency`` calls at a time.

    After a failure that dooms all, such as a bad key, nothing more is sent, and the remaining
    results hold that failure. ``batch=True`` uses the provider's half-price batch service.
    """
    many = Many(BLOCKING, caller, prompts, output, model, extra_check, options, batch)
    return runtime.run(many.in_order())


@overload
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[ManyOptions],
) -> Generator[tuple[int, Result[T]], None, None]: ...
@overload
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: Mapping[str, Any],
    model: str = ...,
    **options: Any,
) -> Generator[tuple[int, Result[Any]], None, None]: ...
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt],
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Generator[tuple[int, Result[Any]], None, None]:
    """Yield ``(index, result)`` as calls finish, reading ``prompts`` only as fast as needed.

    A failure that dooms all is raised, once the calls in flight have been yielded.
    """
    many = Many(BLOCKING, caller, prompts, output, model, extra_check, options)
    return runtime.iterate(many.as_finished(stop_if_doomed=True))


class Many(Generic[T]):
    def __init__(
        self,
        io: IO,
        caller: LLMCaller,
        prompts: Iterable[Prompt] | AsyncIterable[Prompt],
        output: Any,
        model: str,
        check: Check[T] | None,
        options: dict[str, Any],
        batch: bool = False,
    ) -> None:
        if isinstance(prompts, str | bytes | os.PathLike | Mapping):
            raise ConfigError(f"prompts must be a list of prompts, not a {type(prompts).__name__}.")
        self.io = io
        self.prompts = prompts
        self.batch = batch
        self.progress = options.pop("progress", None)
        self.concurrency = count("concurrency", options.pop("concurrency", CONCURRENCY), 1)
        self.plan = typed_plan(caller, output, model, check, options)
        self.doom: TrueupError | None = None

    async def in_order(self) -> list[Result[T]]:
        async with aclosing(self.as_finished(stop_if_doomed=False)) as finished:
            results = {index: result async for index, result in finished}
        return [results[index] for index in range(len(results))]

    async def as_finished(
        self, stop_if_doomed: bool
    ) -> AsyncGenerator[tuple[int, Result[T]], None]:
        total = len(self.prompts) if isinstance(self.prompts, Sized) else None
        prompts = _each(self.prompts)
        pool, running, index, more, is_reading = self.pool(), 0, -1, True, False
        outcome: Any
        # An async source can keep us waiting, so it is read beside the calls, as one of them.
        reader = pool if isinstance(self.prompts, AsyncIterable) else None
        try:
            with progress_bar(total, self.progress) as advance:
                while running or (more and not (self.doom and stop_if_doomed)):
                    wanted = more and not is_reading and not (self.doom and stop_if_doomed)
                    if not wanted or running >= pool.size or pool.has_finished:
                        number, outcome = await pool.finished()
                    elif isinstance(reader, Tasks):
                        reader.watch(_READ, anext(prompts, _END))
                        is_reading = True
                        continue
                    else:
                        number, outcome = _READ, await anext(prompts, _END)
                    if number != _READ:
                        running -= 1
                        self.doom = self.doom or _doom_of(outcome)
                    elif outcome is _END:
                        more = False
                        continue
                    else:
                        is_reading, number = False, (index := index + 1)
                        if isinstance(outcome := await self.begin(outcome), Call):
                            pool.start(number, outcome)
                            running += 1
                            continue
                    advance(outcome)
                    yield number, outcome
        finally:
            await pool.close()
            await prompts.aclose()
        if self.doom and stop_if_doomed:
            raise self.doom

    def pool(self) -> Pool:
        if self.batch and self.plan.mode != "replay":
            from trueup.calls.batch import Batches

            return Batches(self.io, self.plan)
        return (Threads if self.io is BLOCKING else Tasks)(self.concurrency)

    async def begin(self, prompt: Prompt) -> Call[T] | Result[T]:
        """The result if it can be had at once, else the call to run."""
        try:
            call = self.plan.call(prompt)
        except ConfigError as error:
            return Failed(error)
        # A hand-over to the pool costs more than a replay from a file.
        call.has_looked = self.doom is not None or type(call.store) is FileStore
        result = await call.replay(self.io) if call.has_looked else None
        if result is None and self.doom is not None:
            result = Failed(copy.copy(self.doom))
        return call if result is None else call.account(result)


_END: Any = object()
_READ = -1


def _doom_of(result: Result[Any]) -> TrueupError | None:
    error = result.error
    if isinstance(error, BudgetExceeded):  # one prompt can be too large while others fit
        return error if error.is_used_up else None
    return error if error is not None and error.kind in DOOMING else None


async def _each(prompts: Iterable[Prompt] | AsyncIterable[Prompt]) -> AsyncGenerator[Prompt, None]:
    if isinstance(prompts, AsyncIterable):
        async for prompt in prompts:
            yield prompt
    else:
        for prompt in prompts:
            yield prompt
