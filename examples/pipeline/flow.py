"""Reads support tickets, builds a digest, waits for a review and writes a report."""

import json
from pathlib import Path

from pydantic import BaseModel

from trueup import (
    CarryRef,
    Dag,
    ItemRef,
    LLMCaller,
    ParamRef,
    PromptAxis,
    PromptLayer,
    PromptMaterial,
    PromptRef,
    PromptSpec,
    RetryPolicy,
)

HERE = Path(__file__).parent

caller = LLMCaller("llamacpp/smollm2", cache_dir=HERE / "recordings")
dag = Dag(caller, root=HERE, name="pipeline", params={"tone": "concise"})

EXTRACT = PromptSpec(
    "extract",
    PromptRef("extract"),
    materials=[PromptMaterial("ticket", ItemRef("text"))],
)
TONE = PromptAxis(
    name="tone",
    selector=ParamRef("tone"),
    variants={"concise": PromptRef("tone/concise"), "detailed": PromptRef("tone/detailed")},
)
DIGEST = PromptSpec(
    name="digest",
    base=PromptRef("digest"),
    layers=[PromptLayer("tone", TONE)],
    materials=[
        PromptMaterial("so_far", CarryRef(), title="Digest"),
        PromptMaterial("ticket", ItemRef("summary"), title="New ticket"),
    ],
)


class Facts(BaseModel):
    summary: str
    urgent: bool


class Ticket(Facts):
    id: str


@dag.node
def tickets(ctx):
    return json.loads(ctx.read_text("tickets.json"))


@dag.map(over=tickets, key="id", prompt_specs=[EXTRACT], retry=RetryPolicy(max_attempts=4))
def extract(ticket, ctx) -> Ticket:
    prompt = ctx.resolve_prompt("extract")
    facts = ctx.call_validated(prompt, Facts, temperature=0, max_tokens=80)
    return Ticket(id=ticket["id"], **dict(facts))


@dag.scan(over=extract, key="id", start="No problems so far.", prompt_specs=[DIGEST])
def digest(ticket, so_far, ctx):
    return ctx.call(ctx.resolve_prompt("digest"), temperature=0, max_tokens=150)


@dag.node
def publish(extract, digest, ctx):
    rows = "".join(f"- {t.id}{' (urgent)' if t.urgent else ''}: {t.summary}\n" for t in extract)
    report = f"# Tickets\n\n{rows}\n## Digest\n\n{digest}\n"
    if not ctx.checkpoint("review", report):
        return "rejected"
    ctx.write("out/report.md", report)
    ctx.effect("notify", print, f"The report on {len(extract)} tickets is in out/report.md.")
    return "published"
