"""Client CPU for one validated call, through each interface, beside the libraries in ``calls/``."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from calls import baml, worker  # noqa: F401 (it registers the adapters)
from calls.setup import ADAPTERS
from calls.shapes import Shape, draw
from lab import Lab, Process
from table import Behind, Race, Row, is_peer

GOAL = 2.0  # wherever no other target was set
INTERFACES = {
    "trueup": "",
    "trueup/stdlib": ", `StdlibTransport`",
    "trueup/httpx": ", `http_client=`",
    "trueup/replay": ", replayed",
    "trueup/aio": ", `aio`",
    "trueup/many": ", `call_many`",
    "trueup/aio-many": ", `aio.call_many`",
}


class Target(NamedTuple):
    ratio: float | None = GOAL
    ours: str = "trueup"
    against: tuple[str, ...] = ()  # if not the best peer


class Work(NamedTuple):
    name: str
    mode: str
    shape: str
    targets: tuple[Target, ...] = (Target(),)
    stub: str = ""  # further options for it
    concurrency: int = 1


STDLIB = Target(ours="trueup/stdlib")
INSTRUCTOR = Target(2.5, against=("instructor",))
AIO, MANY = Target(ours="trueup/aio"), Target(ours="trueup/many")
IN_FLIGHT = tuple(Target(1.7, f"trueup/{name}") for name in ("aio", "aio-many", "many"))
# Modes that leave nothing behind in a library, or the same cache, share its process.
SHARES = {"history": "sync", "fenced": "sync", "repair": "sync", "record": "hit"}
HOPELESS = 3  # a peer this far behind with a few calls in flight takes minutes with many
FRESH = ("120 fields", "deep union", "non-ASCII", "100 KB prompt")

# Within a mode the work grows, since a peer that falls far behind is left out from there on.
WORK = [
    Work(
        "Call, small", "sync", "small", (Target(), INSTRUCTOR, STDLIB, Target(None, "trueup/httpx"))
    ),
    Work("Call, 40 KB", "sync", "40 KB", (Target(), STDLIB)),
    *(Work(f"Call, {shape}", "sync", shape) for shape in FRESH),
    Work("Call, 60 turns", "history", "60 turns"),
    Work("Call, fenced reply in prose", "fenced", "12 fields", stub="-fenced"),
    Work("Call and repair", "repair", "small", (Target(), INSTRUCTOR), "-repair"),
    Work("Call and record", "record", "small"),
    Work("Replay, small", "hit", "small", (Target(20), MANY)),
    Work("Replay, 40 KB", "hit", "40 KB", (Target(4),)),
    *(Work(f"Replay, {shape}", "hit", shape) for shape in FRESH),
    Work("16 in flight", "async", "small", IN_FLIGHT, "-delay20", 16),
    Work("256 in flight", "async", "small", IN_FLIGHT, "-delay100", 256),
    Work("1,000 in flight", "async", "small", IN_FLIGHT, "-delay100", 1000),
    Work("Stream, 4 KB, a token a millisecond", "stream", "4 KB", stub="-pace1"),
    Work("Stream, 12 KB", "stream", "12 KB", (Target(), Target(5, "trueup/stdlib"), AIO)),
    Work("Stream, non-ASCII", "stream", "non-ASCII"),
    Work("Stream, 40 KB", "stream", "40 KB", (Target(4), Target(10, "trueup/stdlib"), AIO)),
    Work("Process start to first value", "start", "small", (Target(1), Target(1, "trueup/replay"))),
]


def served(lab: Lab, name: str) -> Shape:
    """A shape whose answer the stub knows."""
    shape = draw(name, lab.seed)
    model = shape.model or f"given{lab.ask_stub('/given', json.dumps(shape.value).encode())}"
    return shape._replace(model=model)


class Workers:
    """A process for each adapter, which is kept through the rounds and the work of one mode."""

    def __init__(self, lab: Lab, stack: ExitStack) -> None:
        self.lab, self.stack = lab, stack
        self.running: dict[str, Process] = {}
        self.behind: set[str] = set()

    def race(self, work: Work) -> Race:
        lab, shape = self.lab, served(self.lab, work.shape)
        names = [*dict.fromkeys(target.ours for target in work.targets)]
        names += [name for name, each in ADAPTERS.items() if work.mode in each.modes]
        measure = self.start if work.mode == "start" else self.round
        race = lab.race(
            {name: partial(measure, name, work, shape) for name in names},
            {"start": 15, "async": 3, "stream": 3}.get(work.mode, 5),
            warm_up=work.mode == "start",
            keep=[name for target in work.targets for name in target.against],
        )
        if work.mode == "async":
            costs = {name: race.median(name) for name in race.finishers() if is_peer(name)}
            self.behind |= {name for name in costs if costs[name] > HOPELESS * min(costs.values())}
        return race

    def round(self, name: str, work: Work, shape: Shape) -> dict[str, float]:
        if name in self.behind:
            raise Behind("it was far behind with less work")
        job = self.job(name, work, shape, self.lab.folder())
        if name not in self.running or self.running[name].poll() is not None:
            command = self.command(name, f"serve({name!r})")
            self.running[name] = self.stack.enter_context(self.lab.process(command))
        with self.lab.requests() as expected:
            print(job, file=self.running[name].stdin, flush=True)
            try:
                result = json.loads(self.running[name].line())
            except Behind:
                self.behind.add(name)
                raise
            expected.count = result.pop("requests")
        return result

    def start(self, name: str, work: Work, shape: Shape) -> dict[str, float]:
        replays, kept = name == "trueup/replay", self.lab.scratch / "replayed at start"
        job = self.job(name, work, shape, kept if replays else self.lab.folder())
        with self.lab.requests(0 if replays and kept.exists() else 1):
            output = self.lab.run(self.command(name, f"once({name!r}, {job!r})")).output
        return {"ms": float(output.splitlines()[-1])}

    def command(self, name: str, call: str) -> list[Any]:
        python = self.lab.python(ADAPTERS[name].packages)
        return [python, "-c", f"from calls import worker; worker.{call}"]

    def job(self, name: str, work: Work, shape: Shape, folder: Path) -> str:
        lab = self.lab
        if name == "BAML":
            baml.generate(lab, shape.classes)
        setup = {
            "mode": work.mode,
            "model": shape.model + work.stub,
            "port": lab.port,
            "directory": str(folder),
            "history": shape.history,
            "concurrency": lab.pick(min(work.concurrency, 4), work.concurrency),
        }
        sizes = {"seconds": lab.pick(0, 0.15, 0.5), "least": lab.pick(0, 320)}
        return json.dumps({"setup": setup, **shape._asdict(), **sizes})


def rows(lab: Lab) -> Iterator[Row]:
    chosen = [work for work in WORK if re.search(lab.only, work.name, re.IGNORECASE)]
    for _, works in groupby(chosen, lambda work: SHARES.get(work.mode, work.mode)):
        with ExitStack() as stack:
            workers = Workers(lab, stack)
            for work in works:
                race = workers.race(work)
                for ratio, ours, against in work.targets:
                    name = work.name + INTERFACES[ours] + "".join(f", beside {n}" for n in against)
                    yield race.row(name, ratio, ours, against=against)
