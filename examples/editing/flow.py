"""An agent tightens a draft in a staged folder, and the result is published.

Usage: CLAUDE=claude python examples/editing/flow.py

CLAUDE is the claude program to use. Only the first run starts it.
"""

import os
import sys
from pathlib import Path

from pydantic import BaseModel

from trueup import AgentSpec, AgentTask, Dag, cli_invoker

HERE = Path(__file__).parent
CLAUDE = os.environ.get("CLAUDE", "$CLAUDE")  # unset, it names no program, so none is started


class Summary(BaseModel):
    changes: list[str]


dag = Dag(root=HERE, name="editing", agent_slots=2)


@dag.node
def draft(ctx):
    return ctx.read_text("notes.md")


@dag.agent(invoker=cli_invoker(CLAUDE), spec=AgentSpec.load(HERE / "agents/editor"))
def edit(draft):
    return AgentTask(
        "Tighten draft.md. Put any questions for its author in queries.md.",
        output=Summary,
        files={"draft.md": draft},
        collect=["*.md"],
        publish={"draft.md": "out/final.md"},
    )


@dag.node
def changelog(edit, ctx):
    ctx.write("out/changes.md", "".join(f"- {change}\n" for change in edit.changes))


def main() -> int:
    run = dag.run()
    if run.status != "done":
        print(run.failures, file=sys.stderr)
        return 1
    print(f"collected {', '.join(dag.attachments(run.run_id, 'edit'))}")
    print(f"spent {run.usage.total_tokens} tokens, replayed {run.usage.saved.total_tokens}")
    return 0


if __name__ == "__main__":
    sys.exit(main() if "CLAUDE" in os.environ else __doc__)
