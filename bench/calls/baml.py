"""BAML, whose client is generated from the types in its own language."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from calls.setup import Call, Setup, adapter

PACKAGES = "baml-py pydantic"
SOURCE = """
generator target {
  output_type "python/pydantic"
  output_dir "../"
  version "VERSION"
}
client<llm> Stub {
  provider "openai-generic"
  options {
    base_url env.STUB_URL
    model env.STUB_MODEL
    api_key "dummy"
  }
}
function Get(text: string) -> OUTPUT {
  client Stub
  prompt #"{{ text }} {{ ctx.output_format }}"#
}
function Continue(text: string, turns: map<string, string>[]) -> OUTPUT {
  client Stub
  prompt #"
    {% for turn in turns %}{{ _.role(turn.role) }}{{ turn.content }}{% endfor %}
    {{ _.role("user") }}{{ text }} {{ ctx.output_format }}
  "#
}
"""
SPELLINGS = {
    r"Literal\[(.*)\]": lambda match: match[1].replace(",", " |"),
    r"list\[(.*)\]": r"(\1)[]",
    r"\bstr\b": "string",
    r"\bNone\b": "null",
}


def generate(lab: Any, classes: dict[str, dict[str, str]]) -> str:
    """Write the client for a shape, once, and give the name of its package."""
    python, output = lab.python(PACKAGES), list(classes)[-1]
    folder = lab.scratch / f"baml_{output}"
    if not (folder / "baml_client").exists():
        lines = [SOURCE.replace("VERSION", lab.versions["baml-py"]).replace("OUTPUT", output)]
        for name, fields in classes.items():
            lines += [f"class {name} {{", *map(_field, fields.items()), "}"]
        (folder / "baml_src").mkdir(parents=True, exist_ok=True)
        (folder / "baml_src/main.baml").write_text("\n".join(lines))
        lab.run([python.with_name("baml-cli"), "generate"], cwd=folder)
    return f"{folder.name}.baml_client"


def _field(field: tuple[str, str]) -> str:
    name, annotation = field
    for pattern, spelling in SPELLINGS.items():
        annotation = re.sub(pattern, spelling, annotation)
    return f"  {name} {annotation}"


@adapter("BAML", PACKAGES, "start sync history fenced async stream")
def baml_peer(s: Setup) -> Call:
    os.environ.update(STUB_URL=s.base_url, STUB_MODEL=s.model)
    kind = "async" if s.mode == "async" else "sync"
    client = import_module(f"baml_{s.schema.__name__}.baml_client.{kind}_client").b

    def stream(prompt: str) -> Iterator[Any]:
        partials = client.stream.Get(prompt)
        yield from partials
        yield partials.get_final_response()

    if s.history:
        return lambda prompt: client.Continue(prompt, s.history)
    return stream if s.mode == "stream" else client.Get
