"""Changing any one input of the key misses, and nothing else does."""

import asyncio
import json
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, Field, create_model

from support.commands import python
from trueup import (
    Attachment,
    HTTPTransport,
    LiteLLMTransport,
    LLMCaller,
    Reply,
    StdlibTransport,
    aio,
    try_validated,
)

words = st.text(min_size=1, max_size=8).filter(str.strip)
names = st.text("abcxyz", min_size=1, max_size=3)


def optional(strategy):
    return st.none() | strategy


INPUTS = {
    "provider": st.sampled_from(["openai", "anthropic", "vllm"]),
    "model": names,
    "base_url": optional(names.map("http://127.0.0.1:9/{}".format)),
    "prompt": words,
    "system": optional(words),
    "attachment": optional(st.binary(max_size=4)),
    "fields": st.permutations(["a", "b", "c"]),
    "description": optional(names),
    "minimum": optional(st.integers(-3, 0)),
    "type_name": names,
    "lessons": st.lists(words, max_size=2),
    "seed": optional(st.integers(0, 3) | st.sampled_from(["0", "1"])),
    "temperature": optional(st.floats(0, 2).map(abs)),
    "top_p": optional(st.floats(0, 1).map(abs)),
    "max_tokens": optional(st.integers(1, 9)),
    "stop": st.lists(words, max_size=2),
    "reasoning_effort": optional(names),
    "extra_body": st.dictionaries(names, st.integers(0, 3), max_size=2),
}
NOT_INPUTS = {
    "api_key": st.sampled_from(["dummy", "sk-other-0123456789abcdef"]),
    "transport": st.sampled_from([HTTPTransport, StdlibTransport]),
    "alias": names,
    "timeout": st.integers(1, 99),
    "retries": st.integers(0, 3),
    "max_repairs": st.integers(0, 3),
    "seed_on_call": st.booleans(),
    "as_messages": st.booleans(),
    "is_async": st.booleans(),
}
OPTIONS = ["lessons", "temperature", "top_p", "max_tokens", "stop", "reasoning_effort"]
OPTIONS += ["extra_body", "max_repairs", "timeout"]


def call(spec, folder, mode):
    class Answering(spec["transport"]):
        def send(self, request):
            return Reply('{"a": 1, "b": 2, "c": 3}')

        async def asend(self, request):
            return self.send(request)

    transport = Answering(
        aliases={spec["alias"]: f"{spec['provider']}/{spec['model']}"},
        base_url=spec["base_url"],
        api_key=spec["api_key"],
    )
    on_call, on_caller = (spec["seed"], None) if spec["seed_on_call"] else (None, spec["seed"])
    caller = LLMCaller(transport, folder, on_caller, mode, retries=spec["retries"])
    field = (int, Field(description=spec["description"], ge=spec["minimum"]))
    output = create_model(spec["type_name"], **dict.fromkeys(spec["fields"], field))
    options = {name: spec[name] for name in OPTIONS}
    prompt = [spec["prompt"]]
    if spec["attachment"] is not None:
        prompt.append(Attachment(spec["attachment"], "image/png"))
    if spec["as_messages"]:
        system = [{"role": "system", "content": spec["system"]}] if spec["system"] else []
        prompt = [*system, {"role": "user", "content": prompt}]
    else:
        options["system"] = spec["system"]
    function = aio.try_validated if spec["is_async"] else try_validated
    result = function(caller, prompt, output, spec["alias"], seed=on_call, **options)
    return asyncio.run(result) if spec["is_async"] else result


@pytest.mark.parametrize("name", [*INPUTS, *NOT_INPUTS])
@settings(max_examples=12)
@given(spec=st.fixed_dictionaries(INPUTS | NOT_INPUTS), data=st.data())
def test_a_change_misses_exactly_if_it_is_an_input_of_the_key(name, spec, data):
    other = data.draw((INPUTS | NOT_INPUTS)[name].filter(lambda value: value != spec[name]))
    with tempfile.TemporaryDirectory() as folder:
        assert call(spec, folder, "auto").ok
        assert call(spec, folder, "replay").cached
        result = call({**spec, name: other}, folder, "replay")
    assert (result.error and result.error.kind) == ("cache_miss" if name in INPUTS else None)


