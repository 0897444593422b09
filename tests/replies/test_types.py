"""The reader follows the user's type: its aliases, validators, strictness and ``extra``."""

from collections import deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    StrictInt,
    model_validator,
)

from trueup import parse_reply
from trueup.errors import InvalidReply


class Aliased(BaseModel):
    name: str = Field(validation_alias=AliasChoices("name", "who"))
    town: str | None = Field(None, validation_alias=AliasPath("address", "city"))
    first: int = Field(0, validation_alias=AliasPath("scores", 0))
    kind: str = Field("none", alias="class")


class ByName(BaseModel, populate_by_name=True):
    kind: str = Field(alias="class")


class Strict(BaseModel, strict=True):
    count: int
    tags: list[str] = []


class Closed(BaseModel, extra="forbid"):
    count: int


class Open(BaseModel, extra="allow"):
    count: int = 0


class Legacy(BaseModel):
    phone_number: str | None = None
    age: int | None = None

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"phone_number" if key == "phone" else key: value for key, value in data.items()}


class Point(NamedTuple):
    x: int
    y: int


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Grade(Enum):
    TOP = "A+"
    GOOD = "A"


class Adult(BaseModel):
    age: int = Field(ge=18)


class Anything(BaseModel):
    note: str = ""


Csv = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]
Percent = Annotated[float, BeforeValidator(lambda v: float(v.rstrip("%")) / 100)]
Euro = Annotated[date, BeforeValidator(lambda v: datetime.strptime(v, "%d/%m/%Y").date())]
SCHEMA = {
    "type": "object",
    "properties": {
        "size": {"$ref": "#/$defs/size"},
        "count": {"type": ["integer", "null"]},
        "parts": {"type": "array", "items": {"$ref": "#"}},
    },
    "$defs": {"size": {"enum": ["small", "large"]}},
}
ID = "12345678-1234-5678-1234-567812345678"


@pytest.mark.parametrize(
    ("text", "output", "value"),
    [
        (
            '{"Who": "A", "address": {"City": "B"}, "scores": ["3"], "class": "C"}',
            Aliased,
            Aliased(name="A", address={"city": "B"}, scores=[3], **{"class": "C"}),
        ),
        ('{"kind": "C"}', ByName, ByName(kind="C")),
        ("```\n{count: 1,}\n```", Strict, Strict(count=1)),
        ('{"Count": 1}', Closed, Closed(count=1)),
        ('{"count": 1, "other": 2.5}', Open, Open(count=1, other=2.5)),
        ('{"phone": "555"}', Legacy, Legacy(phone_number="555")),
        ('{"a": "x,y", "b": ["z"]}', dict[str, Csv], {"a": ["x", "y"], "b": ["z"]}),
        ('["50%"]', list[Percent], [0.5]),
        ('["03/04/2026"]', list[Euro], [date(2026, 4, 3)]),
        ("[1, 2,]", RootModel[list[int]], RootModel[list[int]]([1, 2])),
        ("(1, 'a')", tuple[int, str], (1, "a")),
        ("[1, '2',]", set[int], {1, 2}),
        ("[1, '2',]", deque[int], deque([1, 2])),
        ("[1, '2',]", Point, Point(1, 2)),
        ('{"x": 1, "y": 2}', Point, Point(1, 2)),
        ('["high", 1, "2"]', list[Level], [Level.HIGH, Level.LOW, Level.HIGH]),
        ('["a+", "a", "Grade.TOP"]', list[Grade], [Grade.TOP, Grade.GOOD, Grade.TOP]),
        ('{"1": "a", "2": "b"}', dict[int, str], {1: "a", 2: "b"}),
        ('["1", 1, 1.5]', list[int | float | str], ["1", 1, 1.5]),
        ("[1.50]", list[Decimal | str], [Decimal("1.5")]),
        ('"2026-01-09T10:00:00Z"', datetime, datetime(2026, 1, 9, 10, tzinfo=UTC)),
        ('"PT5M"', timedelta, timedelta(minutes=5)),
        ("2026-01-09", date, date(2026, 1, 9)),
        (ID, UUID, UUID(ID)),
        ("None", int | None, None),
        ("Lima, Peru", str, "Lima, Peru"),
        ('<think>Peru.</think>\n"Lima"', str, "Lima"),
        ('{"value": "Lima"}', str, "Lima"),
        ("1.10", str, "1.10"),
        ("It is:\n{'a': [1, None]}", Any, {"a": [1, None]}),
        (
            "{size: 'Large', count: '2', parts: {size: 'small'}}",
            SCHEMA,
            {"size": "large", "count": 2, "parts": [{"size": "small"}]},
        ),
        (
            "[123456789012345678901234567890,]",
            {"items": {"type": "integer"}},
            [123456789012345678901234567890],
        ),
    ],
)
def test_a_reply_is_read_as_its_type_asks(text, output, value):
    assert parse_reply(text, output) == value


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ('{"name": "A", "who": "B"}', Aliased),
        ('{"name": "A", "kind": "C"}', Aliased),
        ('{"name": "A", "scores": [true]}', Aliased),
        ('{"name": "A", "address": {"cty": "B"}}', Aliased),
        ('{"kind": "C", "class": "D"}', ByName),
        ('{"count": "1"}', Strict),
        ('{"count": 1, "tags": "a"}', Strict),
        ('["1"]', list[StrictInt]),
        ('{"count": 1, "confidence": 1}', Closed),
        ('{"cuont": 1}', Open),
        ('{"error": "no input"}', Open),
        ('{"phone": "555", "agee": 3}', Legacy),
        ('{"age": 12}', Adult | Anything),
        ("true", Literal[1, 2]),
        ("[true]", list[Level]),
        ("[true]", list[int | str]),
        ('"A-"', Grade),
        ('{"1": "a", "01": "b"}', dict[int, str]),
        ("2026", datetime),
        ("5", timedelta),
        ('"Lima', str),
        ('{"city": "Lima"}', str),
        ('Here is the city: "Lima"', str),
        ("I can't help with that.", str),
        ('{"a": NaN}', Any),
        ('{"a": 1e400}', Any),
        ('{"a": 1, "a": 2}', dict),
        ("Nothing to say.", Any),
        ('{"sizes": "small"}', SCHEMA),
        ('{"count": true}', SCHEMA),
    ],
)
def test_a_reply_that_its_type_would_misread_is_sent_back(text, output):
    with pytest.raises(InvalidReply):
        parse_reply(text, output)


@pytest.mark.parametrize("text", ["[1]", "Here:\n```\n['1',]\n```"])
def test_a_validator_runs_once(text):
    seen = []
    parse_reply(text, list[Annotated[int, AfterValidator(seen.append)]])
    assert seen == [1]


@pytest.mark.parametrize("text", ["[1]", "['1',]"])
@pytest.mark.parametrize("validator", [AfterValidator, BeforeValidator])
def test_a_bug_in_a_validator_propagates(text, validator):
    with pytest.raises(KeyError):
        parse_reply(text, list[Annotated[int, validator(lambda value: {}[value])]])


@pytest.mark.parametrize("pointer", ["#/$defs/A%20Contact", "#/$defs/Any/anyOf/0"])
def test_a_misspelt_key_is_found_behind_any_reference(pointer):
    contact = {"type": "object", "properties": {"name": {}, "phone_number": {}}}
    schema = {"$ref": pointer, "$defs": {"A Contact": contact, "Any": {"anyOf": [contact]}}}
    with pytest.raises(InvalidReply, match='Did you mean "phone_number"'):
        parse_reply('{"name": "Ada", "phone_numbr": "555"}', schema)
