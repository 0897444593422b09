"""``pi_invoker``: Pi, and how it is started."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from trueup.agents.driver import CLIInvoker
from trueup.errors import ConfigError

if TYPE_CHECKING:
    from trueup.agents.control import Control
    from trueup.agents.driver import Driver
    from trueup.agents.environment import Env
    from trueup.calls.io import IO

TESTED = "1.11.0"

# Pi's built-in providers. Any other key, such as STRIPE_API_KEY, is not its own.
_ANY_PROVIDER = (
    r"(?:AI_GATEWAY|ANT_LING|AZURE_OPENAI|BASETEN|CEREBRAS|CLOUDFLARE|DEEPSEEK|FIREWORKS|GEMINI"
    r"|GOOGLE_CLOUD|GROQ|KIMI|META|MINIMAX|MISTRAL|MOONSHOT|NVIDIA|OPENAI|OPENCODE|OPENROUTER"
    r"|QWEN|RADIUS|TOGETHER|TYPESAFE|XAI|XIAOMI|ZAI)(?:_TOKEN_PLAN\w*|_CODING_CN|_CN)?_API_KEY"
    r"|ANTHROPIC_\w+|COPILOT_GITHUB_TOKEN"
)
# Credentials that serve much else, and so are Pi's own only when their provider is chosen.
_BY_PROVIDER = {
    "amazon-bedrock": r"AWS_\w+",
    "google-vertex": r"GOOGLE_\w+",
    "huggingface": "HF_TOKEN",
}


def pi_invoker(
    bin: str | os.PathLike[str] = "pi",
    version: str = TESTED,
    model: str | None = None,
    env: Env | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> PiInvoker:
    """Drive Pi over RPC, if it is at exactly ``version``. trueup never installs it.

    ``model`` is ``provider/name``. ``env`` and ``cwd`` are as for ``cli_invoker``.
    """
    return PiInvoker(bin, model, env, cwd, version)


class PiInvoker(CLIInvoker):
    """What ``pi_invoker`` gives."""

    native_tools = MappingProxyType(
        {name: name.lower() for name in ("Bash", "Read", "Grep", "LS", "Edit", "Write")}
        | {"Glob": "find"}
    )

    def __init__(
        self,
        bin: str | os.PathLike[str],
        model: str | None,
        env: Env | None,
        cwd: str | os.PathLike[str] | None,
        version: str,
    ) -> None:
        super().__init__(bin, model, env, cwd)
        if not re.fullmatch(r"[1-9]\d*\.\d+\.\d+", str(version)):
            raise ConfigError(f"version must be exact and at least 1.0.0, such as {TESTED!r}.")
        self.version = version
        self.install = f"`npm install -g @earendil-works/pi-coding-agent@{version}` on Node 22.19+"

    @property
    def identity(self) -> str:
        return f"pi/{self.model or 'default'}"

    @property
    def own_variables(self) -> re.Pattern[str]:
        provider = (self.model or "").partition("/")[0]
        own = [_BY_PROVIDER.get(provider, _ANY_PROVIDER), "(?i:https?_proxy)"]
        own.append(re.sub(r"\W", "_", provider.upper()) + "_API_KEY")  # one that a later Pi adds
        home = Path(self.variable("HOME") or Path.home(), ".pi", "agent")
        folder = Path(os.path.expanduser(self.variable("PI_CODING_AGENT_DIR") or home))
        for name in ("models.json", "auth.json"):  # the user's own providers name their keys there
            with suppress(OSError):
                own += re.findall(r"\$\{?(\w+)", (folder / name).read_text(errors="replace"))
        return re.compile("|".join(own))

    def converse(self, io: IO, control: Control) -> Driver:
        from trueup.agents.pi_driver import PiDriver

        return PiDriver(self, io, control)

    def check_version(self, version: str) -> str | None:
        return None if version == self.version else f"exactly {self.version}"
