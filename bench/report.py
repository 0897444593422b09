"""Times `trueup report` on a large run, and takes the screenshot for the README.

python bench/report.py [--calls 10000]
python bench/report.py --screenshot docs/report.png    then reduce it to 256 colours

The model is a script, priced as the models that it is named after. Needs Chromium and Playwright.
"""

import argparse
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from trueup import Dag, LLMCaller, ProviderError, Usage
from trueup.testing import Reply, ScriptedTransport

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import launched, open_page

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


def report(root):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "trueup", "report"], cwd=root, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(root, calls):
    support_flow(root, 0).run(params={"tickets": calls // 2, "edited": 0})
    seconds, file = report(root), root / "report.html"
    print(f"write   {seconds:.1f} s of CPU, {file.stat().st_size / 1e6:.1f} MB")
    with launched() as browser:
        page = open_page(browser, file)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        page.goto("about:blank")
        actions = {
            "open": lambda: page.goto(file.as_uri()),
            "search": lambda: page.fill("input", "T-4321 charged"),
            "clear": lambda: page.fill("input", ""),
            "filter": lambda: page.select_option("[name=kind]", "repaired"),
            "unfold": lambda: page.click("#calls tbody tr"),
        }
        for name, action in actions.items():
            before = 0 if name == "open" else busy()
            action()
            print(f"{name:7} {(busy() - before) * 1000:.0f} ms of CPU in the page's thread")
        assert page.faults == []


def screenshot(root, path):
    support_flow(root, 0).run(params={"tickets": 70, "edited": 0})
    support_flow(root, 0.25).run(params={"tickets": 120, "edited": 14})
    report(root)
    with launched() as browser:
        page = open_page(browser, root / "report.html", width=1200)
        bottom = page.locator("#calls").bounding_box()["y"] - 4
        clip = {"x": 0, "y": 0, "width": 1200, "height": bottom}
        page.screenshot(path=path, full_page=True, clip=clip)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.screenshot:
            screenshot(Path(folder), options.screenshot)
        else:
            measure(Path(folder), options.calls)
