"""The scenarios, and the registry of adapters that run them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

KEY = "dummy"
ROUTE = "/v1/chat/completions"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

Call = Callable[[str], Any]


class Scenario(NamedTuple):
    mode: str  # cold, sync, repair, hit, async or stream
    model: str  # options for the stub
    items: int = 0
    concurrency: int = 1


SCENARIOS = {
    "cold": Scenario("cold", "small"),
    "small": Scenario("sync", "small"),
    "large": Scenario("sync", "large", 200),
    "repair": Scenario("repair", "small-repair"),
    "hit": Scenario("hit", "small"),
    "hit-large": Scenario("hit", "large", 200),
    "fan16": Scenario("async", "small-delay100", concurrency=16),
    "fan256": Scenario("async", "small-delay100", concurrency=256),
    "fan1000": Scenario("async", "small-delay100", concurrency=1000),
    "stream4k": Scenario("stream", "items20", 20),
    "stream12k": Scenario("stream", "items60", 60),
    "stream40k": Scenario("stream", "large", 200),
    "paced4k": Scenario("stream", "items20-pace10", 20),
}


class Setup(NamedTuple):
    mode: str
    model: str
    schema: Any
    port: int
    directory: str  # empty and private to this run

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{ROUTE}"


class Adapter(NamedTuple):
    build: Callable[[Setup], Call]
    packages: list[str]
    modes: list[str]


ADAPTERS: dict[str, Adapter] = {}


def adapter(name: str, packages: str, modes: str) -> Callable[[Any], Any]:
    def register(build: Any) -> Any:
        ADAPTERS[name] = Adapter(build, packages.split(), modes.split())
        return build

    return register


def define_schema(nested: bool) -> Any:
    from pydantic import BaseModel

    if not nested:

        class Person(BaseModel):
            name: str
            age: int
            city: str

        return Person

    class Origin(BaseModel):
        city: str
        postcode: str

    class Item(BaseModel):
        id: int
        name: str
        price: float
        note: str
        tags: list[str]
        origin: Origin

    class Catalog(BaseModel):
        title: str
        year: int
        items: list[Item]

    return Catalog


def user(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]
