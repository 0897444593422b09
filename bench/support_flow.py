"""A scripted workflow for the report, priced as the models that it is named after.

python bench/support_flow.py docs/report.png    the README's screenshot; reduce it to 256 colours
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from trueup import Dag, LLMCaller, ProviderError, Usage
from trueup.testing import Reply, ScriptedTransport

MODELS = {"default": "openai/gpt-5", "writer": "anthropic/claude-sonnet-4-5"}
WORDS = [
    "order",
    "parcel",
    "refund",
    "card",
    "late",
    "broken",
    "invoice",
    "login",
    "charged",
    "twice",
    "missing",
    "help",
]


class Ticket(BaseModel):
    category: Literal["billing", "shipping", "technical"]
    urgency: int = Field(ge=1, le=5)
    summary: str


def model(pace):
    refused = set()

    def reply(request):
        prompt, turn = request.messages[0].text, len(request.messages) // 2
        number = int(re.search(r"\d+", prompt)[0])
        dice = random.Random(f"{prompt}{turn}")
        time.sleep(pace * dice.uniform(0.4, 1.8))
        if pace and number % 19 == 0 and prompt not in refused:
            refused.add(prompt)
            return ProviderError("Overloaded", kind="overloaded", retry_after=pace)
        if request.output is None:
            return Reply(
                f"Thank you for ticket {number}.", usage=Usage(1900, dice.randint(150, 420))
            )
        ticket = {"category": "billing", "urgency": dice.randint(1, 5), "summary": "Charged twice"}
        ticket |= {"urgency": 8} if number % 5 == 0 and not turn else {}
        ticket |= {"category": "refunds"} if number % 11 == 0 and turn < 1 + number % 2 else {}
        usage = Usage(dice.randint(2400, 5200) + 400 * turn, dice.randint(300, 1100))
        return Reply(json.dumps(ticket, indent=2), usage=usage)

    return ScriptedTransport(reply, MODELS)


def support_flow(root, pace):
    dag = Dag(LLMCaller(model(pace), root / "recordings"), root, name="support")

    @dag.node
    def tickets(ctx):
        def text(number):
            words = " ".join(random.Random(number).choices(WORDS, k=150))
            return words + " (edited)" * (number < ctx.params["edited"])

        return [{"id": f"T-{n}", "text": text(n)} for n in range(ctx.params["tickets"])]

    @dag.map(over=tickets, key="id")
    def extract(ticket, ctx):
        return ctx.call_validated(f"Classify ticket {ticket['id']}:\n{ticket['text']}", Ticket)

    @dag.map(over=tickets, key="id")
    def draft(ticket, ctx):
        return ctx.call(f"Answer ticket {ticket['id']}:\n{ticket['text']}", model="writer")

    @dag.node
    def digest(extract, ctx):
        return ctx.call(f"Sum up these {len(extract)} tickets.", model="writer")

    @dag.node
    def publish(digest, draft, ctx):
        return ctx.checkpoint("review", digest)

    return dag


def screenshot(root, path):
    from support.browser import launched, open_page

    support_flow(root, 0).run(params={"tickets": 70, "edited": 0})
    support_flow(root, 0.25).run(params={"tickets": 120, "edited": 14})
    subprocess.run([sys.executable, "-m", "trueup", "report"], cwd=root, check=True)
    with launched() as browser:
        page = open_page(browser, root / "report.html", width=1200)
        bottom = page.locator("#calls").bounding_box()["y"] - 4
        clip = {"x": 0, "y": 0, "width": 1200, "height": bottom}
        page.screenshot(path=path, full_page=True, clip=clip)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    with tempfile.TemporaryDirectory() as folder:
        screenshot(Path(folder), sys.argv[1])
