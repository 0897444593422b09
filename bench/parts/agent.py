"""A one-step script, from interpreter start to typed result, beside claude-agent-sdk.

Both drive the same pinned claude CLI with the same tools against an instant stub, in an empty home.
"""

from functools import partial

from lab import check
from table import Missing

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


def measure(lab, name, script):
    python, claude, home = lab.python(name), Claude(), lab.scratch / f"home of {name}"
    if not (BIN / "claude").exists():
        raise Missing(f"the claude CLI is not installed; run `{INSTALL}`")
    with MessagesStub([claude.answer({"score": 7, "reason": "fine"})]) as stub:
        env = clean_environment(home) | claude.variables(stub, home)
        timed = lab.run([python, "-c", COMMON + script, BIN / "claude"], env=env, cwd=home)
    check(timed.output, "Verdict(score=7, reason='fine')\n")
    check(len(stub.requests), 1, "the number of requests")
    return {"ms": timed.ms, "result_ms": timed.first_line_ms, "exit_ms": timed.wall_ms}


def rows(lab):
    scripts = {"trueup": OURS, "claude-agent-sdk": SDK}
    contestants = {name: partial(measure, lab, name, script) for name, script in scripts.items()}
    race = lab.race(contestants, 7, warm_up=True)
    yield race.row("Agent step, start to result (clock)", 2, cost="result_ms")
    yield race.row("Agent step, with the CLI's CPU", 2)
