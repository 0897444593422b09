"""Draws a workflow of consumers as a tree, as Mermaid or as Graphviz."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from trueup.events.consumer_file import ConsumerFile
from trueup.events.workflow import Workflow, emitted_by

FORMATS = ("text", "mermaid", "dot")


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
    return "\n".join((_mermaid if format == "mermaid" else _dot)(edges))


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


def _numbers(edges: list[_Edge]) -> dict[str | ConsumerFile, str]:
    nodes = dict.fromkeys(node for edge in edges for node in edge[:2])
    return {node: f"n{number}" for number, node in enumerate(nodes)}


def _mermaid(edges: list[_Edge]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"{}"'.format("".join(f"#{ord(c)};" if c in '"#<>&|`\\' else c for c in text))

    yield "flowchart LR"
    for node, name in (names := _numbers(edges)).items():
        shape = "([{}])" if isinstance(node, str) else "[{}]"
        yield f"  {name}{shape.format(quoted(_label(node)))}"
    for start, end, label, is_failure in edges:
        arrow = ("-.->" if is_failure else "-->") + (f"|{quoted(label)}|" if label else "")
        yield f"  {names[start]} {arrow} {names[end]}"


def _dot(edges: list[_Edge]) -> Iterator[str]:
    yield "digraph workflow {\n  rankdir=LR;"
    for node, name in (names := _numbers(edges)).items():
        shape = "ellipse" if isinstance(node, str) else "box"
        yield f"  {name} [label={json.dumps(_label(node), ensure_ascii=False)}, shape={shape}];"
    for start, end, label, is_failure in edges:
        style, text = "dashed" if is_failure else "solid", json.dumps(label, ensure_ascii=False)
        yield f"  {names[start]} -> {names[end]} [label={text}, style={style}];"
    yield "}"
