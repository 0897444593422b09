"""The claude CLI's stream-json protocol."""

from __future__ import annotations

import json
import os
import uuid
from base64 import b64encode
from pathlib import Path
from typing import Any

from trueup import credentials
from trueup.agents.answers import ESCAPE, AnswerTool, answer_tool
from trueup.agents.claude_files import (
    own_transcript,
    private_copy,
    read_transcript,
    remove_transcript,
)
from trueup.agents.claude_turn import ANSWER_TOOL, Turn
from trueup.agents.control import TICK, AgentEvent
from trueup.agents.driver import Driver, Json
from trueup.agents.environment import own_credentials
from trueup.agents.errors import AgentError
from trueup.agents.protocol import AgentRequest
from trueup.errors import ConfigError
from trueup.messages import Attachment

FLAGS = (
    *("-p", "--verbose", "--include-partial-messages"),
    *("--input-format", "stream-json", "--output-format", "stream-json"),
    *("--setting-sources", "", "--strict-mcp-config", "--disable-slash-commands"),
    *("--permission-mode", "manual", "--permission-prompt-tool", "stdio"),
    *("--system-prompt-snapshot", "off"),  # or a resumed step keeps the first step's
)
DEFAULTS = {"CLAUDE_CODE_MAX_RETRIES": "3"}  # its own ten take three minutes, even for a bad key
FIXED = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",  # so a relative path means what the gate takes
    "MAX_STRUCTURED_OUTPUT_RETRIES": "1",  # each try is then one attempt of the repair loop
}
# Set if this program itself runs under the CLI. The second, from --bare, turns hooks off.
INHERITED = ("CLAUDECODE", "CLAUDE_CODE_SIMPLE")
# Keys that the CLI can read from a pipe, which keeps them out of every child's environment.
PIPED = {
    "ANTHROPIC_API_KEY": "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN": "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
}
# Unlike a permission prompt, a hook is asked about every call, the harmless-looking ones too.
HOOKS = {
    "PreToolUse": [{"hookCallbackIds": ["gate"], "onFailure": "block"}],
    "PostToolBatch": [{"hookCallbackIds": ["next"]}],  # the last moment before another request
    "Stop": [{"hookCallbackIds": ["stop"]}],  # spares its own request for a missing answer
}
INSTRUCTIONS = f"When you have finished, give your answer with the {ANSWER_TOOL} tool. {ESCAPE}"


