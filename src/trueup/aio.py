"""The calls of ``trueup`` under the same names, for asyncio. They share callers and recordings.

An ``extra_check`` or a ``validate`` function may be ``async`` here.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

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
    from typing_extensions import TypeForm

    from trueup.agents.task import AgentOptions
    from trueup.calls.caller import LLMCaller

__all__ = [
    "agent",
    "call",
    "call_many",
    "call_validated",
    "iter_many",
    "repair_loop",
    "stream_validated",
    "try_validated",
]

T = TypeVar("T")


async def call(
    caller: LLMCaller, prompt: Prompt, model: str = "default", **options: Unpack[CallOptions]
) -> str:
    """``caller.call``: ask for plain text."""
    plan: Plan[str] = Plan(caller, TextContract(None), model, options)
    return (await plan.call(prompt).finish(SUSPENDING)).unwrap()


@overload
async def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> T: ...
@overload
async def call_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> Any: ...
async def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Any:
    """``trueup.call_validated``, awaitable."""
    plan = typed_plan(caller, output, model, extra_check, options)
    return (await plan.call(prompt).finish(SUSPENDING)).unwrap()


@overload
async def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> Result[T]: ...
@overload
async def try_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> Result[Any]: ...
async def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Result[Any]:
    """``trueup.try_validated``, awaitable."""
    return await try_call(SUSPENDING, caller, prompt, output, model, extra_check, options)


async def repair_loop(
    caller: LLMCaller,
    messages: Prompt,
    validate: Callable[[str], Awaitable[T]] | Callable[[str], T],
    model: str = "default",
    **options: Unpack[CallOptions],
) -> T:
    """``trueup.repair_loop``, awaitable."""
    plan: Plan[T] = Plan(caller, TextContract(validate), model, options)
    return (await plan.call(messages).finish(SUSPENDING)).unwrap()


@overload
def stream_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> AsyncStream[T]: ...
@overload
def stream_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> AsyncStream[Any]: ...
def stream_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> AsyncStream[Any]:
    """``trueup.stream_validated``. Use with ``async for``, then read ``value``."""
    return AsyncStream(typed_plan(caller, output, model, extra_check, options).call(prompt))


@overload
async def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    batch: bool = ...,
    **options: Unpack[ManyOptions],
) -> list[Result[T]]: ...
@overload
async def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Mapping[str, Any],
    model: str = ...,
    **options: Any,
) -> list[Result[Any]]: ...
async def call_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    batch: bool = False,
    **options: Any,
) -> list[Result[Any]]:
    """``trueup.call_many``, awaitable."""
    many = Many(SUSPENDING, caller, prompts, output, model, extra_check, options, batch)
    return await many.in_order()


@overload
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[ManyOptions],
) -> AsyncGenerator[tuple[int, Result[T]], None]: ...
@overload
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Mapping[str, Any],
    model: str = ...,
    **options: Any,
) -> AsyncGenerator[tuple[int, Result[Any]], None]: ...
def iter_many(
    caller: LLMCaller,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> AsyncGenerator[tuple[int, Result[Any]], None]:
    """``trueup.iter_many``, for ``async for``."""
    many = Many(SUSPENDING, caller, prompts, output, model, extra_check, options)
    return many.as_finished(stop_if_doomed=True)


@overload
async def agent(
    prompt: Prompt,
    *,
    output: None = None,
    extra_check: Check[str] | None = None,
    **options: Unpack[AgentOptions],
) -> Result[str]: ...
@overload
async def agent(
    prompt: Prompt,
    *,
    output: TypeForm[T],
    extra_check: Check[T] | None = None,
    **options: Unpack[AgentOptions],
) -> Result[T]: ...
@overload
async def agent(prompt: Prompt, *, output: Mapping[str, Any], **options: Any) -> Result[Any]: ...
async def agent(
    prompt: Prompt, *, output: Any = None, extra_check: Any = None, **options: Any
) -> Any:
    """``trueup.agent``. Cancelling stops it, and the ``CancelledError`` has its ``.result``."""
    from trueup.agents.step import AgentStep
    from trueup.agents.task import Task

    return await AgentStep[Any](Task(prompt, output, options), extra_check).finish(SUSPENDING)
