"""One reply of an exchange, and what was wrong with it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from trueup.messages import Finish
from trueup.usage import NO_USAGE, Usage

MAX_DESCRIBED = 20
MAX_QUOTED = 120


class Problem(NamedTuple):
    """One reason to reject a reply: where, what was expected, and what came.

    ``code`` names the kind of problem, as pydantic's error types do. ``path`` is empty for the
    reply as a whole, and ``got`` is ``None`` where there is nothing to quote.
    """

    code: str
    message: str
    path: tuple[str | int, ...] = ()
    got: str | None = None

    @property
    def where(self) -> str:
        """The path as text, such as ``items[2].price``."""
        return "".join(map(_step, self.path)).removeprefix(".")

    def __str__(self) -> str:
        text = f"{self.where}: {self.message}" if self.path else self.message
        return text if self.got is None else f"{text} (got {self.got})"


class Attempt(NamedTuple):
    """One raw reply. It was accepted if ``problems`` is empty and the call succeeded."""

    text: str
    finish: Finish = "stop"
    problems: tuple[Problem, ...] = ()
    fixes: tuple[str, ...] = ()
    usage: Usage = NO_USAGE
    model: str = ""


def quote(value: object) -> str:
    """A value as short JSON text, for ``Problem.got``. A cut is marked."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}…"


def describe(problems: Sequence[Problem]) -> str:
    """The problems as a list of bounded length."""
    lines = [f"- {problem}" for problem in problems[:MAX_DESCRIBED]]
    if len(problems) > MAX_DESCRIBED:
        lines.append(f"- and {len(problems) - MAX_DESCRIBED} more problems")
    return "\n".join(lines)


def _step(part: str | int) -> str:
    return f".{part}" if isinstance(part, str) and part.isidentifier() else f"[{quote(part)}]"
