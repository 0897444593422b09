"""Nodes, and the checked graph that mounted subgraphs flatten into."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from trueup.evidence import FULL, EvidencePolicy
from trueup.flow.errors import GraphError
from trueup.flow.retry import RetryPolicy
from trueup.prompts.spec import CarryRef, InputRef, ItemRef, PromptMaterial, PromptSpec

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.flow.agent_setup import AgentSetup
    from trueup.store.protocol import Store

Kind: TypeAlias = Literal["node", "map", "scan"]
Cache: TypeAlias = Literal["off", "auto", "refresh"]
Body: TypeAlias = Callable[..., Any]
Ref: TypeAlias = str | Body  # a node, by its name or its function

LEADING = {"node": (), "map": ("item",), "scan": ("item", "carry")}
SUPPLIED = ("ctx", "inputs")
_NAME = re.compile(r"\w[\w-]*")


class NodeOptions(TypedDict, total=False):
    """The options of a node, a map or a scan. See docs/workflows.md."""

    deps: Ref | Sequence[Ref] | Mapping[str, Ref]  # dependencies beyond its parameters
    prompt_specs: Sequence[PromptSpec]  # the prompts that ctx.resolve_prompt can give
    params: Mapping[str, Any]  # defaults for ctx.params
    retry: RetryPolicy | None  # retry on a later resume, in place of the caller's retries
    cache: Cache  # "auto" stores and reuses the result of a slow, pure body (default: "off")
    external_fingerprint: Any  # a value or function for what a cached body reads past ctx


@dataclass(frozen=True)
class Node:
    """``deps`` maps the name that the body uses to the name of the node in the graph."""

    name: str
    kind: Kind
    body: Body
    named: tuple[str, ...]  # the parameters that are passed by name
    deps: Mapping[str, str]
    prompt_folder: Path
    over: str | None = None
    key: str | Callable[[Any], object] | None = None
    start: Any = None
    prompt_specs: Sequence[PromptSpec] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    retry: RetryPolicy | None = None
    cache: Cache = "off"
    external_fingerprint: Any = None
    caller: LLMCaller | None = None
    agent: AgentSetup | None = None  # if set, the body returns an AgentTask
    agent_slots: int | None = None
    evidence: EvidencePolicy = FULL
    mount: str = ""  # such as "outer.inner."

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*([self.over] if self.over else []), *self.deps.values()]))

    @property
    def store(self) -> Store | None:
        """Of its recordings, unless they lie in the state."""
        stores = (owner.store for owner in (self.agent, self.caller) if owner is not None)
        return next((store for store in stores if store is not None), None)

    @property
    def file(self) -> str:
        return _place(self.body)[0]

    def __str__(self) -> str:
        return "node {!r} ({}:{})".format(self.name, *_place(self.body))

    def mounted(self, namespace: str, inputs: Mapping[str, str]) -> Node:
        def outer(name: str) -> str:
            return inputs.get(name, f"{namespace}.{name}")

        return replace(
            self,
            name=f"{namespace}.{self.name}",
            deps={local: outer(name) for local, name in self.deps.items()},
            over=self.over and outer(self.over),
            mount=f"{namespace}.{self.mount}",
        )

    def describe(self) -> dict[str, Any]:
        """JSON data, for the manifest."""
        return {
            "kind": self.kind,
            "deps": dict(self.deps),
            "over": self.over,
            "key": "(function)" if callable(self.key) else self.key,
            "mount": self.mount.rstrip("."),
            "cache": self.cache,
            "retry": self.retry and asdict(self.retry),
            "evidence": None if self.evidence == FULL else asdict(self.evidence),
            "prompts": {spec.name: _described(spec) for spec in self.prompt_specs},
            **({"agent": self.agent.describe()} if self.agent else {}),
        }


def checked_name(name: object, what: str) -> str:
    if isinstance(name, str) and _NAME.fullmatch(name):
        return name
    raise GraphError(f"{name!r} cannot name {what}. Give a name of letters, digits, _ and -.")


def parameters(name: str, kind: Kind, body: Body) -> tuple[list[str], list[str]]:
    """The parameters after the item and the carry: those without a default, and those with."""
    found = list(inspect.signature(body).parameters.values())
    leading = LEADING[kind]
    first = [p for p in found[: len(leading)] if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(first) < len(leading) or any(p.name in SUPPLIED for p in first):
        raise GraphError(f"The {kind} {name!r} must take the {' and the '.join(leading)} first.")
    rest = [p for p in found[len(leading) :] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if any(p.kind == p.POSITIONAL_ONLY for p in rest):
        raise GraphError(f"The {kind} {name!r} is given its arguments by name: remove the /.")
    required = [p.name for p in rest if p.default is p.empty or p.name in SUPPLIED]
    return required, [p.name for p in rest if p.name not in required]


def check_node(node: Node) -> None:
    if node.cache not in ("off", "auto", "refresh"):
        raise GraphError(f"The {node} has cache={node.cache!r}. Use off, auto or refresh.")
    if node.retry is not None and not isinstance(node.retry, RetryPolicy):
        raise GraphError(f"The {node} has retry={node.retry!r}. Use a RetryPolicy.")
    if not (node.key is None or isinstance(node.key, str) or callable(node.key)):
        raise GraphError(f"The {node} has key={node.key!r}. Use a field's name or a function.")
    specs = node.prompt_specs
    if not isinstance(specs, Sequence) or not all(isinstance(s, PromptSpec) for s in specs):
        raise GraphError(f"The prompt_specs of the {node} must be a tuple of PromptSpec.")
    if len({spec.name for spec in specs}) < len(specs):
        raise GraphError(f"The {node} has two prompts of one name.")
    for source in (source for spec in specs for source in spec.sources()):
        if isinstance(source, InputRef) and source.name not in node.deps:
            raise GraphError(f"The {node} uses {source}. Add {source.name!r} to its deps.")
        needed = {ItemRef: "item", CarryRef: "carry"}.get(type(source))
        if needed and needed not in LEADING[node.kind]:
            raise GraphError(f"The {node} uses {source}, but a {node.kind} has no {needed}.")


def ordered(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Each node after those that it needs. Raises on a cycle or an unknown dependency."""
    for _, message in faults(nodes):
        raise GraphError(message)
    sorter = TopologicalSorter({name: node.needs for name, node in nodes.items()})
    return {name: nodes[name] for name in sorter.static_order()}


