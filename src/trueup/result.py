"""The outcome of a call or an agent step, with failure as a value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Never, TypeAlias, TypeVar

from trueup.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from trueup.attempts import Attempt
    from trueup.errors import TrueupError

T = TypeVar("T")

# mypy takes this as true. Pyright does not narrow on `if result.ok`, so it is told instead that
# the side which is absent has no type.
MYPY = False


class Denial(NamedTuple):
    """A tool call that an agent was not allowed to make, and what it was told."""

    tool: str
    input: Mapping[str, Any]
    reason: str


class _Result(Generic[T]):
    """``ok`` tells whether there is a ``value`` or an ``error``.

    ``unwrap()`` gives the value or raises the error. ``attempts`` holds each raw reply.
    ``usage`` is what this call spent: for a replay (``cached``) that is nothing, and
    ``usage.saved`` is what the recording cost. ``model`` is who answered, and ``key`` names the
    recording. ``tool_counts``, ``denials``, ``session`` and ``salvage`` come from agent steps.
    """

    usage: Usage = NO_USAGE
    cached: bool = False
    model: str = ""
    key: str | None = None
    tool_counts: Mapping[str, int] = MappingProxyType({})
    denials: tuple[Denial, ...] = ()
    session: Any = None
    salvage: T | None = None
    _attempts: tuple[Attempt, ...] | Callable[[], tuple[Attempt, ...]] = ()

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        # A replay decodes its attempts only if they are read.
        if callable(self._attempts):
            self._attempts = self._attempts()
        return self._attempts

    def summary(self) -> dict[str, Any]:
        """All but the value, as JSON data."""
        error = getattr(self, "error", None)
        return {
            "error": error and {"kind": error.kind, "message": str(error)},
            "attempts": len(self.attempts),
            "usage": self.usage.as_dict(),
            "cached": self.cached,
            "model": self.model,
            "key": self.key,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_attempts": self.attempts}


class Ok(_Result[T]):
    ok: Literal[True] = True
    if MYPY:
        error: None = None
    else:
        error: Never = None

    def __init__(
        self,
        value: T,
        attempts: tuple[Attempt, ...] | Callable[[], tuple[Attempt, ...]],
        usage: Usage,
    ) -> None:
        self.value = value
        self._attempts = attempts
        self.usage = usage

    def unwrap(self) -> T:
        """The value. On a failed result, this raises the error."""
        return self.value

    def __bool__(self) -> Literal[True]:
        return True

    def __repr__(self) -> str:
        return f"Result(ok=True, value={self.value!r}, cached={self.cached})"


class Failed(_Result[T]):
    ok: Literal[False] = False
    if MYPY:
        value: None = None
    else:
        value: Never = None

    def __init__(
        self, error: TrueupError, attempts: tuple[Attempt, ...] = (), usage: Usage = NO_USAGE
    ) -> None:
        self.error = error
        self._attempts = error.attempts = attempts
        self.usage = error.usage = usage

    def unwrap(self) -> T:
        raise self.error

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return f"Result(ok=False, error={self.error!r}, cached={self.cached})"


if TYPE_CHECKING:
    Result: TypeAlias = Ok[T] | Failed[T]  # a union, so that `if result.ok` narrows it
else:
    Result = _Result  # a class, so that isinstance works
