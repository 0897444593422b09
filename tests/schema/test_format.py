"""The format section, as a model receives it."""

import datetime
import enum
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, FutureDate

from support.calls import scripted, sent
from trueup import try_validated


def section(output):
    caller = scripted(["?"])
    try_validated(caller, "Go", output, max_repairs=0)
    return sent(caller)[0].messages[0].text.removeprefix("Go\n\nAnswer with only JSON of type ")


class Size(enum.Enum):
    """How big."""

    SMALL = "s"
    LARGE = "l"


class Leaf(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"kind": "leaf", "text": "Sample"}]})

    kind: Literal["leaf"]
    text: str = Field(alias="leaf-text", description="ends */ here,\n  or not", max_length=9)


class Tree(BaseModel):
    """A branch."""

    kind: Literal["tree"]
    size: Size = Size.SMALL
    children: list[Annotated["Tree | Leaf", Field(discriminator="kind")]] = Field(min_length=1)


def test_recursion_unions_enums_and_descriptions_are_kept_and_examples_are_not():
    assert section(Tree).splitlines() == [
        "Tree.",
        'type Tree = {kind: "tree", size?: Size /* default "s" */, '
        "children: (Tree|Leaf)[] /* >= 1 items */} /* A branch. */",
        'type Size = "s"|"l" /* How big. */',
        'type Leaf = {kind: "leaf", "leaf-text": string /* ends *\\/ here, or not; <= 9 chars */}',
    ]


def bounded(kind, **bounds):
    return Annotated[kind, Field(**bounds)]


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (Literal["a", 1] | None, '"a"|1|null'),
        (bounded(int, gt=0, le=10, multiple_of=2), "integer /* > 0; <= 10; multiple of 2 */"),
        (bounded(float, ge=0.5, lt=1) | None, "number|null /* >= 0.5; < 1 */"),
        (bounded(str, pattern=r"^\d+$"), r"string /* matches /^\d+$/ */"),
        (list[bounded(int, ge=1)], "(integer /* >= 1 */)[]"),
        (set[int | str], "(integer|string)[] /* no repeats */"),
        (tuple[int, bool], "[integer, boolean]"),
        (dict[Literal["a", "b"], list[float]], '{[key: "a"|"b"]: number[]}'),
        (dict[int, str], "{[key: string /* integer */]: string}"),
        (datetime.date, "string /* YYYY-MM-DD */"),
        (
            bounded(datetime.date, gt=datetime.date(2020, 1, 2)),
            "string /* YYYY-MM-DD; > 2020-01-02 */",
        ),
        (
            bounded(Decimal, max_digits=5, decimal_places=2, ge=0),
            "number /* >= 0 */|string /* <= 5 digits; <= 2 decimal places */",
        ),
        (bounded(int | float, ge=1), "integer|number /* >= 1 */"),
        (
            dict[bounded(str, pattern="^a", max_length=3, description="code"), int],
            "{[key: string /* code; <= 3 chars; matches /^a/ */]: integer}",
        ),
        (AwareDatetime, "string /* ISO 8601 date-time; time zone aware */"),
        (FutureDate, "string /* YYYY-MM-DD; in the future */"),
        (enum.IntEnum("Rank", "LOW HIGH"), "Rank.\ntype Rank = 1|2 /* 1 = LOW, 2 = HIGH */"),
        ({"type": "object", "required": ["a"]}, "{a: any}"),
        ({"type": "integer", "not": {"const": 3}}, 'integer /* not: {"enum":[3]} */'),
    ],
)
def test_every_bound_is_kept(output, text):
    assert section(output) in (text, f"{text}.")


def test_a_schema_with_no_title_is_not_blamed_for_a_bad_reply():
    failed = try_validated(scripted(['"seven"']), "How many?", {"type": "integer"}, max_repairs=0)
    assert "gave no valid answer in 1 attempt" in str(failed.error)
