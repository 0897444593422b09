"""``ctx``: all that a node does beyond computing goes through it."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from trueup.calls.functions import Check
from trueup.calls.io import BLOCKING, IO, SUSPENDING
from trueup.calls.loop import TextContract, TypedContract
from trueup.calls.options import CallOptions
from trueup.calls.prompt import Prompt
from trueup.flow import checkpoints, outputs
from trueup.flow.calling import ask
from trueup.flow.effects import Effect
from trueup.flow.job import Trace
from trueup.prompts.folder import decode_text
from trueup.prompts.template import PromptError
from trueup.result import Result
from trueup.runtime import run
from trueup.schema import target_for

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
Later = Coroutine[Any, Any, T]


class _Shared:
    """What needs no ``await`` in either kind of node."""

    _io: IO

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def run_id(self) -> str:
        self._trace.unreusable = "it reads ctx.run_id"
        return self._trace.sitting.run_id

    @property
    def target(self) -> str:
        """``node`` or ``node@item``."""
        return self._trace.task.target

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._trace.job.params)

    def resolve_prompt(self, name: str) -> str:
        """The text of one of the node's ``prompt_specs``."""
        if name not in self._trace.prompts:
            declared = ", ".join(self._trace.prompts) or "none"
            raise PromptError(f"There is no prompt {name!r}. Its prompt_specs are: {declared}.")
        return self._trace.prompts[name].text

    def read_text(self, path: str | os.PathLike[str]) -> str:
        """A UTF-8 file, named from the root, with no byte-order mark and with ``\\n`` line ends."""
        return decode_text(self._trace.read(path), path)

    def read_bytes(self, path: str | os.PathLike[str]) -> bytes:
        """A file, named from the root."""
        return self._trace.read(path)

    def write(self, path: str | os.PathLike[str], content: object) -> Path:
        """Write text, bytes, or anything else as JSON, atomically, to a path that it then owns."""
        return outputs.write(self._trace, path, outputs.as_bytes(self._trace, path, content))

    def checkpoint(self, name: str, payload: object = None) -> Any:
        """Pause until ``dag.approve`` answers for this payload, then return the answer."""
        return checkpoints.checkpoint(self._trace, name, payload)

    def _text(self, prompt: Prompt, check: Any, model: str, options: CallOptions) -> Later[Any]:
        return ask(self._io, self._trace, TextContract(check), prompt, model, options)

    def _typed(
        self, prompt: Prompt, output: Any, model: str, check: Any, options: Any
    ) -> Later[Result[Any]]:
        contract = TypedContract(target_for(output), check)
        return ask(self._io, self._trace, contract, prompt, model, options)

    def _effect(
        self, name: str, function: Any, arguments: Any, options: dict[str, Any], once: str | None
    ) -> Later[Any]:
        effect = Effect(self._trace, name, [arguments, sorted(options.items())], once)
        return effect.perform(self._io, partial(function, *arguments, **options))


class Context(_Shared):
    """The ``ctx`` of a ``def`` node. Its calls are those of ``trueup``, less the caller."""

    _io = BLOCKING

    def call(self, prompt: Prompt, model: str = "default", **options: Unpack[CallOptions]) -> str:
        """Ask for plain text."""
        text: str = run(self._text(prompt, None, model, options)).unwrap()
        return text

    @overload
    def call_validated(
        self,
        prompt: Prompt,
        output: TypeForm[T],
        model: str = ...,
        *,
        extra_check: Check[T] | None = ...,
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    def call_validated(
        self, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
    ) -> Any: ...
    def call_validated(
        self,
        prompt: Prompt,
        output: Any,
        model: str = "default",
        *,
        extra_check: Check[Any] | None = None,
        **options: Any,
    ) -> Any:
        """``trueup.call_validated``, with the workflow's caller."""
        return run(self._typed(prompt, output, model, extra_check, options)).unwrap()

    @overload
    def try_validated(
        self,
        prompt: Prompt,
        output: TypeForm[T],
        model: str = ...,
        *,
        extra_check: Check[T] | None = ...,
        **options: Unpack[CallOptions],
    ) -> Result[T]: ...
    @overload
    def try_validated(
        self, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
    ) -> Result[Any]: ...
    def try_validated(
        self,
        prompt: Prompt,
        output: Any,
        model: str = "default",
        *,
        extra_check: Check[Any] | None = None,
        **options: Any,
    ) -> Result[Any]:
        """``trueup.try_validated``, with the workflow's caller."""
        return run(self._typed(prompt, output, model, extra_check, options))

    def repair_loop(
        self,
        messages: Prompt,
        validate: Callable[[str], T],
        model: str = "default",
        **options: Unpack[CallOptions],
    ) -> T:
        """``trueup.repair_loop``, with the workflow's caller."""
        value: T = run(self._text(messages, validate, model, options)).unwrap()
        return value

    def effect(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        once: str | None = None,
        **options: Any,
    ) -> Any:
        """Call ``function`` once in this run, or with ``once`` once for ever, for its value."""
        return run(self._effect(name, function, arguments, options, once))


class AsyncContext(_Shared):
    """The ``ctx`` of an ``async def`` node: a ``Context`` whose calls and effects are awaited."""

    _io = SUSPENDING

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.begun_effects: list[tuple[str, Later[Any]]] = []

    async def call(
        self, prompt: Prompt, model: str = "default", **options: Unpack[CallOptions]
    ) -> str:
        text: str = (await self._text(prompt, None, model, options)).unwrap()
        return text

    @overload
    async def call_validated(
        self,
        prompt: Prompt,
        output: TypeForm[T],
        model: str = ...,
        *,
        extra_check: Check[T] | None = ...,
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    async def call_validated(
        self, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
    ) -> Any: ...
    async def call_validated(
        self,
        prompt: Prompt,
        output: Any,
        model: str = "default",
        *,
        extra_check: Check[Any] | None = None,
        **options: Any,
    ) -> Any:
        return (await self._typed(prompt, output, model, extra_check, options)).unwrap()

    @overload
    async def try_validated(
        self,
        prompt: Prompt,
        output: TypeForm[T],
        model: str = ...,
        *,
        extra_check: Check[T] | None = ...,
        **options: Unpack[CallOptions],
    ) -> Result[T]: ...
    @overload
    async def try_validated(
        self, prompt: Prompt, output: Mapping[str, Any], model: str = ..., **options: Any
    ) -> Result[Any]: ...
    async def try_validated(
        self,
        prompt: Prompt,
        output: Any,
        model: str = "default",
        *,
        extra_check: Check[Any] | None = None,
        **options: Any,
    ) -> Result[Any]:
        return await self._typed(prompt, output, model, extra_check, options)

    async def repair_loop(
        self,
        messages: Prompt,
        validate: Callable[[str], Any],
        model: str = "default",
        **options: Unpack[CallOptions],
    ) -> Any:
        return (await self._text(messages, validate, model, options)).unwrap()

    def effect(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        once: str | None = None,
        **options: Any,
    ) -> Later[Any]:
        later = self._effect(name, function, arguments, options, once)
        self.begun_effects.append((name, later))  # so that a forgotten await is not a lost effect
        return later
