"""What both programs share. The messages are invented, and model-labelled."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trueup import LLMCaller
from trueup.evals import Judgment, Prompted

HERE = Path(__file__).parent
FILE = HERE / "tickets.jsonl"

# Every call has a recording. One that you change needs the model: see `make model`.
caller = LLMCaller("llamacpp/smollm2", HERE / "recordings")


class Ticket(BaseModel):
    category: Literal["billing", "shipping", "technical", "account"]
    urgent: bool
    order_id: str | None


def asking(instruction):
    template = instruction + "\n\n{{text}}"
    return Prompted(caller, template, Ticket, temperature=0, max_tokens=60, max_repairs=0)


def metric(example, ticket):
    """The share of the three fields that are right."""
    wrong = [name for name, value in ticket if value != example[name]]
    feedback = " ".join(f"{name} should be {example[name]}." for name in wrong)
    return Judgment(1 - len(wrong) / 3, feedback)
