"""What every part of the benchmark shares: interpreters, processes, the stub and rounds."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any, NamedTuple

from table import Behind, Missing, Race, is_floor, is_peer

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools"
TRUEUP = Path(sys.executable).with_name("trueup")
SIZES = ("quick", "usual", "full")
FAR_BEHIND = 1.8  # a peer that takes this many times the best peer's cost gets no further round
WALL_CAP_S = 900

_PACKAGES = (
    "import importlib.metadata as m, json;"
    "print(json.dumps({d.name.lower().replace('_', '-'): d.version for d in m.distributions()}))"
)
# A child's peak starts at its parent's size, so the parent must be small.
_WEIGH = (
    "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
    "_, status, used = os.wait4(child, 0);"
    "print('', used.ru_maxrss, sep='\\n', end=''); sys.exit(os.waitstatus_to_exitcode(status))"
)


class Timed(NamedTuple):
    output: str
    ms: float  # of CPU, with that of the children that it waited for
    wall_ms: float
    first_line_ms: float


class Lab:
    """``peers`` is their virtual environment. Without it, trueup runs alone."""

    def __init__(
        self, peers: Path | None, scratch: Path, size: str = "usual", seed: int = 0, only: str = ""
    ) -> None:
        self.peers, self.scratch, self.size, self.seed, self.only = peers, scratch, size, seed, only
        self.port = 0
        self.versions: dict[str, str] = {}  # of the packages that were asked for
        self.env = {
            "HOME": str(scratch),
            "PYTHONPATH": os.pathsep.join(map(str, (HERE, scratch))),
            "PYTHONPYCACHEPREFIX": str(TOOLS / "bytecode"),  # compiled once, as by an install
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_MODE": "PRODUCTION",
            "PYDANTIC_AI_NO_BANNER": "1",
            "HAMILTON_TELEMETRY_ENABLED": "false",
            "BAML_LOG": "off",
            "DO_NOT_TRACK": "1",
        }
        self._installed: dict[str, str] = {}
        if peers and (peers / "bin/python").exists():
            self._installed = json.loads(self.run([peers / "bin/python", "-c", _PACKAGES]).output)

    def pick(self, quick: Any, usual: Any, full: Any = None) -> Any:
        return {"quick": quick, "usual": usual, "full": usual if full is None else full}[self.size]

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def python(self, packages: str) -> Path:
        """The interpreter that has these packages. Raises ``Missing``."""
        if packages == "trueup":
            return Path(sys.executable)
        if absent := [name for name in packages.split() if name not in self._installed]:
            raise Missing(f"{absent[0]} is not installed")
        self.versions |= {name: self._installed[name] for name in packages.split()}
        return self.peers / "bin/python"

    @contextmanager
    def process(self, command: list[Any], **options: Any) -> Iterator[Process]:
        """A child in a minimal environment. It is killed at the end of the block."""
        env = self.env | options.pop("env", {})
        options = {"cwd": self.scratch, "stdin": subprocess.PIPE, "env": env, **options}
        with tempfile.TemporaryFile() as errors, Process(command, errors, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, command: list[Any], **options: Any) -> Timed:
        """Run a command to its end, which must be a success."""
        began = time.perf_counter()
        with self.process(command, stdin=subprocess.DEVNULL, **options) as process:
            first = process.stdout.readline()
            first_line = time.perf_counter() - began
            output = first + process.stdout.read()
            _, status, used = os.wait4(process.pid, 0)
            wall = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            process.finish()
        cpu = used.ru_utime + used.ru_stime
        return Timed(output, cpu * 1e3, wall * 1e3, first_line * 1e3)

    def weigh(self, command: list[Any], **options: Any) -> tuple[str, float]:
        """What a command prints, and its peak memory in MiB."""
        output = self.run([sys.executable, "-S", "-c", _WEIGH, *command], **options).output
        printed, _, peak = output.rpartition("\n")
        return printed, int(peak) / (1 << (20 if sys.platform == "darwin" else 10))

    @contextmanager
    def stub(self) -> Iterator[None]:
        with self.process([sys.executable, HERE / "stub.py"], patience=None) as stub:
            self.port = int(stub.line())
            yield

    def ask_stub(self, path: str, body: bytes | None = None) -> int:
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST" if body else "GET", path, body)
            return int(connection.getresponse().read())

    @contextmanager
    def requests(self, expected: int = 0) -> Iterator[Expected]:
        """Fails unless the stub serves as many requests as are expected by the block's end."""
        before, tally = self.ask_stub("/count"), Expected(expected)
        yield tally
        check(self.ask_stub("/count") - before, tally.count, "the number of requests")

    def race(
        self,
        contestants: Mapping[str, Callable[[], dict[str, float]]],
        rounds: int,
        *,
        warm_up: bool = False,
        keep: Collection[str] = (),
    ) -> Race:
        """Interleaved rounds. A contestant gives its costs by name, or raises.

        Those in ``keep`` run every round, however far behind they are.
        """
        race, running = Race(), list(contestants)
        rounds = self.pick(1, rounds)
        for number in range(-1 if warm_up else 0, rounds):
            for name in running:
                try:
                    costs = contestants[name]()
                except Exception as error:  # the table says so, and the others go on
                    race.problems[name] = error
                else:
                    if number >= 0:
                        race.samples.setdefault(name, []).append(costs)
            running = [name for name in running if name not in race.problems]
            if number >= 0:
                running = [name for name in running if name in keep or _contends(race, name)]
        return race


def _contends(race: Race, name: str) -> bool:
    if not is_peer(name):
        return not is_floor(name)
    peers = [other for other in race.finishers() if is_peer(other)]
    return any(
        race.median(name, cost) <= FAR_BEHIND * min(race.median(peer, cost) for peer in peers)
        for cost in race.samples[name][0]
        if cost.endswith("ms")
    )


class Expected:
    def __init__(self, count: int) -> None:
        self.count = count


class Process(subprocess.Popen):
    """Talks in lines of text, and is killed if it outlasts ``patience`` seconds."""

    def __init__(
        self,
        command: list[Any],
        errors: IO[bytes],
        patience: float | None = WALL_CAP_S,
        **options: Any,
    ) -> None:
        arguments = list(map(str, command))
        super().__init__(arguments, stdout=subprocess.PIPE, stderr=errors, text=True, **options)
        self._errors = errors
        self._watchdog = threading.Timer(patience, self.kill)
        self._watchdog.daemon = True
        self._watchdog.start()

    def __exit__(self, *details: object) -> None:
        self._watchdog.cancel()
        super().__exit__(*details)

    def line(self) -> str:
        if not (line := self.stdout.readline()):
            self.finish()
            raise RuntimeError("it ended without an answer")
        return line.rstrip("\n")

    def finish(self) -> None:
        """Wait for its end, and raise unless that is a success."""
        if self.wait() == -signal.SIGPROF:
            raise Behind("it passed the cap on CPU time")
        if self.returncode:
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").strip().splitlines()
            raise RuntimeError(lines[-1][:200] if lines else f"exit status {self.returncode}")


def check(got: Any, expected: Any, what: str = "the result") -> None:
    if got != expected:
        raise AssertionError(f"{what} is {got!r:.80}, not {expected!r:.80}")
