"""Turns decorated functions and mounted subgraphs into nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from trueup.flow import graph, values
from trueup.flow.agent_setup import AgentSetup
from trueup.flow.errors import GraphError
from trueup.flow.graph import SUPPLIED, Body, Kind, Node, NodeOptions, Ref
from trueup.flow.guards import rings
from trueup.flow.prepared import checked_params

F = TypeVar("F", bound=Body)


class Declarations:
    def __init__(self, prompt_folder: Path) -> None:
        self.prompt_folder = prompt_folder
        self._nodes: dict[str, Node] = {}
        self._optional: dict[str, list[str]] = {}  # parameters that have a default
        self._namespaces: set[str] = set()

    def nodes(self) -> dict[str, Node]:
        """A parameter with a default is a dependency too, if some node has its name."""
        nodes = dict(self._nodes)
        for name, optional in self._optional.items():
            node = nodes[name]
            if given := [p for p in optional if p in node.deps or (p in nodes and p != name)]:
                deps = {**dict(zip(given, given, strict=True)), **node.deps}
                nodes[name] = replace(node, named=(*node.named, *given), deps=deps)
        return nodes

    def file_name(self) -> str:
        nodes = sorted(self._nodes.values(), key=lambda node: bool(node.mount))
        file = nodes[0].file if nodes else ""
        return Path(file).stem if Path(file).is_file() else "flow"  # a notebook's cell has no name

    def decorator(
        self,
        kind: Kind,
        name: str | None,
        options: NodeOptions,
        over: Ref | None = None,
        key: Any = None,
        start: object = None,
        agent: AgentSetup | None = None,
    ) -> Callable[[F], F]:
        if unknown := options.keys() - NodeOptions.__annotations__.keys():
            known = ", ".join(NodeOptions.__annotations__)
            raise GraphError(f"A {kind} has no option {min(unknown)!r}. It has: {known}.")

        def register(body: F) -> F:
            own = graph.checked_name(name or getattr(body, "__name__", None), f"a {kind}")
            if not callable(body):
                raise GraphError(f"The {kind} {own!r} must be a function, not {body!r:.60}.")
            required, optional = graph.parameters(own, kind, body)
            given: Any = dict(options)
            deps = {p: p for p in required if p not in SUPPLIED} | self._deps(given.pop("deps", ()))
            given["params"] = checked_params(given.get("params"))
            source = None if kind == "node" else self.name_of(over)
            first = values.pack(start, f"The start of the scan {own!r}")
            shape = tuple(required), deps, self.prompt_folder, source, key, first
            graph.check_node(node := Node(own, kind, body, *shape, agent=agent, **given))
            rings.registered(node)
            self._add(node)
            self._optional[own] = optional
            return body

        return register

    def mount(self, nodes: Mapping[str, Node], namespace: str, inputs: Mapping[str, Ref]) -> None:
        if graph.checked_name(namespace, "a subgraph") in self._namespaces:
            raise GraphError(f"There is already a subgraph {namespace!r}. Give this another name.")
        if not isinstance(inputs, Mapping):
            raise GraphError(f"The inputs of the subgraph {namespace!r} must map names to nodes.")
        used = {need for node in nodes.values() for need in node.needs}
        if unused := inputs.keys() - used:
            raise GraphError(
                f"No node of the subgraph {namespace!r} needs the input {min(unused)!r}. "
                f"Its nodes need: {', '.join(sorted(used)) or 'nothing'}."
            )
        outer = {name: self.name_of(ref) for name, ref in inputs.items()}
        self._namespaces.add(namespace)
        for name, node in nodes.items():
            if name not in outer:
                self._add(node.mounted(namespace, outer))

    def name_of(self, ref: object) -> str:
        if isinstance(ref, str):
            return ref
        found = [node for node in self._nodes.values() if node.body is ref]
        names = [node.name for node in [n for n in found if not n.mount] or found]
        if len(names) != 1:
            problem = f"stands for {' and '.join(names)}" if names else "is not a node of this Dag"
            raise GraphError(f"{getattr(ref, '__name__', ref)!r} {problem}. Use a node's name.")
        return names[0]

    def names_of(self, refs: Ref | Iterable[Ref]) -> list[str]:
        several = isinstance(refs, Iterable) and not isinstance(refs, str)
        return list(map(self.name_of, refs if several else [refs]))  # type: ignore[arg-type]

    def _deps(self, deps: Any) -> dict[str, str]:
        if isinstance(deps, Mapping):
            return {local: self.name_of(ref) for local, ref in deps.items()}
        return {name: name for name in self.names_of(deps)}

    def _add(self, node: Node) -> None:
        if node.name in SUPPLIED:
            raise GraphError(f"The {node} needs another name: {node.name} is supplied to nodes.")
        if (other := self._nodes.setdefault(node.name, node)) is not node:
            raise GraphError(f"The {node} is a duplicate of the {other}. Give it another name.")
