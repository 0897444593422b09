"""The calls of ``trueup`` under the same names, for asyncio. They share callers and recordings.

An ``extra_check`` or a ``validate`` function may be ``async`` here.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeVar, Unpack

from trueup.calls.call import Plan
from trueup.calls.functions import Check, try_call, typed_plan
from trueup.calls.io import SUSPENDING
from trueup.calls.loop import TextContract
from trueup.calls.many import Many, ManyOptions
from trueup.calls.options import CallOptions
from trueup.calls.prompt import Prompt
from trueup.calls.stream import AsyncStream
from trueup.result import Result

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.schema import Output

T = TypeVar("T")


async def call(
    caller: LLMCaller, prompt: Prompt, model: str = "default", **options: Unpack[CallOptions]
) -> str:
    """``caller.call``: ask for plain text."""
    plan: Plan[str] = Plan(caller, TextContract(None), model, options)
    return (await plan.call(prompt).finish(SUSPENDING)).unwrap()


async def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[CallOptions],
) -> T:
    plan = typed_plan(caller, output, model, extra_check, options)
    return (await plan.call(prompt).finish(SUSPENDING)).unwrap()


async def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[CallOptions],
) -> Result[T]:
    return await try_call(SUSPENDING, caller, prompt, output, model, extra_check, options)


async def repair_loop(
    caller: LLMCaller,
    messages: Prompt,
    validate: Callable[[str], Awaitable[T]] | Callable[[str], T],
    model: str = "default",
    **options: Unpack[CallOptions],
) -> T:
    plan: Plan[T] = Plan(caller, TextContract(validate), model, options)
    return (await plan.call(messages).finish(SUSPENDING)).unwrap()


def stream_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[CallOptions],
) -> AsyncStream[T]:
    """Use with ``async for``, then read ``value``."""
    return AsyncStream(typed_plan(caller, output, model, extra_check, options).call(prompt))


async def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    batch: bool = False,
    **options: Unpack[ManyOptions],
) -> list[Result[T]]:
    many = Many(SUSPENDING, caller, prompts, output, model, extra_check, options, batch)
    return await many.in_order()


def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[ManyOptions],
) -> AsyncGenerator[tuple[int, Result[T]], None]:
    """Use with ``async for``."""
    many = Many(SUSPENDING, caller, prompts, output, model, extra_check, options)
    return many.as_finished(stop_if_doomed=True)
