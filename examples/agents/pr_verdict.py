"""Judge a pull request's branch, and act on a typed verdict.

Usage: python examples/agents/pr_verdict.py CLAUDE BASE BRANCH

Run it in the repository. CLAUDE is the claude program to use, such as `claude`.
"""

import sys
from typing import Literal

from pydantic import BaseModel, Field

from trueup import agent, cli_invoker


class Verdict(BaseModel):
    state: Literal["ready", "needs_work"]
    summary: str
    blockers: list[str] = Field(description="what must change before it is merged")


def is_consistent(verdict: Verdict) -> None:
    if (verdict.state == "ready") == bool(verdict.blockers):
        raise ValueError("give blockers if the state is needs_work, and only then")


def main(claude: str, base: str, branch: str) -> int:
    result = agent(
        f"Review the changes of {branch} against {base}. Are they ready to merge?",
        tools=["Read", "Grep", "Bash(git diff:*)", "Bash(git log:*)"],
        output=Verdict,
        extra_check=is_consistent,
        invoker=cli_invoker(claude, model="sonnet"),
        timeout=300,
        budget=1.00,
    )
    print(f"cost {result.usage.cost_usd}, tools {result.tool_counts}", file=sys.stderr)
    if not result.ok:
        print(f"no verdict ({result.error.kind}): {result.error}", file=sys.stderr)
        return 2
    print(result.value.model_dump_json(indent=2))
    return 0 if result.value.state == "ready" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
