"""Boxes and arrows as Mermaid or Graphviz. Whatever a label holds, it is drawn as text."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

# Even in quotes, Mermaid obeys HTML, Markdown, %%{directives}, $$formulas$$ and fa:icons.
_MERMAID_MARKS = re.compile(r"[^\w .,()/@=!?'+-]|(?<![^\W_])_|_(?![^\W_])|^[ +-]|^\d(?=\d*[.)])")
# In a label of several lines it finds these even when they are escaped, so a joiner splits them.
_MERMAID_PAIRS = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)|(?<=\\)(?=n)")


class Box(NamedTuple):
    lines: Sequence[str]
    is_round: bool = False
    colour: str | None = None  # of its border


class Arrow(NamedTuple):
    """``start`` and ``end`` are keys of the boxes."""

    start: Hashable
    end: Hashable
    label: str = ""
    is_dashed: bool = False


def mermaid(boxes: Mapping[Any, Box], arrows: Sequence[Arrow]) -> str:
    def quoted(*texts: str) -> str:
        split = (_MERMAID_PAIRS.sub("\N{WORD JOINER}", text) for text in texts)
        inert = (_MERMAID_MARKS.sub(lambda mark: f"#{ord(mark[0])};", text) for text in split)
        return '"{}"'.format("<br>".join(inert) or " ")

    names, lines = _names(boxes), ["flowchart LR"]
    for key, box in boxes.items():
        shape = "([{}])" if box.is_round else "[{}]"
        lines.append(f"  {names[key]}{shape.format(quoted(*box.lines))}")
        if box.colour:
            lines.append(f"  style {names[key]} stroke:{box.colour},stroke-width:3px")
    for start, end, label, is_dashed in arrows:
        arrow = ("-.->" if is_dashed else "-->") + (f"|{quoted(label)}|" if label else "")
        lines.append(f"  {names[start]} {arrow} {names[end]}")
    return "\n".join(lines)


def dot(boxes: Mapping[Any, Box], arrows: Sequence[Arrow]) -> str:
    def quoted(*texts: str) -> str:
        return json.dumps("\n".join(texts), ensure_ascii=False)

    names, lines = _names(boxes), ["digraph workflow {", "  rankdir=LR;"]
    for key, box in boxes.items():
        look = "ellipse" if box.is_round else "box"
        look += f', color="{box.colour}", penwidth=2' if box.colour else ""
        lines.append(f"  {names[key]} [label={quoted(*box.lines)}, shape={look}];")
    for start, end, label, is_dashed in arrows:
        style = "dashed" if is_dashed else "solid"
        lines.append(f"  {names[start]} -> {names[end]} [label={quoted(label)}, style={style}];")
    return "\n".join([*lines, "}"])


LANGUAGES = {"mermaid": mermaid, "dot": dot}


def _names(boxes: Mapping[Any, Box]) -> dict[Any, str]:
    return {key: f"n{number}" for number, key in enumerate(boxes)}
