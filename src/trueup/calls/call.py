"""One call to a model: its keys, its conversation, and its chain of fallbacks."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from pydantic_core import from_json

from trueup.attempts import Attempt, Problem
from trueup.calls import modes
from trueup.calls.events import CallEvent, Kind, hooks_for, publish
from trueup.calls.io import BLOCKING, IO
from trueup.calls.loop import EMPTY, Contract, Correction, TypedContract, repair
from trueup.calls.options import settle
from trueup.calls.prompt import Prompt, to_messages, with_instructions
from trueup.calls.replay import RECORDED_FAILURES
from trueup.calls.scope import current_scope
from trueup.calls.sending import send
from trueup.calls.step import Live, Step
from trueup.calls.visit import current_visit, governing, visits
from trueup.errors import (
    ConfigError,
    InvalidReply,
    MissingKey,
    ProviderError,
    StoreError,
    TrueupError,
)
from trueup.evidence import is_withheld
from trueup.messages import Message, Native, Reply, Request, Route
from trueup.result import Failed, Ok, Result
from trueup.runtime import run
from trueup.schema import Target
from trueup.schema.normal import normal_schema
from trueup.store import shelf
from trueup.store.files import FileStore
from trueup.store.key import Head, Key, key_head
from trueup.store.recording import Exchange, first_answer, now
from trueup.usage import Line, Usage

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.transports import Transport

T = TypeVar("T")

call_ids = count(1)


class Listener(Protocol):
    """Follows the text of a streamed call."""

    async def begin(self, native: Native | None, problems: tuple[Problem, ...]) -> None:
        """A request is about to be sent, because of ``problems`` if it is a repair."""
        ...

    async def text(self, piece: str) -> None: ...


class Plan(Generic[T]):
    """All of a call but its prompt. Raises ``ConfigError`` before anything is sent."""

    __slots__ = ("caller", "chain", "contract", "heads", "mode", "offline", "options", "target")

    def __init__(
        self, caller: LLMCaller, contract: Contract[T], model: str, given: Mapping[str, Any]
    ) -> None:
        if not hasattr(caller, "transport"):
            raise ConfigError(f"The first argument must be an LLMCaller, not {caller!r:.60}.")
        if not isinstance(model, str):
            raise ConfigError(f"model must be an alias or provider/name, not {model!r:.60}.")
        for trip in governing() if visits else ():
            caller = trip.twin(caller)
        if (scope := current_scope.get()) is not None:
            caller = scope.adopt(caller)
        self.caller = caller
        self.contract = contract
        self.options = options = settle(given)
        self.target = contract.target if isinstance(contract, TypedContract) else None
        transport = caller.transport
        self.chain: list[tuple[Transport, Route]] = [(transport, transport.resolve(model))]
        offline = getattr(transport, "offline", False)
        for other, name in caller.fallbacks:
            self.chain.append((other, other.resolve(name)))
            offline = offline and getattr(other, "offline", False)
        self.offline: bool = offline
        self.mode = modes.effective(caller.mode, offline=offline)
        self.heads: list[Head] = []
        if caller.store is not None:
            seed = caller.seed if options.seed is None else options.seed
            if scope is not None:
                seed = scope.salt(seed, options.max_repairs)
            for _, route in self.chain:
                self.heads.append(
                    _head(route, self.target, options.params_json, options.lessons, seed)
                )

    def call(self, prompt: Prompt) -> Call[T]:
        return Call(self, to_messages(prompt, self.options.system))

    def request(self, transport: Transport, route: Route, messages: tuple[Message, ...]) -> Request:
        """The first request, with the lessons and the format section added to the prompt."""
        target, options = self.target, self.options
        native: Native | None = None
        sections = [lessons_section(options.lessons)] if options.lessons else []
        if target is not None:
            native = transport.native(route, target) if hasattr(transport, "native") else None
            if native is None or not native.shown:
                sections.append(target.derive(_format_section, bool(native and native.wrapped)))
        messages = with_instructions(messages, "\n\n".join(sections))
        timeout = options.timeout or self.caller.timeout
        return Request(route, messages, options.params, target, native, timeout=timeout)


class Call(Step[T]):
    listener: Listener | None = None

    def __init__(self, plan: Plan[T], messages: tuple[Message, ...]) -> None:
        self.plan = plan
        self.caller = caller = plan.caller
        self.messages = messages
        self.store = caller.store
        self.mode = plan.mode
        self.evidence = caller.evidence
        self.contract = plan.contract
        self.max_repairs = plan.options.max_repairs
        self.keys = [Key(head, messages) for head in plan.heads]
        self.id = next(call_ids)
        self.scope = current_scope.get()
        self.visit = current_visit.get()
        self.link = 0  # the place in the chain of the model that is being asked
        self.spent: list[Line] = []
        self.hooks = hooks_for(caller.on_event, plan.contract.name)

    def complete(self) -> Result[T]:
        """``finish`` for a blocking caller.

        The commonest replay, of a file's first answer with no check to await, starts no coroutine.
        """
        store, contract = self.store, self.contract
        plain = isinstance(contract, TypedContract) and contract.extra_check is None
        if plain and type(store) is FileStore and self.mode in ("auto", "replay"):
            key = self.keys[0]
            try:
                data = shelf.read(store, key.digest)
                self.has_looked = data is None and len(self.keys) == 1
                if data and (first := first_answer(data, key.digest)) and first.accepted:
                    value = contract.reread(first.accepted)
                    return self.account(self.replayed(value, key, first, data))
            except (StoreError, InvalidReply):
                pass  # the whole path looks further, and says what is wrong
        return run(self.finish(BLOCKING))

    async def finish(self, io: IO) -> Result[T]:
        """Run to the end, and account for it."""
        try:
            result = await self.run(io)
        except BaseException as error:
            self.emit("done", error=error, usage=Usage.of(self.spent))
            raise
        return self.account(result)

    def account(self, result: Result[T]) -> Result[T]:
        result.model = str(self.plan.chain[self.link][1])
        if result.cached:
            if self.visit is not None and self.visit.inherits(result.key, self.recorded):
                self.spent += result.usage.saved_lines
                result.cached, result.usage = False, Usage.of(self.spent)
            self.caller.meter.add(result.usage)
        if self.scope is not None:
            self.scope.note(self, result, self.caller.budget)
        if self.hooks:
            self.emit("done", usage=result.usage, cached=result.cached, error=result.error)
        return result

    def restore(self, result: Result[T], key: Key, exchange: Exchange) -> None:
        if self.caller.fallbacks:
            digests = [own.digest for own in self.keys]
            self.link = digests.index(key.digest) if key.digest in digests else 0

    def would_fail_like(self, leader: Step[Any]) -> bool:
        return (
            isinstance(leader, Call)
            and leader.caller is self.caller
            and leader.plan.options.timeout == self.plan.options.timeout
        )

    async def still_fails(self, exchange: Exchange) -> bool:
        last = exchange.attempts[-1]
        if not last.problems or last.problems == (EMPTY,) or is_withheld(last.text):
            return True
        try:
            reading = self.contract.read(Reply(last.text, last.finish), ())
            await self.contract.check(reading.value)
        except InvalidReply:
            return True
        return reading.fixes != last.fixes  # a reader that has learnt more changes no outcome

    def emit(self, kind: Kind, **facts: Any) -> None:
        if self.hooks:
            key = self.keys[self.link].digest if self.keys else None
            model = str(self.plan.chain[self.link][1])
            event = CallEvent(kind, self.id, model, key, self.store, self.plan.offline, **facts)
            publish(self.hooks, event)

    def fall_back(self, outcome: object) -> bool:
        """Whether the next model of the chain is to be asked. If so, the hooks are told."""
        is_last = self.link == len(self.plan.chain) - 1
        if is_last or not isinstance(outcome, ProviderError) or outcome.is_pending:
            return False
        self.emit("fallback", error=outcome)
        return True

    async def live(self, io: IO) -> Live[T]:
        attempts: list[Attempt] = []
        for self.link, (transport, route) in enumerate(self.plan.chain):  # noqa: B020
            start = len(attempts)
            ask = _Conversation(self, io, transport, route).ask
            outcome = await repair(ask, self.contract, self.max_repairs, attempts, str(route))
            if not self.fall_back(outcome):
                break
        result: Result[T]
        failure = None
        if isinstance(outcome, TrueupError):
            result = Failed(outcome, tuple(attempts), Usage.of(self.spent))
            if outcome.kind not in RECORDED_FAILURES:
                return Live(result)
            failure = outcome.kind, str(outcome)
        else:
            result = Ok(outcome.value, tuple(attempts), Usage.of(self.spent))
            self.accepted = outcome.json
        if not self.keys:
            return Live(result)
        key, own = self.keys[self.link], tuple(attempts[start:])
        result.key = key.digest
        usage = tuple(line for attempt in own for line in attempt.usage.lines)
        details = self.visit.pays(key.digest) if self.visit else None
        exchange = Exchange(self.accepted, failure, usage, own, self.contract.name, details, now())
        return Live(result, key, exchange)


class _Conversation:
    """The turns with one model. They are only ever appended."""

    def __init__(self, call: Call[Any], io: IO, transport: Transport, route: Route) -> None:
        self.call = call
        self.io = io
        self.transport = transport
        self.request = call.plan.request(transport, route, call.messages)
        self.raw = ""

    async def ask(self, correction: Correction | None) -> Reply:
        problems = () if correction is None else correction.problems
        if correction is not None:
            self.call.emit("repair", problems=problems)
            if not correction.is_empty:
                rejected = Message("assistant", self.raw, echo=correction.reply.echo)
                turns = (*self.request.messages, rejected, Message("user", correction.text))
                self.request = self.request._replace(messages=turns)
        try:
            reply = await send(self.call, self.io, self.transport, self.request, problems)
        except MissingKey as error:
            if visit := self.call.visit:
                error.args = (f"{error} The worker {visit.trip.worker} needs a key of its own.",)
            raise
        self.raw = reply.text
        native = self.request.native
        return _unwrapped(reply) if native is not None and native.wrapped else reply


def lessons_section(lessons: tuple[str, ...]) -> str:
    return "\n".join(["Keep to this advice:", *(f"- {lesson}" for lesson in lessons)])


def _format_section(target: Target[Any], wrapped: bool) -> str:
    from trueup.schema.format import format_section

    return format_section(target, wrapped=wrapped)


def _unwrapped(reply: Reply) -> Reply:
    """Take off the ``{"value": ...}`` that a provider needs around a root that is no object."""
    match = re.fullmatch(r'\s*\{\s*"value"\s*:(.*)\}(\s*)', reply.text, re.DOTALL)
    try:
        from_json(match[1] if match else "")
    except ValueError:
        return reply
    return reply._replace(text=match[1].strip() + match[2]) if match else reply


@lru_cache(maxsize=1024)
def _head(
    route: Route,
    target: Target[Any] | None,
    params_json: str,
    lessons: tuple[str, ...],
    seed: int | str | None,
) -> Head:
    return key_head(
        {
            **route._asdict(),
            "seed": seed,
            "params": json.loads(params_json) or None,
            "lessons": lessons or None,
            "schema": None if target is None else target.derive(normal_schema),
        }
    )
