"""Count the tokens that each library spends to describe a nested invoice to the model.

    .venv/bin/python bench/format_tokens.py       once `make bench` has installed the peers

Each library sends one request to a loopback server, which keeps it. What it adds to the prompt is
counted with the SmolLM2 tokenizer; if it adds nothing, the schema that it sends, as minified JSON.
"""

import json
import os
import tempfile
import threading
from contextlib import suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal

from calls import libraries, ours  # noqa: F401 (they register the adapters)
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


def count(text):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    file = hf_hub_download("HuggingFaceTB/SmolLM2-360M-Instruct", "tokenizer.json")
    print(len(Tokenizer.from_file(file).encode(text).ids))


def main():
    from lab import TOOLS, Lab

    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(TOOLS / "peers", Path(scratch))

        def run(packages, call, **options):
            program = f"import format_tokens; format_tokens.{call}"
            output = lab.run([lab.python(packages), "-c", program], **options).output
            return json.loads(output.splitlines()[-1])

        for name in NAMES:
            text = run(ADAPTERS[name].packages, f"capture({name!r})")
            # The download needs the user's own cache, proxy and certificates.
            print(f"{name:<14}{run('tokenizers', f'count({text!r})', env=dict(os.environ)):>6}")


if __name__ == "__main__":
    main()
