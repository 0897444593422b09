"""A profile as Markdown. Any text that a person or a model chose goes in a code span."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from trueup.flow.bills import Bill
from trueup.flow.drawing import chosen, draw, kind_of, standing
from trueup.flow.profile import Data, Profile

MAX_FAILURES = 50


def describe(profile: Profile) -> str:
    run, nodes = profile["run"], profile["nodes"]
    parts = [f"# Workflow {_code(profile['flow'])}"]
    parts += _run(run) if run else ()
    parts += ["## Graph", f"```mermaid\n{draw(profile)}\n```", "## Nodes"]
    parts.append(_table(["Node", "Kind", "Needs", "Policies"], map(_node, nodes.items())))
    if profile["mounts"]:
        mounts = profile["mounts"].items()
        parts += ["## Mounts", "\n".join(f"- {_code(at)}: {_codes(own)}" for at, own in mounts)]
    if agents := [_agent(name, node["agent"]) for name, node in nodes.items() if "agent" in node]:
        parts += ["## Agents", "\n".join(agents)]
    prompts = [
        line
        for name, node in nodes.items()
        for line in _prompts(name, node, run["nodes"][name] if run else None)
    ]
    parts += ["## Prompts", "\n".join(prompts)] if prompts else ()
    return "\n\n".join(parts)


def _run(run: Data) -> Iterator[str]:
    yield f"## Run {_code(run['id'])}"
    facts = [f"Status: {run['status']}", f"Calls: {run['calls']}, of which {run['hits']} replayed"]
    facts += [f"Spent: {_spend(run['spent'])}", f"Saved by replay: {_spend(run['saved'])}"]
    facts += [
        f"{title}: {_code(json.dumps(run[name], ensure_ascii=False))}"
        for name, title in {"params": "Params", "targets": "Targets", "force": "Forced"}.items()
        if run[name]
    ]
    yield "\n".join(f"- {fact}" for fact in facts)
    rows = (
        [_code(name), standing(n), n["calls"], n["hits"], _spend(n["spent"]), _spend(n["saved"])]
        for name, n in run["nodes"].items()
    )
    yield _table(["Node", "Status", "Calls", "Replayed", "Spent", "Saved"], rows)
    if failures := list(run["failures"].items()):
        yield "## Failures"
        yield "\n".join(
            f"- {_code(target)}: {_code(error['kind'])}, {_code(error['message'])}"
            for target, error in failures[:MAX_FAILURES]
        )
        if len(failures) > MAX_FAILURES:
            yield f"And {len(failures) - MAX_FAILURES} more, which `trueup profile` lists."


def _spend(usage: Data) -> str:
    return str(Bill.from_dict(usage)) if usage["requests"] else "nothing"


def _node(item: tuple[str, Data]) -> list[object]:
    name, node = item
    kind = kind_of(node) + (f" over {_code(node['over'])}" if node["over"] else "")
    policies = [f"cache {node['cache']}"] if node["cache"] != "off" else []
    if node["retry"]:
        policies.append(f"up to {node['retry']['max_attempts']} attempts")
    evidence = node.get("evidence") or {}
    if len(levels := set(evidence.values())) == 1:
        policies.append(f"evidence {_codes(levels)}")
    else:
        policies += [
            f"{part} {_code(level)}" for part, level in evidence.items() if level != "full"
        ]
    return [_code(name), kind, _codes(dict.fromkeys(node["deps"].values())), ", ".join(policies)]


def _agent(name: str, agent: Data) -> str:
    tools = f", with the tools {_codes(agent['tools'])}" if agent["tools"] else ""
    return f"- {_code(name)} runs {_code(str(agent['invoker']))}{tools}"


def _prompts(name: str, node: Data, ran: Data | None) -> Iterator[str]:
    for spec, prompt in node["prompts"].items():
        yield f"- {_code(spec)} in {_code(name)}, from {_code(prompt['base'])}"
        for slot, part in prompt["slots"].items():
            if "axis" not in part:
                yield f"  - {_code(slot)}: {_code(part.get('file') or part['material'])}"
                continue
            yield f"  - {_code(slot)}: the axis {_code(part['axis'])}, by {_code(part['selector'])}"
            for variant, file in part["variants"].items():
                used = chosen(ran, spec, part["axis"], variant)
                yield f"    - {_code(variant)}: {_code(file)}{used}"


def _table(head: list[str], rows: Iterable[list[object]]) -> str:
    """For names and figures only: renderers disagree on how a cell can hold any text."""
    lines: list[Iterable[object]] = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(_code, texts))


def _code(text: str) -> str:
    text = " ".join(text.split()) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
