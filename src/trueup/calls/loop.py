"""The repair loop. Sync, async, streamed and batched calls, and agents, all run this one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from trueup.attempts import Attempt, Problem, describe
from trueup.errors import (
    ConfigError,
    InvalidReply,
    Refused,
    RepairExhausted,
    TrueupError,
    Truncated,
)
from trueup.messages import Reply
from trueup.schema import Target
from trueup.usage import NO_USAGE


class _Replies:
    """Loads on first use, as replay needs no reader. An import in each call would cost a tenth."""

    def __getattr__(self, name: str) -> object:
        vars(self)[name] = value = getattr(import_module("trueup.replies"), name)
        return value


if TYPE_CHECKING:
    from trueup import replies
    from trueup.replies import Reading
else:
    replies = _Replies()

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

EMPTY = Problem("empty", "The reply held no answer")
MAX_COMPLAINT = 2000


class Correction(NamedTuple):
    """A rejected reply, and what to tell the model about it."""

    reply: Reply
    problems: tuple[Problem, ...]
    text: str

    @property
    def is_empty(self) -> bool:
        """There is no turn to correct, so the same request can go again."""
        return self.problems == (EMPTY,)


Ask = Callable[[Correction | None], Awaitable[Reply]]


class Contract(Protocol[T_co]):
    """What makes a reply acceptable."""

    name: str
    again: str  # the last line of a correction

    def read(self, reply: Reply, earlier: Sequence[Problem]) -> Reading[Any]:
        """Find the answer in a reply. Raises ``InvalidReply`` or ``Truncated``."""
        ...

    def reread(self, accepted: str) -> Any:
        """Read recorded text, as ``Reading.json`` gave it. Raises ``InvalidReply``."""
        ...

    async def check(self, value: Any) -> T_co:
        """Apply the user's own check to what was read. Raises ``InvalidReply``."""
        ...


class TypedContract(Generic[T]):
    """JSON of a type, which also passes ``extra_check``."""

    again = "Answer again with the whole corrected JSON, and nothing else."

    def __init__(self, target: Target[T], extra_check: Callable[[T], object] | None) -> None:
        self.target = target
        self.name = target.name
        self.extra_check = extra_check
        self.reread = target.validate

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypedContract) and (
            (self.target, self.extra_check) == (other.target, other.extra_check)
        )

    def read(self, reply: Reply, earlier: Sequence[Problem]) -> Reading[T]:
        return replies.read_reply(reply.text, self.target, reply.finish, earlier)

    async def check(self, value: T) -> T:
        if self.extra_check is not None and await _apply(self.extra_check, value) is False:
            # Passing this over would accept the very values that the check was meant to stop.
            raise ConfigError(
                "extra_check returned False. To reject a value, raise ValueError with a reason "
                "that the model can act on; to accept it, return nothing."
            )
        return value


class TextContract(Generic[T]):
    """Any text, or text that ``validate`` turns into a value."""

    name = "text"
    again = "Answer again in full, with these problems corrected."

    def __init__(self, validate: Callable[[str], Any] | None) -> None:
        self.validate = validate

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextContract) and self.validate == other.validate

    def read(self, reply: Reply, earlier: Sequence[Problem]) -> Reading[str]:
        if reply.finish == "length":
            raise Truncated("The reply was cut by the token cap.")
        text = replies.answer_text(reply.text)
        return replies.Reading(text, text, () if text == reply.text else ("reasoning",))

    def reread(self, accepted: str) -> str:
        return accepted

    async def check(self, value: Any) -> T:
        checked: T = value if self.validate is None else await _apply(self.validate, value)
        return checked


async def repair(
    ask: Ask, contract: Contract[T], max_repairs: int, attempts: list[Attempt], model: str
) -> Reading[T] | TrueupError:
    """Ask until a reply is accepted, at most ``1 + max_repairs`` times, adding to ``attempts``.

    A failure of the exchange is returned. What is raised comes from the user's own code.
    """
    correction = None
    earlier: tuple[Problem, ...] = ()
    for number in range(1, max_repairs + 2):
        try:
            reply = await ask(correction)
        except TrueupError as error:
            return error
        attempt = Attempt(reply.text, reply.finish, (), (), reply.usage or NO_USAGE, model)
        attempts.append(attempt)
        if reply.finish in ("refusal", "content_filter"):
            return _refused(reply, model)
        fixes: tuple[str, ...] = ()
        try:
            if reply.finish != "length" and not replies.answer_text(reply.text).strip():
                raise InvalidReply([EMPTY])
            try:
                reading = contract.read(reply, earlier)
            except Truncated:
                return _truncated(reply, model)
            fixes = reading.fixes
            value = await contract.check(reading.value)
        except InvalidReply as rejection:
            fixes = fixes or getattr(rejection, "fixes", ())
            attempts[-1] = attempt._replace(problems=rejection.problems, fixes=fixes)
            earlier += rejection.problems
            unchanged = correction is not None and correction.reply.text == reply.text
            text = _correction(number, max_repairs, rejection.problems, unchanged, contract.again)
            correction = Correction(reply, rejection.problems, text)
        else:
            if fixes:
                attempts[-1] = attempt._replace(fixes=fixes)
            return replies.Reading(value, reading.json, fixes)
    return RepairExhausted(
        f"{model} gave no valid {contract.name} in {max_repairs + 1} "
        f"{'attempts' if max_repairs else 'attempt'}. The last was rejected for:\n"
        f"{describe(attempts[-1].problems)}\n"
        "Each reply is in the error's .attempts. Make the prompt or the field descriptions "
        "clearer, or raise max_repairs."
    )


async def _apply(function: Callable[[Any], Any], value: Any) -> Any:
    """Call the user's check. Only a ``ValueError`` is a rejection."""
    try:
        outcome = function(value)
        return await outcome if hasattr(outcome, "__await__") else outcome
    except InvalidReply:
        raise
    except ValueError as error:
        complaint = str(error) or "The answer did not pass a check"
        if len(complaint) > MAX_COMPLAINT:
            complaint = f"{complaint[:MAX_COMPLAINT]}…"
        raise InvalidReply([Problem("check", complaint)]) from error


def _correction(
    number: int, limit: int, problems: Sequence[Problem], unchanged: bool, again: str
) -> str:
    verdict = "is unchanged from the one before, and was" if unchanged else "was"
    return (
        f"Correction {number} of {limit}. Your reply {verdict} rejected:\n"
        f"{describe(problems)}\n{again}"
    )


def _refused(reply: Reply, model: str) -> Refused:
    what = "refused" if reply.finish == "refusal" else "was stopped by the content filter"
    return Refused(f"{model} {what}: {reply.text[:300]!r}" if reply.text else f"{model} {what}.")


def _truncated(reply: Reply, model: str) -> Truncated:
    when = f"after {len(reply.text)} characters" if reply.text else "before the answer began"
    return Truncated(
        f"The reply of {model} was cut by the token cap {when}. Raise max_tokens, or ask for less."
    )