def faults(nodes: Mapping[str, Node]) -> Iterator[tuple[Node, str]]:
    """Each unknown dependency, and the first cycle."""
    for node in nodes.values():
        for name in node.needs:
            if name not in nodes:
                hint = _hint(name, nodes)
                if node.mount:
                    hint += " If it comes from outside the subgraph, give it in mount(inputs=)."
                yield node, f"The {node} needs {name!r}, which is not a node.{hint}"
    try:
        TopologicalSorter({name: node.needs for name, node in nodes.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield nodes[cycle[0]], f"The {nodes[cycle[0]]} is in a cycle: {' -> '.join(cycle)}."


def upstream(nodes: Mapping[str, Node], targets: Iterable[str]) -> dict[str, Node]:
    """The targets and all that they need, in the order of ``nodes``."""
    wanted = {known(name, nodes) for name in targets}
    for name in reversed(list(nodes)):
        if name in wanted:
            wanted.update(nodes[name].needs)
    return {name: node for name, node in nodes.items() if name in wanted}


def known(name: str, nodes: Mapping[str, Node]) -> str:
    if name not in nodes:
        raise GraphError(f"There is no node {name!r}.{_hint(name, nodes)}")
    return name


def _hint(name: str, nodes: Mapping[str, Node]) -> str:
    close = get_close_matches(name, nodes, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The nodes are: {', '.join(nodes)}."


def code_of(body: Body) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(body, "func", body)), "__code__", None)


def _place(body: Body) -> tuple[str, int]:
    code = code_of(body)
    return (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)


def _described(spec: PromptSpec) -> dict[str, Any]:
    slots: dict[str, Any] = {}
    for part in spec.parts:
        source: Any = part.source
        if isinstance(part, PromptMaterial):
            slots[part.slot] = {"material": repr(source), "title": part.title}
        elif hasattr(source, "variants"):
            variants = {name: ref.file for name, ref in source.variants.items()}
            selector = repr(source.selector)
            slots[part.slot] = {"axis": source.name, "selector": selector, "variants": variants}
        else:
            slots[part.slot] = {"file": source.file}
    return {"base": spec.base.file, "slots": slots}
