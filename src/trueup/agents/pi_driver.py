"""Pi's RPC protocol."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from pathlib import Path

from trueup.agents.control import AgentEvent
from trueup.agents.driver import Driver, Json, out_of_turns, provider_error, whole_lines
from trueup.agents.environment import own_credentials
from trueup.agents.errors import AgentError
from trueup.agents.protocol import AgentRequest, AgentResponse
from trueup.errors import ConfigError, TrueupError
from trueup.messages import Finish
from trueup.usage import Line, Usage

FLAGS = (
    *("--mode", "rpc", "--no-extensions", "--no-skills", "--no-prompt-templates"),
    *("--no-themes", "--no-context-files", "--no-approve"),
    *("--extension", str(Path(__file__).with_name("pi_gate.js"))),
)


class PiDriver(Driver):
    file: Path | None = None
    header = ""  # of a resumed session, as it came
    is_ready = False

    async def start(self, request: AgentRequest, program: str, scratch: Path) -> None:
        tools = self.control.gate.tools
        self.offered: list[str] = []
        self.file = scratch / "session.jsonl"
        if request.transcript is not None:
            self.file.write_bytes(self._moved(request.transcript, request.cwd))
        names = [tools.native[name] for name in tools.rules]
        names += [name if name.count("__") > 1 else f"{name}__*" for name in tools.mcp_tools]
        command = [program, *FLAGS, "--session", str(self.file)]
        command += ["--tools", ",".join(map(_plain, names))] if names else ["--no-tools"]
        if self.invoker.model:
            command += ["--model", self.invoker.model]
        # Always a file: Pi reads text that happens to be a path, and without one reads the user's.
        (scratch / "system.md").write_bytes((request.system or "").encode(errors="replace"))
        command += ["--append-system-prompt", str(scratch / "system.md")]
        hidden = own_credentials(self.env, self.invoker.own_variables)
        settings = scratch / "settings.json"
        settings.write_text(json.dumps({"hidden": hidden, "mcp": dict(request.mcp)}, default=str))
        self.env["TRUEUP_PI_SETTINGS"] = str(settings)
        self.spawn(request, command)
        self.send({"type": "get_state"})  # there is no greeting
        await self.follow(lambda: self.is_ready)

    def _moved(self, transcript: str, cwd: Path) -> bytes:
        """Pi resumes in the folder that the first line names."""
        self.header, _, rest = transcript.partition("\n")
        try:
            header = json.loads(self.header)
            if header["type"] != "session":
                raise ValueError(header["type"])
        except (ValueError, LookupError, TypeError):  # Pi itself would start afresh
            raise AgentError("That is not a transcript of Pi.", kind="unknown_session") from None
        return f"{json.dumps({**header, 'cwd': str(cwd)})}\n{rest}".encode(errors="replace")

    def transcript(self) -> str | None:
        lines = whole_lines(self.file)
        if self.header and lines:
            lines[0] = f"{self.header}\n"
        return "".join(lines) or None

    def prompt(self, request: AgentRequest) -> None:
        self.max_turns = request.max_turns
        self.turns = 0
        self.last: Json = {}
        self.halt: TrueupError | None = None
        texts, images = [request.prompt], []
        for each in request.attachments:
            if each.is_text:
                texts.insert(-1, each.data.decode())
            elif each.media_type.startswith("image/"):
                data = b64encode(each.data).decode()
                images.append({"type": "image", "data": data, "mimeType": each.media_type})
            else:
                raise ConfigError(f"Pi takes text and images, and not {each.media_type}.")
        text = "\n\n".join(texts)
        # A slash at the very start would run a command.
        self.send({"type": "prompt", "message": re.sub("^/", " /", text), "images": images})

    def interrupt(self) -> None:
        self.send({"type": "abort"})

    def handle(self, message: Json) -> None:
        match message.get("type"):
            case "response" if not message["success"]:
                raise self._refusal(str(message.get("error")))
            case "response":
                self.is_ready = True
            case "extension_ui_request" if message.get("title") == "trueup":
                answer = self._objection(json.loads(message["placeholder"])) or "yes"
                self.send({"type": "extension_ui_response", "id": message["id"], "value": answer})
            case "extension_error":
                raise AgentError(f"Pi could not run the permission gate: {message.get('error')}")
            case "tool_execution_start" if message["toolName"] not in self.offered:
                self.control.not_offered(message["toolName"], message["args"])  # skips the gate
            case "tool_execution_end" if message["toolName"] == "bash":
                # A long output is saved there, for the agent to read.
                if saved := (message["result"].get("details") or {}).get("fullOutputPath"):
                    self.control.gate.readable.append(Path(saved).resolve())
            case "message_end" if message["message"]["role"] == "assistant":
                self._read(message["message"])
            case "compaction_end" if used := (message.get("result") or {}).get("usage"):
                self._spend(used)
            case "auto_retry_start":
                self.control.emit(AgentEvent("retry", message.get("errorMessage", "")))
            case "agent_settled":  # agent_end also comes before each retry
                self.response = self._response()

    def _refusal(self, said: str) -> TrueupError:
        if re.search("API key|Authentication failed", said):
            return provider_error("Pi", said, 401)
        return AgentError(f"Pi refused the prompt: {said}")

    def _objection(self, question: Json) -> str | None:
        tools = self.control.gate.tools
        if "tool" in question:
            name = tools.canonical(question["tool"])
            name = next((each for each in tools.mcp_tools if _plain(each) == name), name)
            for server in tools.mcp:
                name = name.replace(f"mcp__{_plain(server)}__", f"mcp__{server}__", 1)
            return self.control.permit(name, question["input"])
        try:
            if not self.offered:
                self._check_tools(question["offered"])
            if self.max_turns is not None and self.turns >= self.max_turns:
                raise out_of_turns()
        except TrueupError as error:
            self.halt = error
        self.offered = question["offered"]
        goes_on = self.halt is None and self.control.may_go_on() and not self.control.is_stuck
        return None if goes_on else "Stop."

    def _check_tools(self, offered: list[str]) -> None:
        tools = self.control.gate.tools
        if missing := [name for name in tools.rules if tools.native[name] not in offered]:
            raise ConfigError(f"Pi does not offer {', '.join(missing)} here.")
        for name in sorted(tools.mcp_tools):
            if not any(f"{each}__".startswith(f"{_plain(name)}__") for each in offered):
                raise AgentError(
                    f"Pi found no tool {name}. Check its spelling, and that its MCP server starts."
                )

    def _read(self, message: Json) -> None:
        self.last = message
        if message["stopReason"] != "error":
            self.turns += 1
        self._spend(message["usage"])
        if text := _text(message):
            self.control.emit(AgentEvent("text", text))

    def _spend(self, used: Json) -> None:
        read, written = used["cacheRead"], used["cacheWrite"]
        if (tokens := used["input"] + read + written) or used["output"]:
            model = f"{self.last.get('provider')}/{self.last.get('model')}"
            cost = used["cost"]["total"] or None  # Pi says 0 where it knows no price
            line = Line(model, 1, tokens, used["output"], read, written, cost_usd=cost)
            self.control.spend(Usage.of([line]))

    def _response(self) -> AgentResponse:
        reason, said = self.last.get("stopReason"), self.last.get("errorMessage", "")
        finish: Finish = "length" if reason == "length" else "stop"
        error = self.halt
        if error is None and self.control.is_stuck:
            return AgentResponse()
        if error is None and self.last.get("rawStopReason") == "refusal":
            finish = "refusal"
        elif error is None and reason == "error":
            status = re.match(r"[45]\d\d\b", said)
            error = provider_error("Pi", said, int(status[0]) if status else None)
        elif error is None and reason not in ("stop", "length"):
            error = AgentError(f"Pi stopped before it had answered ({reason}). {said}".rstrip())
        model = self.last.get("model", "")
        return AgentResponse(_text(self.last), finish=finish, error=error, model=model)


def _text(message: Json) -> str:
    return "".join(part["text"] for part in message.get("content", ()) if part["type"] == "text")


def _plain(name: str) -> str:
    """An MCP tool's name as Pi spells it."""
    return name.replace("-", "_")
