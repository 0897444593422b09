"""The permission gate: whether one tool call is within a step's allowlist and folders."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trueup.agents import shell
from trueup.agents.reads import Reads, digest_of, matches
from trueup.agents.tools import EDITING, READING, SEARCHING, Toolset
from trueup.runtime import is_guarded
from trueup.settings import STATE

# Writing here would run code later, or alter receipts.
_PROTECTED = frozenset({".git", STATE})


class Gate:
    """``readable`` holds the CLI's own folders to allow, and ``skills`` the project's.

    If ``opened`` is set, it collects the digest that each file had when it was first read.
    """

    def __init__(self, tools: Toolset, cwd: Path, reads: Reads | None = None) -> None:
        self.tools = tools
        self.cwd = cwd
        self.reads = reads
        self._is_guarded = is_guarded.get()
        self.readable: list[Path] = []
        self.skills: list[Path] = []
        self.opened: dict[Path, str | None] | None = None

    def objection(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """Why the call may not run, in words for the agent."""
        tools = self.tools
        server = "__".join(tool.split("__")[:2])
        if tool in tools.functions or {tool, server} & tools.mcp_tools:
            return None
        if tool not in tools.rules:
            return f"{tool} is not among the tools of this step."
        patterns = [pattern for pattern in tools.rules[tool] if pattern is not None]
        if len(patterns) < len(tools.rules[tool]):
            patterns = []
        allowed = ", ".join(f"{tool}({pattern})" for pattern in patterns)
        try:
            if tool in READING or tool in EDITING:
                return self._file_objection(tool, input, patterns, f"Only {allowed} is allowed.")
            if tool == "Agent" and input.get("isolation"):
                return "A subagent has to work in this folder."
            if tool == "WebFetch" and patterns:
                url = str(input.get("url"))
                is_listed = "\\" not in url and f"domain:{urlsplit(url).hostname}" in patterns
                return None if is_listed else f"Only {allowed} is allowed."
        except (ValueError, OSError) as error:
            return f"That is not a usable path or address: {error}"
        if patterns and not shell.is_allowed(str(input.get("command", "")), patterns):
            return f"Only {allowed} is allowed, with no variable, substitution or redirection."
        return None

    def _file_objection(
        self, tool: str, input: Mapping[str, Any], patterns: Sequence[str], unlisted: str
    ) -> str | None:
        given = [str(input[f]) for f in ("file_path", "notebook_path", "path") if input.get(f)]
        if tool == "Glob":  # its pattern can name a folder too
            glob = str(input.get("pattern", ""))
            if ".." in glob or any(start in glob for start in ("{/", ",/", "{~", ",~")):
                return "Give the folder as path, and a pattern that stays inside it."
            if glob.startswith(("/", "~")):
                given.append(glob)
        for path in {place for text in given or ["."] for place in self._places(text)}:
            inside = path.is_relative_to(self.cwd)
            if tool in EDITING and not inside:
                return f"{path} is outside the working folder, {self.cwd}."
            if tool in EDITING and _PROTECTED & set(
                os.path.relpath(path, self.cwd).lower().split("/")
            ):
                return f"{path} is in a folder that may not be edited."
            if tool in EDITING and self._is_off_limits(tool, path):
                return f"{path} controls the workflow that runs this step, and may not be edited."
            if tool in READING and any(map(path.is_relative_to, self.readable)):
                continue
            if tool in READING and any(map(path.is_relative_to, self.skills)):
                self._note(path)
                continue
            if not inside and not (self.reads and self.reads.admits(path)):
                return f"{path} is outside the working folder, {self.cwd}."
            whole = tool in SEARCHING and not path.is_file()
            if patterns and not any(matches(self.cwd, glob, path, whole) for glob in patterns):
                return unlisted
            if tool in READING:
                self._note(path)
        return None

    def _is_off_limits(self, tool: str, path: Path) -> bool:
        """A guarded file is, unless a rule names that very file."""
        named = (self.cwd / pattern for pattern in self.tools.rules[tool] if pattern)
        return self._is_guarded is not None and path not in named and self._is_guarded(path)

    def _note(self, path: Path) -> None:
        if self.opened is not None and path not in self.opened and not path.is_dir():
            self.opened[path] = digest_of(path)

    def _places(self, text: str) -> set[Path]:
        """Where a path can lead. CLIs differ in how they amend it, and when they follow links."""
        if text.startswith("file:"):
            raise ValueError("give a path, not a URL")
        places = set()
        for spelling in _spellings(text):
            path = os.path.join(self.cwd, os.path.expanduser(spelling))
            for each in (path, os.path.normpath(path)):
                if spelling in (text, text.strip()) or os.path.lexists(each):
                    places.add(Path(os.path.realpath(each)))
        return places


def _spellings(path: str) -> set[str]:
    """For a name that is not found, CLIs try the ways in which macOS would write it."""
    found = {path, path.strip(), re.sub("[\u00a0\u2000-\u200a\u202f\u205f\u3000]", " ", path)}
    found |= {re.sub(r"(?i) (?=[AP]M\.)", "\u202f", each) for each in found}
    found |= {unicodedata.normalize(form, each) for each in found for form in ("NFC", "NFD")}
    return found | {each.replace("'", "\u2019") for each in found}
