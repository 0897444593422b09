"""The pinned agent CLIs, each with an empty home and only the loopback stub to talk to."""

import json
import os
from pathlib import Path

from support.messages_stub import Reply, ToolUse
from trueup import cli_invoker, pi_invoker

BIN = Path(__file__).resolve().parents[2] / ".tools" / "agents" / "bin"
INSTALL = "python scripts/agent_clis.py"
COST = 0.003  # of one reply of the stub, to either CLI


def clean_environment(home):
    """All that a CLI may see of this machine."""
    for name in ("tmp", "run", "claude", "pi"):
        (home / name).mkdir(parents=True, exist_ok=True)
    switches = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_TELEMETRY "
    switches += "DISABLE_ERROR_REPORTING PI_OFFLINE PI_SKIP_VERSION_CHECK"
    return {
        "PATH": os.pathsep.join([str(BIN), "/usr/bin", "/bin"]),
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "XDG_RUNTIME_DIR": str(home / "run"),
        "CLAUDE_CONFIG_DIR": str(home / "claude"),
        "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "PI_CODING_AGENT_DIR": str(home / "pi"),
        "PI_TELEMETRY": "0",
        **dict.fromkeys(switches.split(), "1"),
    }


class Claude:
    name = "claude"

    def variables(self, stub, home):
        return {"ANTHROPIC_BASE_URL": stub.url, "ANTHROPIC_API_KEY": "dummy"}

    def invoker(self, stub, home, **env):
        return cli_invoker(BIN / "claude", "sonnet", env={**self.variables(stub, home), **env})

    def answer(self, data):
        return Reply(ToolUse("StructuredOutput", data))

    def use(self, tool, **input):
        if "path" in input and tool in ("Read", "Write", "Edit"):
            input["file_path"] = input.pop("path")
        return Reply(ToolUse(tool, input))


class Pi:
    name = "pi"

    def variables(self, stub, home):
        model = {"id": "m", "cost": {"input": 2, "output": 10, "cacheRead": 0, "cacheWrite": 0}}
        model["input"] = ["text", "image"]
        provider = {"baseUrl": stub.url, "api": "anthropic-messages", "apiKey": "dummy"}
        providers = {"providers": {"stub": {**provider, "models": [model]}}}
        (home / "pi" / "models.json").write_text(json.dumps(providers))
        (home / "pi" / "settings.json").write_text('{"retry": {"maxRetries": 1, "baseDelayMs": 1}}')
        return {}

    def invoker(self, stub, home, **env):
        return pi_invoker(BIN / "pi", model="stub/m", env={**self.variables(stub, home), **env})

    def answer(self, data):
        return Reply(json.dumps(data))

    def use(self, tool, **input):
        return Reply(ToolUse(tool if tool.startswith("mcp__") else tool.lower(), input))
