"""What an invoker takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from trueup.errors import ConfigError, TrueupError
from trueup.usage import Usage

if TYPE_CHECKING:
    from trueup.agents.control import Control
    from trueup.messages import Attachment, Finish
    from trueup.result import Denial
    from trueup.schema import Target


@dataclass(frozen=True, kw_only=True)
class AgentRequest:
    """One thing to ask an agent: the task, or then a correction of its answer.

    ``prompt`` is ``task`` followed by ``instructions``, which say how to answer. ``transcript``
    is what the invoker last returned for this conversation, or ``None`` for a new one. With
    ``tools_off`` no tool may run. ``control`` is the permission gate, and says when to stop.
    """

    task: str
    instructions: str = ""
    attachments: tuple[Attachment, ...] = ()
    system: str | None = None
    output: Target[Any] | None = None
    tools: tuple[str, ...] = ()
    functions: tuple[Callable[..., Any], ...] = ()
    mcp: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tools_off: bool = False
    transcript: str | None = field(default=None, repr=False)
    cwd: Path
    max_turns: int | None = None
    control: Control = field(repr=False, compare=False)

    @property
    def prompt(self) -> str:
        return f"{self.task}\n\n{self.instructions}" if self.instructions else self.task


@dataclass(frozen=True)
class AgentResponse:
    """How one request ended: with the agent's last ``text``, or with an ``error``.

    ``usage`` is that of this request alone. ``tool_counts`` and ``denials`` are for calls that did
    not go through ``request.control.permit``. ``transcript`` is any text from which the invoker
    can continue the conversation.
    """

    text: str = ""
    usage: Usage | None = None
    tool_counts: Mapping[str, int] = field(default_factory=dict)
    denials: Sequence[Denial] = ()
    transcript: str | None = field(default=None, repr=False)
    finish: Finish = "stop"
    error: TrueupError | None = None
    model: str = ""

    def __post_init__(self) -> None:
        kinds = {"text": str, "usage": Usage, "transcript": str, "error": TrueupError}
        for name, kind in kinds.items():
            value = getattr(self, name)
            if not isinstance(value, kind) and (value is not None or name == "text"):
                raise ConfigError(
                    f"An AgentResponse's {name} must be a {kind.__name__}, not {value!r:.60}."
                )


class Invoker(Protocol):
    """Runs an agent. Under ``trueup.aio``, ``invoke`` may be ``async``.

    To be recorded it also needs an ``identity``: text such as ``"myagent/model"`` that differs
    whenever its answers would. Sessions are shared by identities that agree up to the slash.
    """

    def invoke(self, request: AgentRequest, /) -> AgentResponse:
        """Answer one request. It is called again for each repair."""


class Conversation(Protocol):
    """The requests of one step. A built-in invoker keeps its process between them."""

    async def ask(self, request: AgentRequest) -> AgentResponse: ...

    async def close(self) -> str | None:
        """End whatever was started, and return the transcript."""
        ...
