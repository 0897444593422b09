"""``Dag``: declares a workflow, and is the way to run and look after it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from trueup.calls.caller import LLMCaller
from trueup.calls.copies import share
from trueup.calls.options import count
from trueup.evidence import EvidencePolicy, Level, policy_of
from trueup.flow import attachments, checkpoints, cleanup, compare, driver, effects, forecast
from trueup.flow.agent_setup import AgentNodeOptions, split_options
from trueup.flow.classes import Classes
from trueup.flow.declarations import Declarations
from trueup.flow.driver import Means
from trueup.flow.entries import node_of
from trueup.flow.errors import GraphError, RunChanged
from trueup.flow.graph import Body, Node, NodeOptions, Ref
from trueup.flow.guards import Finding, rings
from trueup.flow.prepared import Flow, checked_params
from trueup.flow.profile import Profile, declared_profile, run_profile
from trueup.flow.run import Run, runs_of
from trueup.flow.state import State
from trueup.store.address import StoreOrAddress, database_of, open_store
from trueup.store.receipts import Action

F = TypeVar("F", bound=Body)
Refs: TypeAlias = Ref | Iterable[Ref]
KeyRule: TypeAlias = str | Callable[[Any], object] | None


class Dag:
    """A graph of functions. Each run executes them again, and their calls replay.

    Files are named from ``root``, and prompt files from ``prompts`` under it. ``name`` tells
    workflows apart in a project, and is by default that of the file with the first node. Runs
    are kept in ``state``, by default the caller's store if that is shared, or else the project's
    ``.trueup/``. The decorators return the function unchanged. ``agent_slots`` bounds the agents
    that run at once in the project, and ``evidence`` says how much is stored.
    """

    def __init__(
        self,
        caller: LLMCaller | None = None,
        root: str | os.PathLike[str] = ".",
        *,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        prompts: str | os.PathLike[str] = "prompts",
        state: StoreOrAddress | None = None,
        agent_slots: int | None = None,
        evidence: EvidencePolicy | Level | None = None,
    ) -> None:
        if not isinstance(caller, LLMCaller | None):
            raise GraphError(f"A Dag takes an LLMCaller, not a {type(caller).__name__}.")
        if not all(isinstance(path, str | os.PathLike) for path in (root, prompts)):
            raise GraphError(f"root and prompts must be paths, not {root!r} and {prompts!r}.")
        if state is not None and not (hasattr(state, "swap") or isinstance(state, str | Path)):
            raise GraphError(f"state must be a Store, a folder or a URL, not {state!r:.60}.")
        if state is None and caller is not None and database_of(caller.store):
            state = caller.store
        self.caller, self._name = caller, name
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        self.params = checked_params(params)
        self.state = (
            State.local(self.root) if state is None else State.on(open_store(state), self.root)
        )
        self.agent_slots = None if agent_slots is None else count("agent_slots", agent_slots, 1)
        self.evidence = policy_of(evidence)
        self._declared = Declarations(self.root / prompts)

    @property
    def name(self) -> str:
        return self._name or self._declared.file_name()

    @overload
    def node(self, name: F, /) -> F: ...
    @overload
    def node(self, name: str | None = None, **options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
    def node(self, name: Any = None, **options: Unpack[NodeOptions]) -> Any:
        """Add a node. Its parameters are ``ctx``, ``inputs`` and the names of other nodes."""
        if callable(name):
            return self._declared.decorator("node", None, options)(name)
        return self._declared.decorator("node", name, options)

    def map(
        self,
        name: str | None = None,
        *,
        over: Ref,
        key: KeyRule = None,
        **options: Unpack[NodeOptions],
    ) -> Callable[[F], F]:
        """Add a function of each item of ``over``. The results form a list, in input order."""
        return self._declared.decorator("map", name, options, over, key)

    def scan(
        self,
        name: str | None = None,
        *,
        over: Ref,
        start: object = None,
        key: KeyRule = None,
        **options: Unpack[NodeOptions],
    ) -> Callable[[F], F]:
        """Add a function of each item in turn and the carry so far. The last is the result."""
        return self._declared.decorator("scan", name, options, over, key, start)

    @overload
    def agent(self, name: F, /) -> F: ...
    @overload
    def agent(
        self,
        name: str | None = None,
        *,
        over: Ref | None = None,
        key: KeyRule = None,
        **options: Unpack[AgentNodeOptions],
    ) -> Callable[[F], F]: ...
    def agent(self, name: Any = None, *, over: Any = None, key: Any = None, **options: Any) -> Any:
        """Add a function that returns an ``AgentTask``, or with ``over`` one for each item."""
        if callable(name):
            return self.agent(over=over, key=key, **options)(name)
        setup, rest = split_options(options)
        if over is None and key is not None:
            raise GraphError("key names the items of over. Give over= too, or leave key out.")
        if over is None:
            return self._declared.decorator("node", name, rest, agent=setup)
        return self._declared.decorator("map", name, rest, over, key, agent=setup)

    def agent_scan(
        self,
        name: str | None = None,
        *,
        over: Ref,
        start: object = None,
        key: KeyRule = None,
        **options: Unpack[AgentNodeOptions],
    ) -> Callable[[F], F]:
        """Add a scan of ``AgentTask``s, each of which continues the session of the one before."""
        setup, rest = split_options(options)
        return self._declared.decorator("scan", name, rest, over, key, start, setup)

    def mount(self, sub: Dag, namespace: str, inputs: Mapping[str, Ref] | None = None) -> None:
        """Add the nodes that ``sub`` has now, as ``namespace.node``.

        ``inputs`` says which of this graph's nodes stands for each name in ``sub``.
        """
        if not isinstance(sub, Dag) or sub is self:
            raise GraphError("mount takes another Dag.")
        self._declared.mount(sub._nodes(), namespace, inputs or {})

    def run(
        self,
        targets: Refs | None = None,
        *,
        force: Refs | bool = False,
        params: Mapping[str, Any] | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Run ``targets``, or all. The calls of the nodes and items in ``force`` are made afresh.

        A failed call or body gives the status ``failed``. A ``FlowError`` or ``PromptError`` is
        raised, once the work that it does not touch has been done and kept.
        """
        means = Means(workers, executor, progress)
        flow = self._flow(targets, force, params)
        self.state.adopt_earlier()
        return driver.start(flow, means)

    def resume(
        self,
        run_id: str,
        *,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Do what a run has left. If another process is at it, wait for that first."""
        means, run = Means(workers, executor, progress), self.get_run(run_id)
        nodes, asked = self._nodes(), run.manifest
        if gone := [name for name in asked["nodes"] if name not in nodes]:
            raise RunChanged(
                f"The run {run_id} of {run.flow!r} cannot be resumed, because the graph changed: "
                f"{self.name!r} has no node {', '.join(gone)}. Undo that, or start a new run."
            )
        scope = asked["targets"], asked["force"], asked["params"]
        with rings.starting(nodes):
            flow = Flow(run.flow, self.root, self.state, nodes, *scope)
        self.state.adopt_earlier()
        return driver.resume(flow, run, means)

    def plan(
        self,
        targets: Refs | None = None,
        *,
        force: Refs | bool = False,
        params: Mapping[str, Any] | None = None,
    ) -> forecast.Forecast:
        """Forecast a run's calls. Bodies are executed, but make no request, effect or write."""
        return forecast.plan(self._flow(targets, force, params), Means())

    def explain(
        self, target: Ref, *, params: Mapping[str, Any] | None = None
    ) -> forecast.Explanation:
        """Say whether ``node`` or ``node@item`` would replay, and what changed since it ran."""
        name = self._declared.name_of(target)
        return forecast.explain(self._flow(node_of(name), False, params), name)

    def check(self) -> list[Finding]:
        """What ``trueup check`` finds in this workflow. No body runs."""
        return rings.check(self._nodes())

    def approve(self, run_id: str, name: str, data: object = True) -> None:
        """Answer a checkpoint. On ``resume``, ``ctx.checkpoint`` returns ``data``."""
        checkpoints.approve(self.get_run(run_id), name, data)

    def resolve(
        self, run_id: str, target: Ref, action: Action, reason: str, value: object = None
    ) -> None:
        """Say what became of an effect with no outcome. With ``done``, it returns ``value``."""
        name = self._declared.name_of(target)
        effects.resolve(self.state, self.get_run(run_id).run_id, name, action, reason, value)

    def attachments(self, run_id: str, target: Ref) -> dict[str, bytes]:
        """The files that the agent task of ``node`` or ``node@item`` collected, by name."""
        name = self._declared.name_of(target)
        store = getattr(self._nodes().get(node_of(name)), "store", None)
        store = self.state.recordings if store is None else store
        return attachments.of_run(self.get_run(run_id), name, store)

    def diff(self, first: str | Run, second: str | Run) -> compare.RunDiff:
        """Which results differ between two runs, and what each run cost."""
        ids = (run if isinstance(run, str) else run.run_id for run in (first, second))
        return compare.diff(*map(self.get_run, ids))

    def profile(self, run_id: str | None = None) -> Profile:
        """The workflow as it is declared, or as a run had it and with all that the run did."""
        if run_id is None:
            return declared_profile(self.name, self._nodes())
        return run_profile(Run(self.state, run_id))

    def get_run(self, run_id: str) -> Run:
        """Read a stored run."""
        return Run(self.state, run_id, Classes([node.body for node in self._nodes().values()]))

    def runs(self) -> list[Run]:
        """This workflow's runs, newest first."""
        return [self.get_run(run.run_id) for run in runs_of(self.state, self.name)]

    def gc(self, keep: int = cleanup.KEEP) -> cleanup.Swept:
        """Remove this workflow's finished runs but the newest, and what no other run uses."""
        return cleanup.sweep(self.state, keep, flow=self.name)

    def _nodes(self) -> dict[str, Node]:
        """Each node with its caller and params. A subgraph's own caller comes first."""
        return {name: self._settled(node) for name, node in self._declared.nodes().items()}

    def _settled(self, node: Node) -> Node:
        caller, evidence = node.caller or self.caller, node.evidence
        for owner in filter(None, (self, caller, node.agent)):
            evidence &= owner.evidence  # type: ignore[attr-defined]
        for payer in (caller, node.agent and node.agent.invoker):
            share(self.state.store, getattr(payer, "limit", None), getattr(payer, "budget", None))
        share(self.state.store, node.agent and node.agent.options.get("budget"))
        slots = min(filter(None, (node.agent_slots, self.agent_slots)), default=None)
        params = {**self.params, **node.params}
        return replace(node, caller=caller, params=params, evidence=evidence, agent_slots=slots)

    def _flow(
        self, targets: Refs | None, force: Refs | bool, params: Mapping[str, Any] | None
    ) -> Flow:
        if not self.root.is_dir():
            raise GraphError(f"The root {self.root} is not a folder.")
        if not (nodes := self._nodes()):
            raise GraphError("The Dag has no nodes. Add one with @dag.node.")
        names = self._declared.names_of
        forced = list(nodes) if force is True else names(force or ())
        wanted = None if targets is None else names(targets)
        with rings.starting(nodes):
            return Flow(self.name, self.root, self.state, nodes, wanted, forced, params)
