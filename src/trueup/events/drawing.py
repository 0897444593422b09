"""Draws a workflow of consumers as a tree, as Mermaid or as Graphviz."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trueup.diagrams import LANGUAGES, Arrow, Box
from trueup.events.consumer_file import ConsumerFile
from trueup.events.workflow import Workflow, emitted_by


class _Edge(NamedTuple):
    start: str | ConsumerFile
    end: str | ConsumerFile
    label: str = ""
    is_failure: bool = False


def draw(workflow: Workflow, format: str) -> str:
    edges = []
    for link in workflow.links:
        wants = link.target.spec.subscription
        edges.append(_Edge(link.type, link.target, " ".join((wants.filter or "").split())))
    for file in workflow.files:
        edges += [_Edge(file, name, "", name == file.spec.failed) for name in emitted_by(file)]
    edges = list(dict.fromkeys(edges))
    if format == "text":
        entries = [link.type for link in workflow.links if link.source is None]
        return "\n".join(_trees(edges, entries))
    nodes = (node for edge in edges for node in edge[:2])
    boxes = {node: Box([_label(node)], is_round=isinstance(node, str)) for node in nodes}
    return LANGUAGES[format](boxes, [Arrow(*edge) for edge in edges])


def _label(node: str | ConsumerFile) -> str:
    if isinstance(node, str):
        return node
    how = []
    if node.kind is not None:
        runner = node.run[node.kind]
        how.append(f"{node.kind} {runner[0] if node.kind == 'command' else runner}")
    if join := node.spec.subscription.join:
        how.append(f"join of {join.needed or len(join.types)}")
    if "window" in node.data:
        how.append(f"window {node.data['window']}")
    return f"{node.spec.name} ({', '.join(how)})" if how else node.spec.name


def _trees(edges: list[_Edge], entries: list[str]) -> Iterator[str]:
    seen: set[str | ConsumerFile] = set()

    def branch(node: str | ConsumerFile, head: str, indent: str, condition: str) -> Iterator[str]:
        onward = [edge for edge in edges if edge.start == node]
        text = _label(node) if isinstance(node, str) else f"[{_label(node)}]"
        again = onward and node in seen
        text += f"  if {condition}" if condition else ""
        yield f"{head}{text}  (see above)" if again else f"{head}{text}"
        seen.add(node)
        for edge in () if again else onward:
            corner, rail = ("└─ ", "   ") if edge is onward[-1] else ("├─ ", "│  ")
            yield from branch(edge.end, indent + corner, indent + rail, edge.label)

    for node in [*entries, *(edge.start for edge in edges)]:  # a closed loop has no entry
        if node not in seen:
            yield from branch(node, "", "", "")
