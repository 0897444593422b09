"""The blocking functions for one call. ``trueup.aio`` has their awaitable twins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, overload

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
    from typing_extensions import TypeForm

    from trueup.calls.caller import LLMCaller

T = TypeVar("T")
Check: TypeAlias = Callable[[T], object]


@overload
def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> T: ...
@overload
def call_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> Any: ...
def call_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Any:
    """Ask for a value of ``output``: any type that pydantic validates, or a JSON Schema dict.

    A reply that does not fit goes back with its errors, up to ``max_repairs`` times.
    ``extra_check`` rejects a value by raising ``ValueError``. Failures are ``TrueupError``.

    ``prompt`` is text, a list of parts (text, ``Path``, ``Attachment``) or a list of messages.
    ``model`` is an alias of the transport, or ``provider/name``. The options are ``system``,
    ``max_repairs``, ``lessons``, ``seed``, ``timeout``, ``temperature``, ``max_tokens``,
    ``top_p``, ``stop``, ``reasoning_effort`` and ``extra_body``: ``trueup docs api#CallOptions``.
    """
    call = typed_plan(caller, output, model, extra_check, options).call(prompt)
    return call.complete().unwrap()


@overload
def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: TypeForm[T],
    model: str = ...,
    *,
    extra_check: Check[T] | None = ...,
    **options: Unpack[CallOptions],
) -> Result[T]: ...
@overload
def try_validated(
    caller: LLMCaller, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
) -> Result[Any]: ...
def try_validated(
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str = "default",
    *,
    extra_check: Check[Any] | None = None,
    **options: Any,
) -> Result[Any]:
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
    return call.complete().unwrap()


def typed_plan(
    caller: LLMCaller, output: Any, model: str, check: Check[T] | None, options: Mapping[str, Any]
) -> Plan[T]:
    return Plan(caller, TypedContract(target_for(output), check), model, options)


async def try_call(
    io: IO,
    caller: LLMCaller,
    prompt: Prompt,
    output: Any,
    model: str,
    check: Check[T] | None,
    options: Mapping[str, Any],
) -> Result[T]:
    try:
        call = typed_plan(caller, output, model, check, options).call(prompt)
    except ConfigError as error:
        return Failed(error)
    return await call.finish(io)
