"""What the invokers of agent CLIs share: finding, starting, following and ending the process."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from trueup import credentials, runtime
from trueup.agents.control import Control
from trueup.agents.environment import Env, checked_env, child_environment
from trueup.agents.errors import AgentError
from trueup.agents.process import Process
from trueup.agents.protocol import AgentRequest, AgentResponse
from trueup.agents.reads import checked_path
from trueup.agents.tools import Toolset
from trueup.calls.io import BLOCKING, IO
from trueup.errors import ConfigError, ProviderError, TrueupError

Json = dict[str, Any]

INTERRUPT_GRACE = 5.0  # to wind down and report the cost
INTERRUPT_AGAIN = 0.25  # one that comes just before a turn begins is ignored
EXIT_GRACE = 3.0

_versions: dict[tuple[str, int], str] = {}


class CLIInvoker:
    """An agent CLI. Nothing is looked up or started before a step goes live."""

    native_tools: ClassVar[Mapping[str, str]]
    install: str

    def __init__(
        self,
        bin: str | os.PathLike[str],
        model: str | None,
        env: Env | None,
        cwd: str | os.PathLike[str] | None,
    ) -> None:
        if model is not None and (not isinstance(model, str) or not re.match(r"\w[^\0]*$", model)):
            raise ConfigError(f"model must be the name of a model, not {model!r}.")
        self.bin = checked_path("bin", bin)
        self.model = model
        self.env = checked_env(env)
        self.cwd = cwd

    def __repr__(self) -> str:
        return f"<invoker {self.identity}>"

    @property
    def identity(self) -> str:
        raise NotImplementedError

    @property
    def own_variables(self) -> re.Pattern[str]:
        """The credentials that the CLI itself needs."""
        raise NotImplementedError

    def variable(self, name: str) -> str | None:
        return self.env.get(name, os.environ.get(name))

    def converse(self, io: IO, control: Control) -> Driver:
        raise NotImplementedError

    def check_version(self, version: str) -> str | None:
        """What is needed instead, if this version does not serve."""
        raise NotImplementedError

    def invoke(self, request: AgentRequest) -> AgentResponse:
        """One request on a process of its own, for invokers that wrap this one."""
        request.control.gate.tools = Toolset(request.tools, request.mcp, self.native_tools)
        driver = self.converse(BLOCKING, request.control)
        try:
            response = runtime.run(driver.ask(request))
        finally:
            transcript = runtime.run(driver.close())
        return replace(response, transcript=transcript)


class Driver:
    """One process of a CLI that speaks JSON lines. A subclass knows the protocol."""

    def __init__(self, invoker: CLIInvoker, io: IO, control: Control) -> None:
        self.invoker = invoker
        self.io = io
        self.control = control
        self.env = child_environment(invoker.env, invoker.own_variables)
        self.process: Process | None = None
        self.scratch: Path | None = None
        self.response: AgentResponse | None = None
        self.is_working = False  # a prompt has been sent and has not ended
        self._broken: TrueupError | None = None

    async def start(self, request: AgentRequest, program: str, scratch: Path) -> None:
        """``spawn`` the CLI, and wait until it is ready for a prompt."""
        raise NotImplementedError

    def prompt(self, request: AgentRequest) -> None:
        raise NotImplementedError

    def handle(self, message: Json) -> None:
        """React to a line. Setting ``response`` ends the request."""
        raise NotImplementedError

    def interrupt(self) -> None:
        raise NotImplementedError

    def transcript(self) -> str | None:
        raise NotImplementedError

    async def ask(self, request: AgentRequest) -> AgentResponse:
        self.response = None
        try:
            if self._broken is not None:
                raise self._broken
            if self.process is None:
                program = await self._program()
                self.scratch = Path(tempfile.mkdtemp(prefix="trueup-agent-"))
                await self.start(request, program, self.scratch)
            self.prompt(request)
            self.is_working = True
            await self.follow(lambda: self.response is not None)
        except TrueupError as error:
            self._broken = error
        finally:
            self.is_working = False
        return self.response or AgentResponse(error=self._broken)

    async def close(self) -> str | None:
        try:
            if self.process is not None:
                try:
                    with self.control.interruptible():
                        await self.process.end(0 if self._broken else EXIT_GRACE)
                finally:
                    self.process.kill()
            return self.transcript()
        finally:
            if self.scratch is not None:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def spawn(self, request: AgentRequest, command: Sequence[str], fds: Sequence[int] = ()) -> None:
        spawns = self.control.gate.tools.reach != "none"
        self.process = self._spawn(
            command, cwd=request.cwd, pass_fds=fds, spawns=spawns, scratch=self.scratch
        )

    def send(self, message: Json) -> None:
        assert self.process is not None
        self.process.write(json.dumps(message).encode() + b"\n")

    async def follow(self, is_over: Callable[[], bool]) -> None:
        """Handle lines until then. Once the step is stopped, interrupt and wait a little longer."""
        process = self.process
        assert process is not None
        is_alive, give_up, again = True, None, 0.0
        while not is_over():
            with self.control.interruptible():
                if (stop := self.control.stopped) and (now := time.monotonic()) >= again:
                    if give_up is None:
                        give_up = now + INTERRUPT_GRACE
                        process.note_descendants()
                    if not self.is_working or now > give_up:
                        raise stop
                    again = now + INTERRUPT_AGAIN
                    self.interrupt()
                if (line := process.line()) is not None:
                    self._take(line)
                elif is_alive:
                    is_alive = await process.wait()
                else:
                    raise AgentError(f"{self.invoker.bin} {_ending(process)}")

    def _take(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:  # a wrapper script's own output
            return
        try:
            if isinstance(message, dict):
                self.handle(message)
        except (LookupError, TypeError, AttributeError) as error:
            start = credentials.scrub(line.decode(errors="replace"))[:200]
            raise AgentError(f"{self.invoker.bin} sent what trueup cannot read: {start}") from error

    def _spawn(self, command: Sequence[str], **options: Any) -> Process:
        try:
            return Process(self.io, command, env=self.env, **options)
        except OSError as error:
            raise AgentError(f"Cannot run {command[0]}: {error}", kind="cli_missing") from error

    async def _program(self) -> str:
        """The CLI's full path, once its version is known to serve."""
        invoker = self.invoker
        if not (found := shutil.which(invoker.bin, path=self.env.get("PATH", os.defpath))):
            raise AgentError(
                f"There is no program {invoker.bin!r}. Install it with {invoker.install}, or "
                "give its path as bin= or --bin.",
                kind="cli_missing",
            )
        program = os.path.abspath(found)
        file = os.path.realpath(program), os.stat(program).st_ctime_ns
        if file not in _versions:
            _versions[file] = await self._version(program)
        if needed := invoker.check_version(_versions[file]):
            raise AgentError(
                f"{program} is version {_versions[file]}, and this step needs {needed}. "
                f"Install it with {invoker.install}.",
                kind="cli_version",
            )
        return program

    async def _version(self, program: str) -> str:
        process = self._spawn([program, "--version"], spawns=False)
        try:
            process.write(b"", last=True)
            while await process.wait():
                if stop := self.control.stopped:
                    raise stop
        finally:
            process.kill()
        if process.status or not (version := re.search(rb"\d+\.\d+\.\d+", process.output)):
            raise AgentError(
                f"`{program} --version` gave no version. It {_ending(process)}\n"
                f"Install it with {self.invoker.install}.",
                kind="cli_version",
            )
        return version[0].decode()


def _ending(process: Process) -> str:
    status = process.status or 0
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"{how}: {process.errors[-1500:]}" if process.errors else f"{how}, and said nothing."


def out_of_turns() -> AgentError:
    return AgentError(
        "The agent used up max_turns. Raise it, or carry on with session=result.session.",
        kind="max_turns",
    )


def provider_error(cli: str, said: str, status: int | None) -> ProviderError:
    """The error of a request that a CLI made. It has already retried what is worth retrying."""
    if status is None:
        return ProviderError(
            credentials.scrub(f"{cli}'s request failed: {said}"), kind="connection"
        )
    from trueup.transports.failures import from_response

    error = from_response(f"{cli}'s provider", status, {}, said)
    if error.kind == "timeout":  # for a step, that kind is its own deadline
        error.kind = "server"
    return error


def whole_lines(file: Path | None) -> list[str]:
    """A transcript's lines. A process that was killed can leave half of the last."""
    if file is None or not file.is_file():
        return []
    return [f"{line}\n" for line in file.read_bytes().decode(errors="replace").split("\n")[:-1]]
