"""``cli_invoker``: the claude CLI, and how it is started."""

from __future__ import annotations

import os
import re
from types import MappingProxyType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from trueup import credentials
from trueup.agents.driver import CLIInvoker
from trueup.agents.tools import AgentTool

if TYPE_CHECKING:
    from trueup.agents.control import Control
    from trueup.agents.driver import Driver
    from trueup.agents.environment import Env
    from trueup.calls.io import IO

OLDEST = (2, 1, 358)  # the gate and the plain-text prompt are tested on this one


def cli_invoker(
    bin: str | os.PathLike[str] = "claude",
    model: str | None = None,
    env: Env | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> ClaudeInvoker:
    """Drive the claude CLI, with its own login or key.

    ``env`` adds variables, credentials included, and removes those set to ``None``.
    ``cwd`` is the folder for steps that name none.
    """
    return ClaudeInvoker(bin, model, env, cwd)


class ClaudeInvoker(CLIInvoker):
    """What ``cli_invoker`` gives."""

    native_tools = MappingProxyType({str(t): str(t) for t in AgentTool if t is not AgentTool.LS})
    install = "`npm install -g @anthropic-ai/claude-code`"

    @property
    def own_variables(self) -> re.Pattern[str]:
        own = r"ANTHROPIC_\w+|CLAUDE_\w+|(?i:https?_proxy)"
        for cloud, names in (("BEDROCK", "AWS"), ("VERTEX", "GOOGLE"), ("FOUNDRY", "AZURE")):
            if self.variable(f"CLAUDE_CODE_USE_{cloud}"):
                own += rf"|{names}_\w+"
        return re.compile(own)

    @property
    def identity(self) -> str:
        """The model, and the address if ``env`` gives one. A local port is free to change."""
        model = self.model or self.variable("ANTHROPIC_MODEL") or "default"
        model = self.variable(f"ANTHROPIC_DEFAULT_{model.upper()}_MODEL") or model
        address = credentials.public_url(self.env.get("ANTHROPIC_BASE_URL") or "")
        is_local = urlsplit(address).hostname in ("127.0.0.1", "localhost", "::1")
        return f"claude/{model}@{address}" if address and not is_local else f"claude/{model}"

    def converse(self, io: IO, control: Control) -> Driver:
        from trueup.agents.claude_driver import ClaudeDriver

        return ClaudeDriver(self, io, control)

    def check_version(self, version: str) -> str | None:
        is_older = tuple(map(int, version.split("."))) < OLDEST
        return f"{'.'.join(map(str, OLDEST))} or later" if is_older else None

    def find_transcript(self, id: str) -> str | None:
        """That of a session which the CLI itself began, as in a terminal."""
        from trueup.agents.claude_files import own_transcript, read_transcript

        return read_transcript(own_transcript(self.variable, id))