def key_of(folder, transport="openai/m", prompt="Hi", output=int, **options):
    return try_validated(
        LLMCaller(transport, folder, mode="replay"), prompt, output, **options
    ).error.key


def test_spellings_of_one_call_have_one_key(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\ntwo\n")
    (tmp_path / "b.md").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")

    def at(url, **options):
        return {"transport": HTTPTransport({"default": "openai/m"}, base_url=url, **options)}

    for one, other in [
        ({"prompt": tmp_path / "a.txt"}, {"prompt": [tmp_path / "b.md"]}),
        ({"prompt": ["a", "b"]}, {"prompt": "a\n\nb"}),
        ({"temperature": 0}, {"temperature": 0.0}),
        ({"extra_body": {"a": 1, "b": 2}}, {"extra_body": {"b": 2, "a": 1}}),
        ({}, {"transport": LiteLLMTransport(aliases={"default": "openai/m"})}),
        (at("http://127.0.0.1:1", endpoint="lab"), at("http://127.0.0.1:2", endpoint="lab")),
        (at("http://127.0.0.1:1/v1"), at("http://me:pass@127.0.0.1:1/v1/?api_key=x&accessToken=y")),
    ]:
        assert key_of(tmp_path, **one) == key_of(tmp_path, **other)


def test_equal_types_that_a_model_sees_differently_have_different_keys(tmp_path):
    outputs = (Literal["a", "b"], Literal["b", "a"], int | str, str | int)
    assert len({key_of(tmp_path, output=output) for output in outputs}) == 4


def test_the_schemas_of_old_and_new_pydantic_have_one_key(tmp_path):
    def schema(name, reference, tag, decimal, mapping):
        return {
            "$defs": {name: {"title": "Pet", "type": "object", "properties": {"kind": tag}}},
            "properties": {"pet": {**reference, "description": "d"}, "due": decimal, "m": mapping},
        }

    old = schema(
        "Pet",
        {"allOf": [{"$ref": "#/$defs/Pet"}]},
        {"const": "cat", "enum": ["cat"], "title": "Kind"},
        {"type": "string"},
        {"type": "object"},
    )
    new = schema(
        "app__Pet",
        {"$ref": "#/$defs/app__Pet"},
        {"const": "cat", "type": "string"},
        {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        {"type": "object", "additionalProperties": True},
    )
    assert key_of(tmp_path, output=old) == key_of(tmp_path, output=new)


def test_the_key_is_the_same_in_every_process(tmp_path):
    program = """
import pydantic, trueup
class Tags(pydantic.BaseModel):
    tags: set[str] | None = {"a", "b", "c", "d"}
class Post(pydantic.BaseModel):
    nested: list[Tags] = [Tags()]
print(trueup.try_validated(trueup.LLMCaller("openai/m", ".", mode="replay"), "Hi", Post).error.key)
"""
    seeds = ({"PYTHONHASHSEED": seed} for seed in "123")
    [key] = {python("-c", program, cwd=tmp_path, env=env).stdout.strip() for env in seeds}
    assert len(key) == 64


class Line(BaseModel):
    """One row of the bill."""

    item: str = Field(description="as printed")
    price: Decimal = Field(gt=0)


class Bill(BaseModel):
    currency: Literal["EUR", "USD"] = "EUR"
    lines: list[Line]


def call_in_the_fixture(caller):
    prompt = ["Read this bill, s'il vous plaît:", Attachment(b"Tea 2.50\n")]
    options = {"system": "Be exact.", "temperature": 0.5, "lessons": ["No rounding."], "seed": 1}
    return try_validated(caller, prompt, Bill, **options)


def test_a_recording_in_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "recordings")
    result = call_in_the_fixture(LLMCaller("openai/gpt-5", folder, mode="replay"))
    assert result.unwrap() == Bill(lines=[Line(item="Tea", price=Decimal("2.50"))])
    rejected, accepted = result.attempts
    assert (rejected.problems[0].path, accepted.fixes) == (("lines", 0, "price"), ("fence",))
    assert (result.usage.saved.input_tokens, result.usage.saved.cached_tokens) == (300, 64)
    assert [json.loads(path.read_bytes())["format"] for path in folder.glob("??/*")] == [1]
