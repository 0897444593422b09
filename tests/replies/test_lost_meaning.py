"""What pydantic would lose in silence is sent back, and honest look-alikes are not."""

import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, StringConstraints

from trueup import parse_reply
from trueup.errors import InvalidReply

ID = "0b9f6c1e-52aa-4d0c-9c55-7f3e1d2a8b44"


class Buy(BaseModel):
    symbol: str


class Sell(BaseModel):
    symbol: str


class Search(BaseModel):
    query: str
    limit: int = 10


class Start(BaseModel):
    action: Literal["start"] = "start"
    job: str


class Stop(BaseModel):
    action: Literal["stop"] = "stop"
    job: str
    force: bool = False


class Place(BaseModel):
    town: str = Field(validation_alias=AliasPath("address", "city"))
    code: str | None = Field(None, validation_alias=AliasChoices("zip", AliasPath("post", "zip")))
    owner: str | None = Field(None, validation_alias=AliasPath("names", 0))


class Column(BaseModel):
    name: str
    data_type: str


class Listing(BaseModel):
    file_names: str


def place(**others):
    return json.dumps({"address": {"city": "Oslo"}, **others})


@pytest.mark.parametrize(
    ("text", "output", "code"),
    [
        ('{"Search": {"symbol": "A"}}', Buy | Search, "unknown_key"),
        ('Search(symbol="A")', Buy | Search, "ambiguous"),
        ('{"name": "search", "arguments": {"symbol": "A"}}', Buy | Search, "ambiguous"),
        ('[{"type": "Search", "symbol": "A"}]', list[Buy | Search], "ambiguous"),
        ('{"symbol": "A"}', Buy | Sell, "ambiguous"),
        ('{"job": "a"}', Start | Stop, "ambiguous"),
        ('{"query": "a", "limt": 3}', Search | dict[str, Any], "misspelt_key"),
        (place(names="Ann"), Place, "misplaced_key"),
        (place(zip="1", post={"zip": "2"}), Place, "duplicate_key"),
        ('{"1.5": 1, "1.50": 2}', dict[float, int], "duplicate_key"),
        ('{"1": 1, "1.0": 2}', dict[Decimal, int], "duplicate_key"),
        (json.dumps({ID: 1, ID.upper(): 2}), dict[UUID, int], "duplicate_key"),
        (
            '{"A": 1, "a": 2}',
            dict[Annotated[str, StringConstraints(to_lower=True)], int],
            "duplicate_key",
        ),
        ('{"2024": 1}', dict[datetime, int], "time_type"),
        ('"01:30"', timedelta, "time_type"),
        ('"13:30 PM"', time, "time_parsing"),
        ('"A*"', Literal["A", "B"], "literal_error"),
        ('"MW"', Literal["mW", "kW"], "literal_error"),
        ('"Mb"', Literal["MB", "GB"], "literal_error"),
        (r'{"file_names": "README\nsetup.py"}', Listing, "suspicious_escape"),
        (r'"$$\nu = 1$$"', str, "suspicious_escape"),
        ('{"error": 404}', dict[str, int], "error_object"),
        ('{"name": "string", "data_type": "string"}', Column, "placeholder"),
    ],
)
def test_a_reply_that_would_lose_its_meaning_is_sent_back(text, output, code):
    with pytest.raises(InvalidReply) as caught:
        parse_reply(text, output)
    assert caught.value.problems[0].code == code


@pytest.mark.parametrize(
    ("text", "output", "value"),
    [
        ('{"Buy": {"symbol": "A"}}', Search | Buy, Buy(symbol="A")),
        (
            '{"symbol": "A"}',
            Annotated[Buy | Sell, Field(union_mode="left_to_right")],
            Buy(symbol="A"),
        ),
        ('{"action": "stop", "job": "a"}', Start | Stop, Stop(job="a")),
        ('{"job": "a", "force": true}', Start | Stop, Stop(job="a", force=True)),
        ('{"other": 1}', Search | dict[str, Any], {"other": 1}),
        ('{"A": 1, "a": 2}', dict[str, int], {"A": 1, "a": 2}),
        ('"01:30:00"', timedelta, timedelta(minutes=90)),
        ('"03:30 PM"', time, time(15, 30)),
        ('"12 a.m."', time, time(0)),
        ('"2024-03-04 10:00:00 UTC"', datetime, datetime(2024, 3, 4, 10, tzinfo=UTC)),
        ('"**a**"', Literal["A", "B"], "A"),
        ('"a*"', Literal["A", "A*"], "A*"),
        ('{"error": 3, "warning": 4}', dict[str, int], {"error": 3, "warning": 4}),
        (
            '{"name": "city", "data_type": "string"}',
            Column,
            Column(name="city", data_type="string"),
        ),
        ('["<br/>", "<hr />"]', list[str], ["<br/>", "<hr />"]),
        (r'"$$\ne^x = 1\n$$"', str, "$$\ne^x = 1\n$$"),
    ],
)
def test_a_reply_with_one_meaning_is_accepted_at_once(text, output, value):
    assert parse_reply(text, output) == value


def test_a_field_with_an_alias_path_is_read_under_its_own_name():
    found = parse_reply('{"town": "Oslo", "zip": "0150", "owner": "Ann"}', Place)
    assert (found.town, found.code, found.owner) == ("Oslo", "0150", "Ann")
