"""Time a one-step script, from interpreter start to typed result, beside claude-agent-sdk.

    python bench/agent_step.py --python PEERS/bin/python

Both scripts drive the same pinned claude CLI (python scripts/agent_clis.py) with the same tools
against an instant loopback stub, in an empty home. Rounds are interleaved, after one to warm up.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.agent_clis import BIN, INSTALL, Claude, clean_environment
from support.messages_stub import MessagesStub

COMMON = """
import sys
from pydantic import BaseModel

class Verdict(BaseModel):
    score: int
    reason: str
"""

OURS = """
from trueup import agent, cli_invoker

invoker = cli_invoker(sys.argv[1], model="sonnet")
result = agent("Judge it", tools=["Bash", "Read"], output=Verdict, invoker=invoker)
print(repr(result.unwrap()), flush=True)
"""

SDK = """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

async def main():
    options = ClaudeAgentOptions(
        cli_path=sys.argv[1], model="sonnet", tools=["Bash", "Read"],
        allowed_tools=["Bash", "Read"], permission_mode="dontAsk", setting_sources=[],
        extra_args={"safe-mode": None, "strict-mcp-config": None},
        output_format={"type": "json_schema", "schema": Verdict.model_json_schema()},
    )
    async for message in query(prompt="Judge it", options=options):
        if isinstance(message, ResultMessage):
            print(repr(Verdict.model_validate(message.structured_output)), flush=True)

asyncio.run(main())
"""


def cpu_of_children():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(python, script, home):
    """Seconds to the typed result and to exit, and CPU seconds with the CLI's included."""
    claude = Claude()
    with MessagesStub([claude.answer({"score": 7, "reason": "fine"})]) as stub:
        env = {**clean_environment(home), **claude.variables(stub, home)}
        command = [python, "-c", COMMON + script, BIN / "claude"]
        cpu, start = cpu_of_children(), time.perf_counter()
        with subprocess.Popen(command, env=env, cwd=home, stdout=subprocess.PIPE) as process:
            line = process.stdout.readline()
            to_result = time.perf_counter() - start
        to_exit = time.perf_counter() - start
    if line != b"Verdict(score=7, reason='fine')\n" or len(stub.requests) != 1:
        sys.exit(f"{python} gave {line!r} after {len(stub.requests)} requests")
    return to_result, to_exit, cpu_of_children() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", required=True, help="an interpreter with claude-agent-sdk")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if not (BIN / "claude").exists():
        sys.exit(f"Run `{INSTALL}` first.")
    scripts = {"trueup": (sys.executable, OURS)}
    scripts["claude-agent-sdk"] = os.path.abspath(options.python), SDK
    samples = {name: [] for name in scripts}
    with tempfile.TemporaryDirectory() as home:
        for _ in range(options.rounds + 1):
            for name, (python, script) in scripts.items():
                samples[name].append(measure(python, script, Path(home, name)))
    print(f"{'median ms':18}{'to result':>10}{'to exit':>10}{'CPU':>10}")
    medians = [list(map(statistics.median, zip(*s[1:], strict=True))) for s in samples.values()]
    for name, row in zip(samples, medians, strict=True):
        print(f"{name:18}" + "".join(f"{seconds * 1000:10.0f}" for seconds in row))
    print(f"{'ratio':18}" + "".join(f"{b / a:9.2f}x" for a, b in zip(*medians, strict=True)))


if __name__ == "__main__":
    main()
