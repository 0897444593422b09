"""Keep an agent at a task until a command passes. No marker string says that it is done.

Usage: python examples/agents/until_done.py CLAUDE TASK CHECK...

For example: until_done.py claude "Make the tests pass" make test
"""

import shlex
import subprocess
import sys

from pydantic import BaseModel

from trueup import Budget, agent, cli_invoker

ROUNDS = 10
UNFINISHED = ("incomplete", "max_turns", "timeout")


class Work(BaseModel):
    summary: str
    files_changed: list[str]


def main(claude: str, task: str, *check: str) -> int:
    budget = Budget(usd=5.00)  # for all rounds together
    prompt, session = f"{task}\nCheck your work with: {shlex.join(check)}", None
    for _ in range(ROUNDS):
        result = agent(
            prompt,
            tools=["Read", "Grep", "Glob", "Edit", "Write", f"Bash({shlex.join(check)})"],
            output=Work,
            invoker=cli_invoker(claude, model="sonnet"),
            session=session,
            max_turns=30,
            timeout=600,
            budget=budget,
        )
        session = result.session
        if result.ok:
            checked = subprocess.run(check, capture_output=True, text=True)
            if checked.returncode == 0:
                print(result.value.model_dump_json(), f"${budget.spent_usd:.3f}")
                return 0
            prompt = f"The check still fails:\n{(checked.stdout + checked.stderr)[-4000:]}"
        elif result.error.kind in UNFINISHED:
            prompt = "Carry on from where you stopped."
        else:
            print(f"stopped ({result.error.kind}): {result.error}", file=sys.stderr)
            return 2
    print(f"not done after {ROUNDS} rounds", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
