"""The event log beside huey on SQLite and Valkey Streams, with fsync on for all.

Writers send events and wait until each send is durable, while one consumer process stores a reply
to each. The clock runs from the first send until the last reply is durable.
"""

import json
import os
import shutil
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from lab import TOOLS, TRUEUP, check
from table import Missing

from support.local_model import free_port

WORKER = ["-m", "parts.events_worker"]
# Writers, events per send, and events in all.
LOADS = {"1 writer": (1, 1, 2400), "8 writers": (8, 1, 4800), "batches of 100": (1, 100, 24_000)}
SYSTEMS = {
    "trueup": "trueup",
    "trueup/effects": "trueup",
    "huey": "huey",
    "Valkey": "valkey libvalkey",
    "Valkey/effects": "valkey libvalkey",
}
SYNCS_EACH = ("huey", "trueup/effects", "Valkey/effects")  # so fewer events tell as much
# Each of trueup's two promises, and its peers. Plain Valkey makes the weaker one, at least once.
MODES = {
    "at least once": ("trueup", ["huey", "Valkey"]),
    "effects": ("trueup/effects", ["huey", "Valkey", "Valkey/effects"]),
}
ENV = {"OPENAI_API_KEY": "sk-" + "0123456789" * 4}  # each event is searched for it
FLAT = 0.8  # a restart may take a quarter longer, for noise


@contextmanager
def valkey_server(lab, folder):
    places = os.pathsep.join([str(TOOLS / "valkey/bin"), os.environ.get("PATH", "")])
    if not (program := shutil.which("valkey-server", path=places)):
        raise Missing("valkey-server is not installed; put it or micromamba on PATH")
    port, durable = free_port(), ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, *durable]
    with lab.process(command) as server:
        while "Ready to accept" not in server.line():
            pass
        yield port


def throughput(lab, system, writers, batch, total):
    python, where = lab.python(SYSTEMS[system]), lab.folder()
    total = lab.pick(writers * batch, min(total, 1600) if system in SYNCS_EACH else total)
    with ExitStack() as stack:
        if system.startswith("Valkey"):
            where = stack.enter_context(valkey_server(lab, where))
        share = total // writers
        roles = [("consume", total), *(("write", n * share, share, batch) for n in range(writers))]
        processes = []
        for role in roles:
            command = [python, *WORKER, system, where, *role]
            processes.append(stack.enter_context(lab.process(command, env=ENV)))
            check(processes[-1].line(), "ready")
        began = time.time()
        for writer in processes[1:]:
            writer.stdin.close()
        for writer in processes[1:]:
            writer.finish()
        ended = float(processes[0].line())
        processes[0].finish()  # it checks every reply
    return {"ms": (ended - began) / total * 1000}


def command(lab, folder, *words):
    timed = lab.run(list(words), cwd=folder, env=ENV)
    return {"ms": timed.ms, "wall_ms": timed.wall_ms}


def restart(lab, size):
    """Of a consumer whose index is present, and which has answered every event."""
    folder = lab.folder()
    lab.run([sys.executable, *WORKER, "trueup", folder, "fill", size], env=ENV)
    consumer = {"source": {"types": ["job.sent"]}, "run": {"command": ["cat"]}}
    (folder / "answer.yaml").write_text(json.dumps(consumer))
    words = [TRUEUP, "consume", "--config", "answer.yaml", "--once"]
    return lambda: command(lab, folder, *words) | {"mib": lab.weigh(words, cwd=folder, env=ENV)[1]}


def rows(lab):
    for name, load in LOADS.items():
        contestants = {system: partial(throughput, lab, system, *load) for system in SYSTEMS}
        race = lab.race(contestants, 3, keep=SYSTEMS)
        for mode, (ours, peers) in MODES.items():
            for peer in peers:
                work = f"Consumer, per event, {name}, {mode}, beside {peer} (clock)"
                yield race.row(work, 2, ours, against=[peer])

    run = partial(command, lab, lab.folder())
    dispatch = partial(run, TRUEUP, "dispatch", "--type", "job.sent", '{"n": 1}')
    bare = partial(run, sys.executable, "-c", "pass")
    race = lab.race({"trueup": dispatch, "bare Python": bare}, 31, warm_up=True)
    yield race.row("`trueup dispatch` (clock)", 1 / 3, cost="wall_ms")

    size = lab.pick(1000, 100_000, 1_000_000)
    contestants = {"trueup": restart(lab, size), "itself on 1,000": restart(lab, 1000)}
    race = lab.race(contestants, 7, warm_up=True)
    yield race.row(f"Consumer restart on {size:,} events", FLAT)
    yield race.row(f"Consumer restart on {size:,} events, memory (MiB)", FLAT, cost="mib")
