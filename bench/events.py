"""Measure the event log beside huey on SQLite and Valkey Streams, with fsync on for all.

    python bench/events.py --python PEERS/bin/python --valkey PATH/valkey-server

The peers' interpreter needs huey, valkey and libvalkey. Each system gets the same work: writers
send events and wait until each send is durable, while one consumer process stores a reply to each.
The clock runs from the first send until the last reply is durable, and every reply is checked.
Rounds are interleaved, and the median is reported.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

WORKER = str(Path(__file__).with_name("events_worker.py"))
# Writers, events per send, and events in all.
LOADS = {
    "1 writer": (1, 1, 3000),
    "8 writers": (8, 1, 6000),
    "batches of 100": (1, 100, 30000),
}
SYSTEMS = ("trueup", "trueup, effects", "huey", "valkey")


def environment(scratch: str) -> dict[str, str]:
    # A key, so that each event is searched for it. Bytecode is cached, as after an install.
    key = "sk-" + "0123456789" * 4
    return {"HOME": scratch, "PYTHONPYCACHEPREFIX": f"{scratch}/pyc", "OPENAI_API_KEY": key}


@contextmanager
def running(command: list[str], **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def valkey_server(program: str, folder: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, *durable]
    with running(command, stdout=subprocess.PIPE) as server:
        if not any("Ready to accept" in line for line in server.stdout):
            sys.exit("valkey-server did not start")
        yield port


def throughput(system: str, load: tuple[int, int, int], options, scratch: str) -> float:
    writers, batch, total = load
    if system in ("huey", "trueup, effects"):  # they sync for each event, so fewer tell as much
        total = min(total, 2400)
    python = sys.executable if system.startswith("trueup") else options.python
    with ExitStack() as stack:
        folder = where = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
        if system == "valkey":
            where = stack.enter_context(valkey_server(options.valkey, folder))

        def start(*role: object) -> subprocess.Popen:
            command = [python, WORKER, system, where, *map(str, role)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(running(command, env=environment(scratch), **pipes))
            assert process.stdout.readline() == "ready\n"
            return process

        consumer, share = start("consume", total), total // writers
        senders = [start("write", number * share, share, batch) for number in range(writers)]
        began = time.time()
        for sender in senders:
            sender.stdin.close()
        ended = float(consumer.stdout.readline())
        assert [process.wait() for process in (consumer, *senders)] == [0] * (writers + 1)
    return total / (ended - began)


def measured(command: list[str], folder: str, env: dict[str, str]) -> tuple[float, float, float]:
    """Milliseconds on the clock and of CPU, and the peak memory in MiB."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=env, **quiet)
    _, process.returncode, used = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    assert process.returncode == 0, command
    memory = used.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    return wall * 1000, (used.ru_utime + used.ru_stime) * 1000, memory


def compare(runs: dict[str, tuple[list[str], str]], rounds: int, scratch: str) -> None:
    samples: dict[str, list] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, (command, folder) in runs.items():
            samples[name].append(measured(command, folder, environment(scratch)))
    first = None
    for name, each in samples.items():
        wall, cpu, memory = map(statistics.median, zip(*each[1:], strict=True))
        first = first or (wall, cpu)
        print(
            f"  {name:<26}{wall:7.1f} ms ({wall / first[0]:.2f}x)"
            f"{cpu:8.1f} ms of CPU ({cpu / first[1]:.2f}x){memory:7.1f} MiB"
        )


def start_up(trueup: str, scratch: str) -> None:
    print("Start-up")
    runs = {
        "python -c pass": ([sys.executable, "-c", "pass"], scratch),
        "trueup dispatch": ([trueup, "dispatch", "--type", "job.sent", '{"n": 1}'], scratch),
    }
    compare(runs, 41, scratch)


def restart(trueup: str, scratch: str, largest: int) -> None:
    print("A consumer's restart, with its index present and every event answered")
    consumer = {"source": {"types": ["job.sent"]}, "run": {"command": ["cat"]}}
    runs = {}
    for size in (1000, largest):
        folder = tempfile.mkdtemp(dir=scratch)
        fill = [sys.executable, WORKER, "trueup", folder, "fill", str(size)]
        subprocess.run(fill, check=True, env=environment(scratch))
        Path(folder, "answer.yaml").write_text(json.dumps(consumer))
        runs[f"{size:,} events"] = [trueup, "consume", "--config", "answer.yaml", "--once"], folder
    compare(runs, 9, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=sys.executable, help="the peers' interpreter")
    parser.add_argument("--valkey", default=shutil.which("valkey-server"), help="the server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--largest", type=int, default=1_000_000, help="events in the large log")
    parser.add_argument("--dir", help="a folder on the disk to measure (default: the temp folder)")
    parser.add_argument("--only", choices=("throughput", "start-up", "restart"))
    options = parser.parse_args()
    trueup = str(Path(sys.executable).with_name("trueup"))
    with tempfile.TemporaryDirectory(dir=options.dir) as scratch:
        if options.only in (None, "throughput"):
            if not options.valkey:
                parser.error("valkey-server is not on PATH; give it as --valkey")
            print("Events per second, from dispatch to reply (median, and the range)")
            for name, load in LOADS.items():
                rates: dict[str, list[float]] = {system: [] for system in SYSTEMS}
                for _ in range(options.rounds):
                    for system in SYSTEMS:
                        rates[system].append(throughput(system, load, options, scratch))
                ours = [statistics.median(rates[system]) for system in SYSTEMS[:2]]
                for system, each in rates.items():
                    rate, spread = statistics.median(each), f"{min(each):,.0f}-{max(each):,.0f}"
                    ratio = f"trueup is {ours[0] / rate:.2f}x, with effects {ours[1] / rate:.2f}x"
                    ratio = "" if system in SYSTEMS[:2] else ratio
                    print(f"  {name:<16}{system:<17}{rate:8,.0f}  {spread:<16}{ratio}", flush=True)
        if options.only in (None, "start-up"):
            start_up(trueup, scratch)
        if options.only in (None, "restart"):
            restart(trueup, scratch, options.largest)


if __name__ == "__main__":
    main()
