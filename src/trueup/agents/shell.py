"""Decides whether a shell command is one that a pattern allows.

Only a plain subset of the shell's language is understood, and all else is refused.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from trueup.errors import ConfigError

_WORD = r"""(?:[\w@%+=:,./^~*?\[\]-]|'[^'\0]*'|"[^"$`\\!\0]*")++"""
_TOKEN = re.compile(rf"[ \t]*(?:2>&1(?![^ \t;|&])|(?P<then>&&|\|\||[;|\n])|(?P<word>{_WORD}))")


class CommandPattern(NamedTuple):
    words: list[str]
    is_prefix: bool

    @classmethod
    def parse(cls, pattern: str) -> CommandPattern:
        """``git status`` is that command alone. ``git status:*`` may have more arguments."""
        is_prefix = pattern.endswith((":*", " *"))
        start = pattern[:-2] if is_prefix else pattern
        found = commands_in(start)
        if found is None or len(found) != 1 or "*" in start:
            raise ConfigError(
                f"Bash({pattern}) cannot be enforced. Give one plain command, such as "
                "Bash(make test), or its first words, such as Bash(git status:*)."
            )
        return cls(found[0], is_prefix)

    def allows(self, words: list[str]) -> bool:
        return self.words == (words[: len(self.words)] if self.is_prefix else words)


def is_allowed(command: str, patterns: Sequence[str]) -> bool:
    """Whether each command of a list or pipeline fits some pattern."""
    parsed = [CommandPattern.parse(pattern) for pattern in patterns]
    found = commands_in(command)
    return bool(found) and all(any(p.allows(words) for p in parsed) for words in found or ())


def commands_in(text: str) -> list[list[str]] | None:
    """The words of each command, or ``None`` if it substitutes, redirects or groups."""
    text, at = text.strip(" \t\n"), 0
    commands: list[list[str]] = [[]]
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            return None
        if token["then"]:
            commands.append([])
        elif token["word"]:
            commands[-1] += shlex.split(token["word"])
        at = token.end()
    return [words for words in commands if words]
