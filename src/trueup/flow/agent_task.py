"""``AgentTask``: what the function of an agent node returns."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from trueup.errors import ConfigError
from trueup.settings import STATE

if TYPE_CHECKING:
    from trueup.agents.tools import ToolSpec
    from trueup.calls.prompt import Prompt

MAX_NAME = 1000


@dataclass(frozen=True)
class AgentTask:
    """One step of an agent, in a fresh folder that holds only ``files``.

    A file is text, bytes, the ``Path`` of a project's file, or data to write as JSON. The agent
    may write only what the globs in ``collect`` or the names in ``publish`` cover, and ``publish``
    says where in the project each goes. The node's result is the answer, or what
    ``then(answer, files)`` makes of it. ``tools`` are added to those of the node's spec.
    """

    prompt: Prompt
    _: KW_ONLY
    output: Any = None
    extra_check: Callable[[Any], object] | None = None
    files: Mapping[str, object] = field(default_factory=dict)
    collect: Sequence[str] = ()
    publish: Mapping[str, str | os.PathLike[str]] = field(default_factory=dict)
    then: Callable[[Any, dict[str, bytes]], object] | None = None
    tools: Sequence[ToolSpec] = ()
    mcp: Mapping[str, Mapping[str, Any]] | None = None
    seed: int | str | None = None

    def __post_init__(self) -> None:
        checked_names("files", self.files)
        checked_names("publish", self.publish)
        object.__setattr__(self, "collect", listed("collect", self.collect))
        object.__setattr__(self, "tools", listed("tools", self.tools, object))
        for glob in self.collect:
            _check_name("collect", glob)
        listed("The places in publish", self.publish.values(), str | os.PathLike)
        if not (self.then is None or callable(self.then)):
            raise ConfigError(f"then must be a function, not {self.then!r:.60}.")


def listed(what: str, given: object, kind: Any = str) -> tuple[Any, ...]:
    if not isinstance(given, str | Mapping) and isinstance(given, Iterable):
        items = tuple(given)
        if all(isinstance(item, kind) for item in items):
            return items
    raise ConfigError(f"{what} must be a list of names, not {given!r:.60}.")


def checked_names(what: str, files: object) -> None:
    """Raises unless they are paths that mean the same, and can all exist, on any system."""
    if not isinstance(files, Mapping):
        raise ConfigError(f"{what} must be a dict by file name, not a {type(files).__name__}.")
    seen: dict[str, str] = {}
    for name in files:
        _check_name(what, name)
        if (other := seen.setdefault(folded(name), name)) != name:
            raise ConfigError(f"{what} has {other!r} and {name!r}, which are one file on macOS.")
    for key, name in seen.items():
        while key := key.rpartition("/")[0]:
            if key in seen:
                raise ConfigError(f"{what} has {name!r}, but {seen[key]!r} is a file.")


def folded(name: str) -> str:
    """As macOS and Windows compare names, so that a workflow means the same everywhere."""
    return unicodedata.normalize("NFC", name).casefold()


def _check_name(what: str, name: object) -> None:
    is_text = isinstance(name, str) and name.isprintable() and len(name) <= MAX_NAME
    if not is_text or {"", ".", "..", ".git", STATE} & set(folded(str(name)).split("/")):
        raise ConfigError(
            f"{what} has {name!r:.80}. Give a path that stays inside the staged folder, such as "
            f"'notes/a.md', and is not in .git or {STATE}."
        )
