"""The page of an experiment: score against cost, and the examples on which variants disagree."""

from __future__ import annotations

from typing import Any

from trueup.evals import Report
from trueup.prompts.material import clip, json_text
from trueup.report.page import page

MAX_EXAMPLES = 500
MAX_TEXT = 4000


def experiment_page(report: Report, title: str = "Experiment") -> str:
    """One file of HTML. It holds the cells of the examples with the widest disagreement."""
    data = report.as_dict()
    examples, disputed = data.pop("examples"), data.pop("disagreements")
    rows: dict[str, dict[str, Any]] = {
        name: {
            "id": name,
            "text": _text(examples[name]),
            "line": _line(examples[name]),
            "cells": [],
        }
        for name in disputed[:MAX_EXAMPLES]
    }
    for cell in data.pop("cells"):
        if row := rows.get(cell["example_id"]):
            facts = {name: cell[name] for name in ("variant", "seed", "status", "score", "error")}
            row["cells"].append(
                facts | {name: _text(cell[name]) for name in ("output", "feedback")}
            )
    data |= {"examples": len(examples), "disputed": len(disputed), "rows": list(rows.values())}
    return page(title, data | {"title": title}, ["experiment.css", "experiment.js"])


def _text(value: object, limit: int = MAX_TEXT) -> str:
    return clip(value if isinstance(value, str) else json_text(value), limit)


def _line(example: object) -> str:
    """Its longest text, which is most often its input."""
    texts = [v for v in example.values() if isinstance(v, str)] if isinstance(example, dict) else []
    return _text(max(texts, key=len, default="") or example, 300)
