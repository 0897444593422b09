"""Generated types with their values, and the ways to mangle JSON without losing anything."""

import dataclasses
import enum
import json
import re
from datetime import date
from decimal import Decimal
from typing import Literal

from hypothesis import settings, strategies as st
from pydantic import create_model
from typing_extensions import TypedDict

quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)


class Colour(enum.Enum):
    RED = "red"
    DARK_BLUE = "dark blue"


AWKWARD = [
    *"\"'\\{}[],:/#`\n é😀“”",
    "//",
    "/*",
    "```",
    "<think>",
    "</think>",
    "null",
    "A",
    "1",
    '", "',
]
texts = st.text(max_size=8) | st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join)
SCALARS = [
    (str, texts),
    (int, st.integers() | st.just(10**30 + 1)),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (bool, st.booleans()),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False).map(str)),
    (date, st.dates().map(str)),
    (Colour, st.sampled_from(["red", "dark blue"])),
    (Literal["a", "b", 3], st.sampled_from(["a", "b", 3])),
    (int | str, st.integers() | texts),
]
NAMES = ["name", "unit_price", "tags", "value", "type", "items"]


def _record(fields, style):
    types = {name: kind for name, (kind, _) in fields.items()}
    values = st.fixed_dictionaries({name: each for name, (_, each) in fields.items()})
    if style == "model":
        return create_model("Thing", **{name: (kind, ...) for name, kind in types.items()}), values
    if style == "dataclass":
        return dataclasses.make_dataclass("Thing", types.items()), values
    return TypedDict("Thing", types), values


def containers(inner):
    fields = st.dictionaries(st.sampled_from(NAMES), inner, min_size=1, max_size=3)
    return st.one_of(
        st.builds(_record, fields, st.sampled_from(["model", "dataclass", "typed_dict"])),
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=3))),
        inner.map(lambda a: (dict[str, a[0]], st.dictionaries(texts, a[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1]).map(list)), inner, inner),
    )


def _nested(inner):
    return containers(inner) | inner.map(lambda a: (a[0] | None, a[1] | st.none()))


any_type = st.recursive(st.sampled_from(SCALARS), _nested, max_leaves=5)


def with_data(types):
    """A type, and JSON data that is valid for it."""
    return types.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


typed_data = with_data(any_type)
typed_containers = with_data(containers(any_type))


def written(data, comma=", ", last="", key=json.dumps, colon=": "):
    def write(each):
        return written(each, comma, last, key, colon)

    if isinstance(data, dict):
        members = [f"{key(name)}{colon}{write(each)}" for name, each in data.items()]
        return "{" + comma.join(members) + (last if data else "") + "}"
    if isinstance(data, list):
        return "[" + comma.join(map(write, data)) + (last if data else "") + "]"
    return json.dumps(data)


def python_literal(data):
    # With no single-quoted string before it, "'\x08" does not show which language it is in.
    text = repr(data)
    unclear = re.match(r"""[^']*?".*\\[xU]""", text)
    return json.dumps(data) if unclear else text


SPELLINGS = {
    "compact": lambda data: json.dumps(data, separators=(",", ":"), ensure_ascii=False),
    "indented": lambda data: json.dumps(data, indent=2),
    "python": python_literal,
    "trailing commas": lambda data: written(data, last=","),
    # After a trailing space, a missing comma could be Python's way to split a long string.
    "missing commas": lambda data: written(data, comma="\n").replace(' "\n', ' ",'),
    "line comments": lambda data: written(data, comma=', // a "note" [1]\n'),
    "block comments": lambda data: written(data, comma=" /* } */, "),
    "bare keys": lambda data: written(data, key=lambda k: k if k in NAMES else json.dumps(k)),
    "wide": lambda data: written(data, comma="\uff0c", colon="\uff1a"),
    "hard spaces": lambda data: written(data, comma=",\u00a0"),
}
FRAMES = [
    "%s",
    "\ufeff%s\n",
    "```json\n%s\n```",
    "Here is the result:\n\n%s\n\nLet me know if that helps.",
    '<think>Perhaps {"name": "draft"} or [7].</think>\n%s',
    "%s<|im_end|>",
]
