"""The tool list of a step, checked: names, patterns, MCP servers and Python functions."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

from trueup import credentials
from trueup.agents.environment import is_credential
from trueup.agents.shell import CommandPattern
from trueup.errors import ConfigError


class AgentTool(StrEnum):
    """The built-in tools. Their names as plain text serve too."""

    BASH = "Bash"
    READ = "Read"
    GLOB = "Glob"
    GREP = "Grep"
    LS = "LS"
    EDIT = "Edit"
    WRITE = "Write"
    NOTEBOOK_EDIT = "NotebookEdit"
    WEB_FETCH = "WebFetch"
    WEB_SEARCH = "WebSearch"
    AGENT = "Agent"


ToolSpec: TypeAlias = AgentTool | str | Callable[..., Any]
# What the tools can do at most. "edit" reaches only files that the gate allows.
Reach: TypeAlias = Literal["none", "read", "functions", "edit", "world"]

SEARCHING = frozenset({"Glob", "Grep", "LS"})
READING = SEARCHING | {"Read"}
EDITING = frozenset({"Edit", "Write", "NotebookEdit"})

_SPEC = re.compile(r"([\w*-]+)(?:\((.+)\))?", re.DOTALL)
_SERVER = re.compile(r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*")


class Toolset:
    """``rules`` maps each built-in tool to its patterns, where ``None`` allows every use.

    ``native`` is the invoker's own name for each built-in tool that it has.
    """

    def __init__(
        self,
        specs: Iterable[ToolSpec],
        mcp: Mapping[str, Mapping[str, Any]],
        native: Mapping[str, str],
    ) -> None:
        if isinstance(specs, str) or not isinstance(specs, Iterable):
            raise ConfigError(f"tools must be a list, such as ['Read', 'Grep'], not {specs!r}.")
        self.mcp = _checked_servers(mcp)
        self.native = native
        self.rules: dict[str, list[str | None]] = {}
        self.mcp_tools: set[str] = set()  # mcp__server__tool, or mcp__server for all of them
        self.functions: dict[str, Callable[..., Any]] = {}
        self._spellings: dict[str, str] = {}
        for spec in specs:
            if isinstance(spec, str):
                self._add(str(spec).strip())
            elif not callable(spec) or not getattr(spec, "__name__", "").isidentifier():
                raise ConfigError(f"A tool is a name or a named function, not {spec!r}.")
            elif self.functions.setdefault(spec.__name__, spec) != spec:
                raise ConfigError(f"Two tools are named {spec.__name__}.")
        for server in self.mcp.keys() - {name.split("__")[1] for name in self.mcp_tools}:
            raise ConfigError(
                f"No tool of the MCP server {server!r} is allowed. Add 'mcp__{server}' to tools "
                f"for all of them, or 'mcp__{server}__NAME' for one."
            )

    @property
    def specs(self) -> tuple[str, ...]:
        """The built-in and MCP tools, in one spelling and one order."""
        rules = ((name, pattern) for name, patterns in self.rules.items() for pattern in patterns)
        named = {name if pattern is None else f"{name}({pattern})" for name, pattern in rules}
        return tuple(sorted(named | self.mcp_tools))

    @property
    def reach(self) -> Reach:
        names = self.rules.keys() - {"Agent"}  # a subagent passes the same gate
        if self.mcp or names - READING - EDITING:
            return "world"
        if self.functions:
            return "functions"
        return "edit" if names & EDITING else "read" if names else "none"

    def canonical(self, name: str) -> str:
        """The common name of a tool that an invoker calls ``name``."""
        return next((common for common, own in self.native.items() if own == name), name)

    def spelling(self, name: str) -> str:
        """A tool's name as the user wrote it."""
        return self._spellings.get(name, name)

    def _add(self, spec: str) -> None:
        match = _SPEC.fullmatch(spec)
        given, pattern = match.groups() if match else (spec, None)
        if match and given.startswith("mcp__") and pattern is None:
            if given.split("__")[1] not in self.mcp:
                raise ConfigError(f"The tool {spec!r} needs its server to be given in mcp=.")
            self.mcp_tools.add(given.removesuffix("__*"))
            return
        name = self.canonical(given)
        if name not in self.native:
            raise ConfigError(_unknown(spec, self.native))
        is_domain = spec.startswith("WebFetch(domain:")
        if pattern is not None and name == "Bash":
            CommandPattern.parse(pattern)
        elif pattern is not None and name not in READING | EDITING and not is_domain:
            raise ConfigError(
                f"{spec!r} is not a pattern that can be enforced. Use Bash(command:*), a "
                "file tool with a glob such as Edit(docs/**), or WebFetch(domain:NAME)."
            )
        self._spellings[name] = given
        self.rules.setdefault(name, []).append(pattern)


def _unknown(spec: str, native: Mapping[str, str]) -> str:
    from difflib import get_close_matches

    if not native:
        return f"A model's tools are Python functions. For {spec!r}, use cli_invoker or pi_invoker."
    names = {name.lower(): name for name in native}
    close = get_close_matches(spec.partition("(")[0].lower(), names, 1)
    hint = f" Did you mean {names[close[0]]!r}?" if close else ""
    return f"This invoker has no tool {spec!r}.{hint} It has: {', '.join(native)}."


def _checked_servers(servers: Any) -> Mapping[str, Mapping[str, Any]]:
    shape = 'mcp maps a name to {"command": ..., "args": [...]} or to {"url": ...}'
    if not isinstance(servers, Mapping):
        raise ConfigError(f"{shape}; found {type(servers).__name__}.")
    for name, server in servers.items():
        if not isinstance(server, Mapping) or not server.keys() & {"command", "url"}:
            raise ConfigError(f"{shape}, and {name!r} has neither.")
        if not _SERVER.fullmatch(str(name)):
            raise ConfigError(f"Name the MCP server {name!r} with letters, digits, - and _.")
        _check_fields(name, server)
        for field in ("env", "headers"):
            for key, value in server.get(field, {}).items():
                if key.lower() == "authorization" or is_credential(key, str(value)):
                    credentials.remember(str(value).removeprefix("Bearer "))
    return servers


def _check_fields(name: str, server: Mapping[str, Any]) -> None:
    kinds: dict[str, Any] = {"command": str | os.PathLike, "args": list | tuple, "url": str}
    kinds |= {"env": Mapping, "headers": Mapping}
    for field in kinds.keys() & server.keys():
        if not isinstance(server[field], kinds[field]):
            raise ConfigError(
                f"The {field} of the MCP server {name!r} is a {type(server[field]).__name__}. "
                "command and url are text, args is a list, and env and headers are dicts."
            )
    try:
        urlsplit(server.get("url", ""))
    except ValueError as error:
        raise ConfigError(f"The url of the MCP server {name!r} is not valid: {error}") from None
