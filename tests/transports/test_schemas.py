"""Native structured output keeps a type's meaning, or is not used."""

import datetime
import enum
import json
from typing import Annotated, Any, Literal, NotRequired

import jsonschema_rs
import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from support.transport_drivers import request_for
from trueup.messages import Tool
from trueup.schema.target import target_for
from trueup.transports import HTTPTransport

PROVIDERS = {"openai", "azure", "anthropic", "gemini", "llamacpp"}


class Colour(enum.Enum):
    """A primary colour."""

    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: str = Field(pattern=r"^\d{3}$", max_length=3)


class Home(BaseModel):
    """Where pets live."""

    title: str = Field(description="its name")
    door: Colour = Field(description="the front door")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=2)
    built: datetime.datetime | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Sparse(TypedDict):
    note: NotRequired[str]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


def holding(kind):
    return create_model("Holder", value=(kind, ...))


def native(provider, output, **options):
    transport = HTTPTransport(**options)
    return transport.native(transport.resolve(f"{provider}/m"), target_for(output))


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in *children, *schema.get("anyOf", ()), *filter(None, [schema.get("items")]):
        yield from nodes(child)


@pytest.mark.parametrize("provider", sorted(PROVIDERS))
def test_an_adapted_schema_takes_valid_answers_and_loses_no_words(provider):
    schema = native(provider, Home).schema
    pets = [{"kind": "cat", "lives": 3}, {"kind": "dog", "tag": "123"}]
    home = {"title": "x", "door": "red", "pets": pets, "built": "2020-01-01T10:00:00"}
    validator = jsonschema_rs.validator_for(dict(schema), validate_formats=True)
    assert Home.model_validate(home)
    assert validator.is_valid(home)
    assert not validator.is_valid({**home, "door": "green"})
    text = json.dumps(schema)
    described = "Where pets live.", "its name", "the front door", "A primary colour."
    for words in *described, "minimum", "maximum", "minItems", "maxLength", "d{3}", "default: 9":
        assert words in text
    assert list(schema["properties"]) == list(Home.model_fields)
    assert all(len(node) == 1 for node in nodes(schema) if "$ref" in node)


def test_openais_own_transform_finds_nothing_to_change():
    from openai.lib._pydantic import _ensure_strict_json_schema

    for output in Home, Tree, list[Cat]:
        schema = native("openai", output).schema
        copy = json.loads(json.dumps(schema))
        assert _ensure_strict_json_schema(copy, path=(), root=copy) == schema
        assert schema["type"] == "object"


def test_anthropic_gets_only_keywords_that_its_own_transform_keeps():
    from anthropic import transform_schema

    schema = native("anthropic", Home).schema
    descriptions = [
        sorted(node.get("description", "") for node in nodes(version))
        for version in (schema, transform_schema(dict(schema)))
    ]
    assert descriptions[0] == descriptions[1]


@pytest.mark.parametrize(
    ("output", "supported"),
    [
        (holding(dict[str, int]), {"gemini", "llamacpp"}),
        (holding(tuple[int, str]), {"gemini"}),
        (Tree, {"openai", "llamacpp"}),
        (Sparse, {"anthropic", "gemini", "llamacpp"}),
        (
            create_model("M", tags=(list[str], Field(default_factory=list))),
            {"anthropic", "gemini", "llamacpp"},
        ),
        (create_model("M", **{f"f{n}": (int, 0) for n in range(25)}), PROVIDERS - {"anthropic"}),
        (
            create_model("M", **{f"f{n}": (int | None, ...) for n in range(17)}),
            PROVIDERS - {"anthropic"},
        ),
        (holding(Literal[tuple(range(1001))]), PROVIDERS - {"openai", "azure"}),
        (holding(Any), set()),
        (Open, set()),
        ({"type": "object"}, set()),
        ({"type": "string", "not": {"const": "x"}}, set()),
        ({"type": "object", "properties": {"a": True}}, set()),
    ],
)
def test_a_type_that_would_lose_meaning_has_no_native_schema(output, supported):
    assert {provider for provider in PROVIDERS if native(provider, output)} == supported


def test_a_schema_that_multiplies_is_given_up_quickly():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(16)}
    schema = {"$defs": {**levels, "d16": {"type": "null"}}, "$ref": "#/$defs/d0"}
    assert native("llamacpp", schema) is None


def test_a_root_that_is_no_object_is_wrapped_only_where_needed_and_shown():
    wrapped = native("openai", list[Cat])
    assert (wrapped.wrapped, wrapped.shown, wrapped.name.startswith("list_")) == (True, True, True)
    assert jsonschema_rs.is_valid(dict(wrapped.schema), {"value": [{"kind": "cat", "lives": 1}]})
    assert native("llamacpp", Literal["a", "b"])[::3] == (
        {"type": "string", "enum": ["a", "b"]},
        False,
    )
    assert native("openai", list[Cat], base_url="http://h.invalid") is None


def test_the_schema_counts_as_shown_only_at_the_provider_that_shows_it(monkeypatch):
    assert {p for p in PROVIDERS if native(p, Cat).shown} == PROVIDERS - {"llamacpp"}
    assert not native("openai", Cat, base_url="http://h.invalid").shown
    monkeypatch.setenv("OPENAI_BASE_URL", "http://h.invalid")
    assert not native("openai", Cat).shown
    assert native("openai", Cat, native=False) is None


@pytest.mark.parametrize(
    ("pattern", "enforced"),
    [(r"^[A-Z]{2}-[0-9]+$", True), (r"^\d+$", False), ("[a-z]+", False), ("^(?!x).*$", False)],
)
def test_llamacpp_gets_only_patterns_that_it_can_compile(pattern, enforced):
    schema = native("llamacpp", {"type": "string", "pattern": pattern}).schema
    assert ("pattern" in schema, "description" in schema) == (enforced, not enforced)


@pytest.mark.parametrize("model", ["llamacpp/m", "gemini/gemini-2.5-pro"])
def test_a_schema_does_not_keep_the_model_from_its_tools(model, server):
    transport, output = HTTPTransport(base_url=server.url), target_for(Cat)
    fitted = transport.native(transport.resolve(model), output)
    tools = (Tool("f", "", {"type": "object"}),)
    transport.send(request_for(transport, model, output=output, native=fitted, tools=tools))
    assert not fitted.shown
    assert "lives" not in json.dumps(server.seen[0].body)
