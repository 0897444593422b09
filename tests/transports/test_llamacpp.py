"""Chat, Responses and Messages against the real llama.cpp server."""

import datetime
import decimal
import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from trueup.errors import ProviderError
from trueup.messages import Params
from trueup.schema.target import target_for

SHORT = Params(temperature=0, max_tokens=5)


class Ticket(BaseModel):
    kind: Literal["bug", "question"]
    stars: int = Field(ge=1, le=5)
    code: str = Field(pattern=r"^[A-Z]{2}$")


@pytest.mark.parametrize(
    ("provider", "engine"),
    [("llamacpp", "httpx"), ("openai-responses", "aiohttp"), ("anthropic", "stdlib")],
)
def test_each_format_answers_streams_and_reports_a_cut(provider, engine, drive, local_model):
    driver = drive(engine, f"{provider}/smollm2", base_url=local_model, api_key="any")
    prompt = "Tell a long story."
    plain = driver.send(prompt, params=SHORT, timeout=300)
    *pieces, streamed = driver.stream(prompt, params=SHORT, timeout=300)
    assert "".join(pieces) == streamed.text
    for reply in plain, streamed:
        assert reply.text
        assert (reply.finish, reply.usage.output_tokens) == ("length", 5)
    assert plain.usage.input_tokens == streamed.usage.input_tokens > 5

    whole = driver.stream("Say hi.", params=Params(temperature=0, max_tokens=60), timeout=300)[-1]
    assert whole.finish == "stop"
    with pytest.raises(ProviderError) as caught:
        driver.send("word " * 20_000, params=SHORT, timeout=300)
    assert caught.value.kind == "context_length"


class Folder(BaseModel):
    sizes: dict[str, int]
    made: datetime.date | None = None
    price: decimal.Decimal
    number: str = Field(pattern=r"\d+")
    tickets: list[Ticket] = Field(max_length=5000)
    folders: list["Folder"]


def test_a_demanding_schema_compiles(drive, local_model):
    driver, output = drive("stdlib", "llamacpp/smollm2", base_url=local_model), target_for(Folder)
    native = driver.transport.native(driver.request().route, output)
    params = Params(temperature=0, max_tokens=20)
    reply = driver.send("Say hi.", output=output, native=native, params=params, timeout=300)
    assert "".join(reply.text.split()).startswith('{"sizes":')


def test_the_adapted_schema_is_enforced(drive, local_model):
    driver, output = drive("stdlib", "llamacpp/smollm2", base_url=local_model), target_for(Ticket)
    native = driver.transport.native(driver.request().route, output)
    params = Params(temperature=0, max_tokens=60)
    reply = driver.send("It crashes.", output=output, native=native, params=params, timeout=300)
    assert list(json.loads(reply.text)) == ["kind", "stars", "code"]
    assert output.validate(reply.text)
