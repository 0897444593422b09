"""Measure the client CPU cost of validated LLM calls against ``stub.py``.

    python peers.py --python OURS/bin/python PEERS/bin/python --scenarios small hit

Each (adapter, scenario) pair runs in its own process, under the first interpreter that
has the adapter's packages. Rounds are interleaved and the median is reported. Every
result is checked, and so is the number of requests that reached the stub.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from calls.libraries import BAML_SOURCE
from calls.setup import ADAPTERS, SCENARIOS
from calls.worker import CPU_CAP_S

HERE = os.path.dirname(os.path.abspath(__file__))
WALL_CAP_S = 120.0
CONTENDER_RATIO = 2.5  # anything this much slower than the best peer gets no further rounds


class Lab:
    """Finds an interpreter for each adapter and runs workers in a minimal environment."""

    def __init__(self, pythons: list[str], scratch: str, port: int) -> None:
        self.scratch, self.port = scratch, port
        self.env = {
            "HOME": scratch,
            "PYTHONPATH": os.pathsep.join([HERE, scratch]),
            "PYTHONPYCACHEPREFIX": os.path.join(scratch, "pyc"),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_MODE": "PRODUCTION",
            "PYDANTIC_AI_NO_BANNER": "1",
            "BAML_LOG": "off",
            "DO_NOT_TRACK": "1",
        }
        probe = (
            "import importlib.metadata as m, json;"
            "print(json.dumps({d.name.lower().replace('_', '-'): d.version"
            " for d in m.distributions()}))"
        )
        self.installed = {p: json.loads(self.run(p, "-c", probe).stdout) for p in pythons}

    def run(self, *command: str) -> Any:
        import subprocess

        options = {"env": self.env, "cwd": self.scratch, "timeout": WALL_CAP_S}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    def python_for(self, name: str) -> str | None:
        needed = set(ADAPTERS[name].packages)
        return next((p for p, have in self.installed.items() if needed <= have.keys()), None)

    def generate_baml(self, python: str) -> None:
        os.makedirs(os.path.join(self.scratch, "baml_src"), exist_ok=True)
        with open(os.path.join(self.scratch, "baml_src", "main.baml"), "w") as file:
            file.write(BAML_SOURCE % self.installed[python]["baml-py"])
        self.run(os.path.join(os.path.dirname(python), "baml-cli"), "generate").check_returncode()

    def served(self) -> int:
        from contextlib import closing
        from http.client import HTTPConnection

        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/count")
            return int(connection.getresponse().read())

    def measure(self, python: str, name: str, scenario: str) -> dict[str, Any]:
        import signal
        import subprocess
        import tempfile

        before = self.served()
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            arguments = (name, scenario, str(self.port), directory)
            try:
                done = self.run(
                    python, "-c", "from calls.worker import worker; worker()", *arguments
                )
            except subprocess.TimeoutExpired:
                return {"error": f"over {WALL_CAP_S:.0f} s of wall time"}
        served = self.served() - before
        if done.returncode == -signal.SIGPROF:
            return {"error": f"over {CPU_CAP_S:.0f} s of CPU, after {served} requests"}
        if done.returncode:
            return {"error": (done.stderr.strip().splitlines() or ["no output"])[-1][:200]}
        result = json.loads(done.stdout.splitlines()[-1])
        if (expected := result.pop("requests")) != served:
            return {"error": f"expected {expected} requests, the stub served {served}"}
        return result


def summarize(runs: list[dict[str, Any]]) -> dict[str, Any]:
    from statistics import median

    if failed := [run for run in runs if "error" in run]:
        return failed[0]
    medians = {key: round(median(run[key] for run in runs), 4) for key in runs[0]}
    return {**medians, "cpu_ms_runs": [round(run["cpu_ms"], 4) for run in runs]}


def cpu_ms(row: dict[str, Any]) -> float:
    return row.get("cpu_ms", float("inf"))


def best_peer(costs: dict[str, float]) -> float:
    peers = [cost for name, cost in costs.items() if not name.startswith(("floor/", "trueup"))]
    return min(peers, default=float("inf"))


def print_table(scenario: str, rows: dict[str, dict[str, Any]]) -> None:
    costs = {name: cpu_ms(row) for name, row in rows.items()}
    best = best_peer(costs)
    print(f"\n{scenario:<26}{'CPU ms':>10}{'best peer / this':>18}")
    for name in sorted(rows, key=costs.__getitem__):
        rest = " ".join(f"{k}={v}" for k, v in rows[name].items() if k != "cpu_ms")
        print(f"{name:<26}{costs[name]:>10.3f}{best / costs[name]:>17.2f}x  {rest}", flush=True)


def run_all(lab: Lab, names: list[str], scenarios: list[str], rounds: int) -> Iterator[Any]:
    """Yield the report so far after each scenario."""
    pythons = {name: python for name in names if (python := lab.python_for(name))}
    if missing := [name for name in names if name not in pythons]:
        print("not installed:", *missing, file=sys.stderr)
    if "baml" in pythons:
        lab.generate_baml(pythons["baml"])
    versions = {k: lab.installed[p][k] for n, p in pythons.items() for k in ADAPTERS[n].packages}
    report: dict[str, Any] = {"versions": versions, "results": {}}
    for scenario in scenarios:
        mode = SCENARIOS[scenario].mode
        runs: dict[str, list[Any]] = {n: [] for n in pythons if mode in ADAPTERS[n].modes}
        if mode == "cold":  # an unrecorded round writes the bytecode cache
            for name in runs:
                lab.measure(pythons[name], name, scenario)
        contenders = list(runs)
        for _ in range(rounds):
            for name in contenders:
                runs[name].append(lab.measure(pythons[name], name, scenario))
            costs = {name: cpu_ms(summarize(runs[name])) for name in contenders}
            cutoff = best_peer(costs) * CONTENDER_RATIO
            contenders = [name for name, cost in costs.items() if cost < cutoff]
        report["results"][scenario] = {name: summarize(runs[name]) for name in runs}
        print_table(scenario, report["results"][scenario])
        yield report


def main() -> None:
    import argparse
    import subprocess
    import tempfile
    from pathlib import Path

    parser = argparse.ArgumentParser(description="Client CPU cost of validated LLM calls.")
    parser.add_argument("--python", nargs="+", default=[sys.executable], type=os.path.abspath)
    parser.add_argument("--adapters", nargs="+", default=list(ADAPTERS), choices=ADAPTERS)
    parser.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", type=os.path.abspath, help="keeps bytecode between runs")
    parser.add_argument("--json", type=Path, help="write the JSON here instead of printing it")
    args = parser.parse_args()

    command = [sys.executable, os.path.join(HERE, "stub.py")]
    with (
        tempfile.TemporaryDirectory() as temporary,
        subprocess.Popen(command, stdout=subprocess.PIPE) as stub,
    ):
        try:
            scratch = args.scratch or temporary
            os.makedirs(scratch, exist_ok=True)
            lab = Lab(args.python, scratch, int(stub.stdout.readline()))
            for report in run_all(lab, args.adapters, args.scenarios, args.rounds):
                if args.json:
                    args.json.write_text(json.dumps(report, indent=1) + "\n")
            if not args.json:
                print(json.dumps(report))
        finally:
            stub.terminate()


if __name__ == "__main__":
    main()
