"""Count the tokens that each library spends to describe a nested invoice to the model.

    python format_tokens.py --python OURS/bin/python PEERS/bin/python

Each library sends one request to a loopback server, which keeps it. What it adds to the prompt is
counted with the SmolLM2 tokenizer; if it adds nothing, the schema that it sends, as minified JSON.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Literal

from calls import libraries  # noqa: F401 (it registers the adapters)
from calls.setup import ADAPTERS, Setup
from pydantic import BaseModel, Field

TASK = "Extract the invoice."
NAMES = ["trueup", "pydantic-ai", "instructor", "openai", "kigumi", "dspy"]


class Address(BaseModel):
    street: str
    city: str
    postal_code: str
    country: str = Field(description="ISO 3166 alpha-2 code")


class Party(BaseModel):
    name: str
    tax_id: str | None
    address: Address


class Line(BaseModel):
    description: str
    quantity: int = Field(ge=1)
    unit_price: float = Field(description="before tax")
    tax_rate: float | None


class Invoice(BaseModel):
    number: str
    issued: date
    due: date | None
    currency: Literal["EUR", "USD", "GBP"]
    seller: Party
    buyer: Party
    lines: list[Line]
    total: float = Field(description="including tax")
    paid: bool


def capture(name):
    """Print the text of the first request that a library sends."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_error(400)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        call = ADAPTERS[name].build(Setup("sync", "small", Invoice, server.server_port, folder))
        with suppress(Exception):
            call(TASK)
    body = bodies[0]
    text = "".join(message["content"] for message in body["messages"]).replace(TASK, "").strip()
    schema = body.get("tools") or body.get("response_format")
    print(json.dumps(text or json.dumps(schema, separators=(",", ":"))))


def main():
    from huggingface_hub import hf_hub_download
    from peers import Lab
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", nargs="+", default=[sys.executable], type=os.path.abspath)
    pythons = parser.parse_args().python
    file = hf_hub_download("HuggingFaceTB/SmolLM2-360M-Instruct", "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(pythons, scratch, 0)
        for name in NAMES:
            program = f"from format_tokens import capture; capture({name!r})"
            text = json.loads(lab.run(lab.python_for(name), "-c", program).stdout.splitlines()[-1])
            print(f"{name:<14}{len(tokenizer.encode(text).ids):>6}")


if __name__ == "__main__":
    main()
