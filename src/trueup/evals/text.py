"""A report as a table for the terminal."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from trueup.calls.progress import spend

if TYPE_CHECKING:
    from trueup.evals.summary import Report, Summary

COLUMNS = "variant", "score [95%]", "difference [95%]", "", "cost/cell", "latency"
FAILURES = "failed", "metric failed", "missing"


def as_text(report: Report) -> str:
    """Columns with nothing in them are left out."""
    summaries, usage = report.variants.values(), report.usage
    in_dollars = all(summary.cost_usd is not None for summary in summaries)
    rows = [[*COLUMNS, *FAILURES], *(_row(summary, in_dollars) for summary in summaries)]
    columns = [
        [cell.ljust(max(map(len, column))) for cell in column]
        for column in zip(*rows, strict=True)
        if any(column[1:])
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    lines.append(
        f"\nExamples: {len(report.examples)}. Seeds: {len(report.seeds)}. "
        f"Requests: {usage.requests} sent ({spend(usage)}), {usage.saved.requests} replayed."
    )
    lines += [textwrap.fill(_shown(note), 100, subsequent_indent="  ") for note in report.notes]
    return "\n".join(lines)


def _row(summary: Summary, in_dollars: bool) -> list[str]:
    score, gap, cells = summary.score, summary.difference, summary.cells
    row = [_shown(summary.name), "none", "incumbent" * summary.incumbent, "", "", ""]
    if score is not None:
        row[1] = f"{score.mean:.3f} [{score.low:.3f}, {score.high:.3f}]"
    if gap is not None:
        row[2] = f"{gap.mean:+.3f} [{gap.low:+.3f}, {gap.high:+.3f}]"
        row[3] = "within noise" if gap.within_noise else "higher" if gap.mean > 0 else "lower"
    if cells:
        usd, tokens = (summary.cost_usd or 0) / cells, summary.usage.total_tokens / cells
        row[4] = f"${usd:.{6 if usd else 0}f}" if in_dollars else f"{tokens:,.0f} tokens"
        row[5] = f"{summary.seconds if summary.latency is None else summary.latency:.2f} s"
    failures = summary.subject_failures, summary.metric_failures, summary.missing
    return [*row, *(str(sum(kinds.values()) or "") for kinds in failures)]


def _shown(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
