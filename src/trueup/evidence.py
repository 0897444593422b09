"""How much of what was said is kept in all that trueup stores. Retention, not encryption."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from hashlib import sha256
from typing import Any, Literal, TypeAlias, get_args

from trueup.errors import ConfigError

Level: TypeAlias = Literal["full", "redacted", "hash_only"]
LEVELS: tuple[Level, ...] = get_args(Level)

_WITHHELD = re.compile(r"\[sha256:([0-9a-f]{16})(?:, \d+ chars)?\]")


@dataclass(frozen=True, slots=True)
class EvidencePolicy:
    """``redacted`` keeps structure and sizes, with digests for text; ``hash_only`` keeps digests.

    The accepted answer is always kept, because replay needs it.
    """

    request: Level = "full"
    response: Level = "full"
    stderr: Level = "full"
    trajectory: Level = "full"

    def __post_init__(self) -> None:
        for level in astuple(self):
            if level not in LEVELS:
                raise ConfigError(f"{level!r} is no level of evidence. Use {', '.join(LEVELS)}.")

    @property
    def strictest(self) -> Level:
        """For text that can quote any of the four, as an error's message can."""
        return stricter(*astuple(self))

    @property
    def content(self) -> Level:
        """For what can hold a prompt or a reply, as a node's result can."""
        return stricter(self.request, self.response)

    @property
    def conversation(self) -> Level:
        """For a transcript, which also holds each tool call and its result."""
        return stricter(self.content, self.trajectory)

    def __and__(self, other: EvidencePolicy) -> EvidencePolicy:
        """The policy that keeps only what both keep."""
        return EvidencePolicy(*map(stricter, astuple(self), astuple(other)))


FULL = EvidencePolicy()


def policy_of(given: EvidencePolicy | Level | None) -> EvidencePolicy:
    """A level stands for a policy with that level throughout."""
    if given is None or isinstance(given, EvidencePolicy):
        return given or FULL
    return EvidencePolicy(given, given, given, given)


def stricter(*levels: Level) -> Level:
    return max(levels, key=LEVELS.index)


def kept(text: str, level: Level) -> str:
    """The text, or the mark that stands for it."""
    if level == "full" or not text:
        return text
    if mark := _WITHHELD.fullmatch(text):
        return text if level == "redacted" else f"[sha256:{mark[1]}]"
    digest = sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"[sha256:{digest}, {len(text)} chars]" if level == "redacted" else f"[sha256:{digest}]"


def kept_data(data: Any, level: Level) -> Any:
    """JSON data with ``kept`` applied to each string that is not a key."""
    if isinstance(data, Mapping):
        return {name: kept_data(value, level) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [kept_data(item, level) for item in data]
    return kept(data, level) if isinstance(data, str) else data


def is_withheld(text: str) -> bool:
    return _WITHHELD.fullmatch(text) is not None
