"""The registry of adapters. An adapter turns a ``Setup`` into a function from prompt to value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

KEY = "dummy"
ROUTE = "/v1/chat/completions"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

Call = Callable[[Any], Any]


class Setup(NamedTuple):
    mode: str  # start, sync, history, fenced, repair, record, hit, async or stream
    model: str  # options for the stub
    schema: Any
    port: int
    directory: str  # empty and private to this round
    history: Sequence[dict[str, str]] = ()
    concurrency: int = 1

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{ROUTE}"

    @property
    def is_cached(self) -> bool:
        return self.mode in ("hit", "record")

    def messages(self, prompt: str) -> list[dict[str, str]]:
        return [*self.history, {"role": "user", "content": prompt}]


class Adapter(NamedTuple):
    build: Callable[[Setup], Call]
    packages: str
    modes: list[str]
    takes_many: bool  # its function takes a list of prompts, and gives a list


ADAPTERS: dict[str, Adapter] = {}


def adapter(
    name: str, packages: str, modes: str = "", takes_many: bool = False
) -> Callable[[Any], Any]:
    def register(build: Any) -> Any:
        ADAPTERS[name] = Adapter(build, packages, modes.split(), takes_many)
        return build

    return register


def define(classes: dict[str, dict[str, str]]) -> Any:
    """The pydantic model of a shape."""
    from pydantic import create_model

    known: dict[str, Any] = {"Literal": Literal}
    for name, fields in classes.items():
        types = {field: (eval(annotation, known), ...) for field, annotation in fields.items()}
        known[name] = create_model(name, **types)
    return known[name]
