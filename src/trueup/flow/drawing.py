"""A profile as a diagram."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trueup.diagrams import LANGUAGES, Arrow, Box
from trueup.flow.bills import Bill
from trueup.flow.profile import Data, Profile

_GREEN, _AMBER, _RED, _GREY = "#2da160", "#d98a1f", "#d64541", "#8b939e"
_COLOURS = {"done": _GREEN, "failed": _RED, "ambiguous": _RED, "waiting": _GREY, "skipped": _GREY}


def draw(profile: Profile, format: str = "mermaid", *, prompts: bool = False) -> str:
    """``format`` is mermaid, dot or text. ``prompts`` adds each prompt, its axes and variants."""
    boxes: dict[Any, Box] = {}
    arrows = [
        Arrow(edge["from"], edge["to"], "each item" if edge["kind"] == "items" else "")
        for edge in profile["edges"]
    ]
    for name, node in profile["nodes"].items():
        ran = profile["run"]["nodes"][name] if profile["run"] else None
        title = name if kind_of(node) == "node" else f"{name} ({kind_of(node)})"
        colour = ran and _COLOURS.get(ran["status"], _AMBER)
        boxes[name] = Box([title, *(_outcome(ran) if ran else ())], colour=colour or None)
        for spec, prompt in node["prompts"].items() if prompts else ():
            boxes[name, spec] = Box([f"prompt {spec}", prompt["base"]], is_round=True)
            arrows.append(Arrow((name, spec), name, is_dashed=True))
            for slot, part in prompt["slots"].items():
                if "axis" in part:
                    lines = [f"axis {part['axis']}", *_variants(spec, part, ran)]
                    boxes[name, spec, slot] = Box(lines, is_round=True)
                    arrows.append(Arrow((name, spec, slot), (name, spec), slot, is_dashed=True))
    return "\n".join(_text(boxes, arrows)) if format == "text" else LANGUAGES[format](boxes, arrows)


def kind_of(node: Data) -> str:
    kind: str = node["kind"]
    return f"agent {kind}".removesuffix(" node") if "agent" in node else kind


def standing(ran: Data) -> str:
    """A node's status, with how far its items have come."""
    return str(ran["status"]) + (f" {ran['items_done']}/{ran['items']}" if "items" in ran else "")


def chosen(ran: Data | None, spec: str, axis: str, variant: str) -> str:
    """How often a run chose a variant, as words to put after its name."""
    calls = ran and ran["selections"].get(spec, {}).get(axis, {}).get(variant)
    return f" (chosen in {calls} of {ran['calls']} calls)" if ran and calls else ""


def _outcome(ran: Data) -> Iterator[str]:
    yield standing(ran)
    if ran["calls"]:
        yield f"{ran['hits']} of {ran['calls']} calls replayed"
    if ran["spent"]["requests"]:
        yield str(Bill.from_dict(ran["spent"]))


def _variants(spec: str, part: Data, ran: Data | None) -> Iterator[str]:
    yield f"by {part['selector']}"
    yield from (name + chosen(ran, spec, part["axis"], name) for name in part["variants"])


def _text(boxes: dict[Any, Box], arrows: list[Arrow]) -> Iterator[str]:
    needs: dict[Any, list[str]] = {}
    for arrow in arrows:
        if isinstance(arrow.start, str):
            needs.setdefault(arrow.end, []).append(arrow.start)
    for key, box in boxes.items():
        title, *facts = (" ".join(line.split()) for line in box.lines)
        indent = "" if isinstance(key, str) else "  " * (len(key) - 1)
        after = f" ← {', '.join(needs[key])}" if key in needs else ""
        yield f"{indent}{title}{after}" + (f"  [{'; '.join(facts)}]" if facts else "")
