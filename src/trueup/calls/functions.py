"""The blocking functions for one call. ``trueup.aio`` has their awaitable twins."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack

from trueup.calls.call import Plan
from trueup.calls.io import BLOCKING, IO
from trueup.calls.loop import TextContract, TypedContract
from trueup.calls.options import CallOptions
from trueup.calls.prompt import Prompt
from trueup.errors import ConfigError
from trueup.result import Failed, Result
from trueup.runtime import run
from trueup.schema import target_for

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.schema import Output

T = TypeVar("T")
Check: TypeAlias = Callable[[T], object]


def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[CallOptions],
) -> T:
    """Ask for a value of ``output``: any type that pydantic validates, or a JSON Schema dict.

    A reply that does not fit goes back with its errors, up to ``max_repairs`` times.
    ``extra_check`` rejects a value by raising ``ValueError``. Failures are ``TrueupError``.
    """
    call = typed_plan(caller, output, model, extra_check, options).call(prompt)
    return run(call.finish(BLOCKING)).unwrap()


def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Output[T],
    model: str = "default",
    *,
    extra_check: Check[T] | None = None,
    **options: Unpack[CallOptions],
) -> Result[T]:
    """``call_validated`` with failure as a value, and with the attempts and the usage."""
    return run(try_call(BLOCKING, caller, prompt, output, model, extra_check, options))


def repair_loop(
    caller: LLMCaller,
    messages: Prompt,
    validate: Callable[[str], T],
    model: str = "default",
    **options: Unpack[CallOptions],
) -> T:
    """Ask for text, and return what ``validate`` makes of it. A ``ValueError`` is sent back."""
    plan: Plan[T] = Plan(caller, TextContract(validate), model, options)
    call = plan.call(messages)
    return run(call.finish(BLOCKING)).unwrap()


def typed_plan(
    caller: LLMCaller, output: Any, model: str, check: Check[T] | None, options: CallOptions
) -> Plan[T]:
    return Plan(caller, TypedContract(target_for(output), check), model, options)


async def try_call(
    io: IO,
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str,
    check: Check[T] | None,
    options: CallOptions,
) -> Result[T]:
    try:
        call = typed_plan(caller, output, model, check, options).call(prompt)
    except ConfigError as error:
        return Failed(error)
    return await call.finish(io)
