"""Extract typed tickets from support messages. The messages are invented, and model-labelled.

python extract.py                     replays what SmolLM2-360M answered: no key, no network
python extract.py openai/gpt-5-mini   goes live, and records in .trueup/demo
"""

import json
import re
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trueup import LLMCaller, try_validated

HERE = Path(__file__).parent


class Ticket(BaseModel):
    category: Literal["billing", "shipping", "technical", "account"]
    urgent: bool
    order_id: str | None


def extract(caller, message):
    def order_id_is_in_the_message(ticket):
        mentioned = re.findall(r"[A-Z]-[0-9]{4}", message)
        if ticket.order_id not in (mentioned or [None]):
            raise ValueError(f"order_id must be {' or '.join(mentioned) or 'null'}.")

    return try_validated(
        caller,
        f"Classify this support message and extract its order id.\n\n{message}",
        Ticket,
        extra_check=order_id_is_in_the_message,
        # Hosted reasoning models reject a temperature, and need far more tokens.
        **({"temperature": 0, "max_tokens": 80} if is_local(caller) else {}),
    )


def is_local(caller):
    return caller.transport.resolve("default").provider == "llamacpp"


def main(model=None):
    if model is None:
        caller = LLMCaller("llamacpp/smollm2", HERE / "recordings", mode="replay")
    else:
        caller = LLMCaller(model, ".trueup/demo")
    for line in (HERE / "tickets.jsonl").read_text("utf-8").splitlines()[:6]:
        message = json.loads(line)["text"]
        result = extract(caller, message)
        if not result.ok and not result.attempts:
            sys.exit(f"{result.error.kind}: {result.error}")
        print(message)
        for attempt in result.attempts:
            if attempt.problems:
                print("  rejected ", *attempt.text.split())
                print("  because  ", attempt.problems[0])
        outcome = f"accepted  {result.value!r}" if result.ok else f"failed    {result.error.kind}"
        print(f"  {outcome}\n")
    usage = caller.usage
    print(f"{usage.requests} requests sent, {usage.saved.requests} replayed", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
