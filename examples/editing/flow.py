"""An agent tightens a draft in a staged folder, and the result is published.

Usage: python examples/editing/flow.py CLAUDE

CLAUDE is the claude program to use, such as `claude`. Only the first run starts it.
"""

import sys
from pathlib import Path

from pydantic import BaseModel

from trueup import AgentSpec, AgentTask, Dag, cli_invoker

HERE = Path(__file__).parent


class Summary(BaseModel):
    changes: list[str]


def workflow(claude: str) -> Dag:
    dag = Dag(root=HERE, name="editing", agent_slots=2)

    @dag.node
    def draft(ctx):
        return ctx.read_text("notes.md")

    @dag.agent(invoker=cli_invoker(claude), spec=AgentSpec.load(HERE / "agents/editor"))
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

    return dag


def main(claude: str) -> int:
    dag = workflow(claude)
    run = dag.run()
    if run.status != "done":
        print(run.failures, file=sys.stderr)
        return 1
    print(f"collected {', '.join(dag.attachments(run.run_id, 'edit'))}")
    print(f"spent {run.usage.total_tokens} tokens, replayed {run.usage.saved.total_tokens}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