class ClaudeDriver(Driver):
    answer_tool: AnswerTool | None = None
    resumed: Path | None = None
    session_id = ""
    control_reply: Json | None = None
    turn: Turn | None = None

    async def start(self, request: AgentRequest, program: str, scratch: Path) -> None:
        self.permitted: set[str] = set()
        self.offered: set[str] = set()
        command = [program, *self._arguments(request, scratch)]
        fds = self._set_environment(scratch)
        try:
            self.spawn(request, command, fds)
        finally:
            for fd in fds:
                os.close(fd)
        settings: Json = {"hooks": HOOKS}
        if request.system:
            settings["appendSystemPrompt"] = request.system
        if request.output is not None:
            self.answer_tool = request.output.derive(answer_tool)
            settings["jsonSchema"] = self.answer_tool.schema
        reply = await self._request("initialize", **settings)
        if not (reply.get("hooks_applied") and reply.get("hook_on_failure_supported")):
            raise self._ungated()
        if request.mcp:
            await self._await_servers()

    def _ungated(self) -> AgentError:
        return AgentError(
            f"{self.invoker.bin} did not install the permission gate, so the tool list cannot "
            "hold. A managed policy may forbid hooks, or a wrapper may add --bare.",
            kind="cli_version",
        )

    def _arguments(self, request: AgentRequest, scratch: Path) -> list[str]:
        names = list(self.control.gate.tools.rules)
        arguments = [*FLAGS, "--tools", ",".join(names)]
        if names:  # so that nothing runs unasked even where the hook is passed over
            arguments += ["--settings", json.dumps({"permissions": {"ask": names}})]
        if request.mcp:  # in a file, since it can hold keys
            servers = {
                name: {"type": "http", **server} if "url" in server else dict(server)
                for name, server in request.mcp.items()
            }
            (scratch / "mcp.json").write_text(json.dumps({"mcpServers": servers}, default=str))
            arguments += ["--mcp-config", str(scratch / "mcp.json")]
        else:  # it would also drop the servers that are given
            arguments.append("--safe-mode")
        if request.transcript is not None:
            self.resumed = private_copy(request.transcript, scratch)
            arguments += ["--resume", str(self.resumed)]
        else:
            self.session_id = str(uuid.uuid4())
            arguments += ["--session-id", self.session_id]
        budget = self.control.budget
        spent = budget.last_known()[1] if budget else 0.0
        limits = {
            "--model": self.invoker.model,
            "--max-turns": request.max_turns,
            "--max-budget-usd": budget and budget.usd and max(budget.usd - spent, 1e-9),
        }
        return arguments + [str(x) for pair in limits.items() if pair[1] for x in pair]

    def _set_environment(self, scratch: Path) -> list[int]:
        hidden = own_credentials(self.env, self.invoker.own_variables)
        (scratch / "shell.sh").write_text(f"unset {' '.join(['CLAUDE_ENV_FILE', *hidden])}\n")
        self.env = {**DEFAULTS, **self.env, **FIXED, "CLAUDE_ENV_FILE": str(scratch / "shell.sh")}
        for name in INHERITED:
            self.env.pop(name, None)
        fds = []
        for name, descriptor_name in PIPED.items():
            if key := self.env.pop(name, None):
                source, sink = os.pipe()
                os.write(sink, os.fsencode(key)[:16384])  # more than that would block
                os.close(sink)
                self.env[descriptor_name] = str(source)
                fds.append(source)
        return fds

    async def _request(self, subtype: str, **fields: Any) -> Json:
        self.control_reply = None
        request = {"subtype": subtype, **fields}
        self.send({"type": "control_request", "request_id": "setup", "request": request})
        await self.follow(lambda: self.control_reply is not None)
        reply: Json = self.control_reply or {}
        if reply.get("subtype") != "success":
            raise AgentError(f"{self.invoker.bin} refused to {subtype}: {reply.get('error')}")
        return dict(reply.get("response") or {})

    async def _await_servers(self) -> None:
        while True:
            servers = (await self._request("mcp_status")).get("mcpServers", [])
            if all(server["status"] != "pending" for server in servers):
                break
            await self.io.sleep(TICK)
        by_name = {server["name"]: server for server in servers}
        for wanted in sorted(self.control.gate.tools.mcp_tools):
            _, name, *tool = wanted.split("__", 2)
            server = by_name.get(name, {"status": "its settings were refused"})
            if server["status"] != "connected":
                why = credentials.scrub(server.get("error") or server["status"])
                raise AgentError(f"The MCP server {name} did not start: {why}")
            names = [each["name"] for each in server.get("tools", ())]
            if tool and tool[0] not in names:
                raise ConfigError(f"There is no tool {wanted}. {name} has: {', '.join(names)}.")

    def prompt(self, request: AgentRequest) -> None:
        self.turn = Turn(self.control, self.answer_tool)
        text = request.prompt
        if self.answer_tool is not None:
            text = f"{request.task}\n\n{INSTRUCTIONS}"
        blocks = [*map(_block, request.attachments), {"type": "text", "text": text}]
        message = {"role": "user", "content": blocks if request.attachments else text}
        # Without client_composed, @path sends a file and /command runs one.
        self.send({"type": "user", "message": message, "client_composed": True})

    def interrupt(self) -> None:
        request = {"subtype": "interrupt"}
        self.send(
            {"type": "control_request", "request_id": os.urandom(4).hex(), "request": request}
        )

    def transcript(self) -> str | None:
        file = self.resumed or own_transcript(self.env.get, self.session_id)
        transcript = read_transcript(file)
        if file is not None and self.control.leaves_no_transcript:
            remove_transcript(file)
        return transcript

    def handle(self, message: Json) -> None:
        kind = message.get("type"), message.get("subtype")
        if kind[0] == "control_response" and message["response"]["request_id"] == "setup":
            self.control_reply = message["response"]
        elif kind[0] == "control_request":
            reply = {"request_id": message["request_id"], **self._answer(message["request"])}
            self.send({"type": "control_response", "response": reply})
        elif kind == ("system", "init"):
            self._check_tools(message["tools"])
        elif kind == ("system", "api_retry"):
            self.control.emit(AgentEvent("retry", str(message.get("error", ""))))
        elif self.turn is not None:
            self.response = self.turn.take(message, self.offered)
        elif kind[0] == "result":  # it gave up before the prompt
            said = "; ".join(message.get("errors", ()))
            raise AgentError(
                f"{self.invoker.bin} could not start: {said}",
                kind="unknown_session" if self.resumed else "crashed",
            )

    def _check_tools(self, names: list[str]) -> None:
        self.offered = {"Agent" if name == "Task" else name for name in names}
        if missing := self.control.gate.tools.rules.keys() - self.offered:
            lacks = ", ".join(sorted(missing))
            self.control.stop(ConfigError(f"{self.invoker.bin} does not offer {lacks} here."))

    def _answer(self, request: Json) -> Json:
        response: Json
        if request["subtype"] == "can_use_tool":  # asked after the hook
            response = {"behavior": "deny", "message": "That needs a person's approval."}
            if request.get("tool_use_id") in self.permitted:
                response = {"behavior": "allow", "updatedInput": request["input"]}
            elif request.get("tool_name") in self.offered:
                self.control.stop(self._ungated())
        elif request["subtype"] != "hook_callback":
            return {"subtype": "error", "error": "trueup does not handle this request"}
        elif request["callback_id"] == "stop":
            response = {"continue": False}
        elif request["callback_id"] == "next":
            has_answered = self.turn is not None and self.turn.answer is not None
            goes_on = has_answered or (self.control.may_go_on() and not self.control.is_stuck)
            response = {"continue": goes_on}
        else:
            reason = self._objection(request["input"])
            decision = {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny" if reason else "allow",
                "permissionDecisionReason": reason or "",
            }
            response = {"hookSpecificOutput": decision}
        return {"subtype": "success", "response": response}

    def _objection(self, call: Json) -> str | None:
        if call["tool_name"] == ANSWER_TOOL:
            return None
        # A long result is saved here, for the agent to read.
        results = Path(os.path.realpath(call["transcript_path"])).with_suffix("") / "tool-results"
        if results not in self.control.gate.readable:
            self.control.gate.readable.append(results)
        if not (reason := self.control.permit(call["tool_name"], call["tool_input"])):
            self.permitted.add(call["tool_use_id"])
        return reason


def _block(attachment: Attachment) -> Json:
    if attachment.is_text:
        return {"type": "text", "text": attachment.data.decode()}
    data = b64encode(attachment.data).decode()
    return {
        "type": "image" if attachment.media_type.startswith("image/") else "document",
        "source": {"type": "base64", "media_type": attachment.media_type, "data": data},
    }
