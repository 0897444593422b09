"""Agent nodes whose agent is a Python function of the staged folder."""

from pydantic import BaseModel

from trueup import AgentSpec, AgentTask, Dag
from trueup.testing import ScriptedInvoker


class Summary(BaseModel):
    title: str


def shout(folder):
    (folder / "draft.md").write_text((folder / "draft.md").read_text().upper())


def acting(deed=shout):
    def script(request):
        return deed(request.cwd) or {"title": "done"}

    return ScriptedInvoker(script)


def editing(root, deed=shout, *, spec=None, dag=None, node=None, invoker=None, **task):
    """A Dag with the agent node ``edit``, and the list of the requests that its agent gets."""
    flow, invoker = Dag(root=root, name="flow", **(dag or {})), invoker or acting(deed)
    usual = {"files": {"draft.md": "text"}, "publish": {"draft.md": "out/final.md"}}
    task = {"prompt": "Tighten", "output": Summary, **usual, **task}

    @flow.agent(
        invoker=invoker, spec=AgentSpec(**{"tools": ["Edit"], **(spec or {})}), **node or {}
    )
    def edit():
        return AgentTask(**task)

    return flow, getattr(invoker, "requests", None)


def scanning(root, invoker, items, *, tools=(), dag=None, **node):
    flow = Dag(root=root, name="flow", **(dag or {}))
    flow.node("items")(lambda: items)

    @flow.agent_scan(over="items", start=[], invoker=invoker, spec=AgentSpec(tools=tools), **node)
    def chat(item, carry):
        return AgentTask(f"Take {item}", output=Summary, then=lambda got, _: [*carry, got.title])

    return flow
