"""What makes a node an agent node: its invoker and spec."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from trueup.calls.caller import LLMCaller
from trueup.evidence import EvidencePolicy, Level, policy_of
from trueup.flow.capsules import AgentSpec
from trueup.flow.errors import GraphError
from trueup.store.files import FileStore

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from trueup.agents.control import AgentEvent
    from trueup.agents.task import AnyInvoker
    from trueup.calls.budget import Budget
    from trueup.flow.graph import Ref
    from trueup.flow.retry import RetryPolicy
    from trueup.prompts.spec import PromptSpec
    from trueup.store.protocol import Store


class AgentNodeOptions(TypedDict, total=False):
    """The options of an agent node. See docs/agent-nodes.md."""

    invoker: AnyInvoker | None  # what runs the agent (default: cli_invoker())
    spec: AgentSpec | None  # its tools, system prompt, skills and limits (default: no tools)
    cache_dir: str | os.PathLike[str] | None  # default: the caller's store, or else .trueup/
    budget: Budget | None  # shared by its tasks (default: the spec's, or else the caller's)
    evidence: EvidencePolicy | Level | None  # a stricter policy than the Dag's
    on_event: Callable[[AgentEvent], object] | None  # gets each event, on a worker's thread
    deps: Ref | Sequence[Ref] | Mapping[str, Ref]  # dependencies beyond its parameters
    prompt_specs: Sequence[PromptSpec]  # the prompts that ctx.resolve_prompt can give
    params: Mapping[str, Any]  # defaults for ctx.params
    retry: RetryPolicy | None  # retry on a later resume, in place of the caller's retries


class AgentSetup(NamedTuple):
    invoker: Any
    spec: AgentSpec
    store: Store | None  # of its own, in place of the Dag's
    evidence: EvidencePolicy
    options: dict[str, Any]  # for agent()

    def describe(self) -> dict[str, Any]:
        invoker = self.invoker
        identity = getattr(invoker, "identity", None)
        if isinstance(invoker, LLMCaller):
            identity = f"model/{invoker.transport.resolve('default')}"
        return {"invoker": identity, "spec": self.spec.digest, "tools": list(self.spec.tools)}


def split_options(options: Mapping[str, Any]) -> tuple[AgentSetup, Any]:
    """The agent's part of a decorator's options, checked, and those of any node."""
    from trueup.agents.claude import cli_invoker
    from trueup.agents.driver import CLIInvoker
    from trueup.agents.task import Recorded, Task

    if unknown := options.keys() - AgentNodeOptions.__annotations__.keys():
        known = ", ".join(AgentNodeOptions.__annotations__)
        raise GraphError(f"An agent node has no option {min(unknown)!r}. It has: {known}.")
    rest = {name: value for name, value in options.items() if value is not None}
    invoker, spec = rest.pop("invoker", None) or cli_invoker(), rest.pop("spec", AgentSpec())
    if not isinstance(spec, AgentSpec):
        raise GraphError(f"spec must be an AgentSpec, such as AgentSpec.load({spec!r:.60}).")
    own: dict[str, Any] = {name: rest.pop(name) for name in ("budget", "on_event") if name in rest}
    store: Store | None = FileStore(rest.pop("cache_dir")) if "cache_dir" in rest else None
    if isinstance(invoker, Recorded):
        store = invoker.store if store is None else store
        invoker, own["mode"] = invoker.invoker, invoker.mode
    if isinstance(invoker, CLIInvoker) and invoker.model is None:
        invoker = copy.copy(invoker)
        invoker.model = spec.model
    evidence = policy_of(rest.pop("evidence", None))
    # Whatever agent() would refuse is refused now, before any node has been paid for.
    probe = {**own, "invoker": invoker, "store": FileStore("."), "cwd": ".", "evidence": evidence}
    if isinstance(invoker, LLMCaller):
        store = invoker.store if store is None else store
    else:
        probe["tools"] = [tool for tool in spec.tools if not tool.startswith("mcp__")]
    return AgentSetup(invoker, spec, store, Task("?", None, probe).evidence, own), rest
