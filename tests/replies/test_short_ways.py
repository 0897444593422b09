"""Each short way through the reader gives what the long way gives, for good replies and bad."""

import json
import random
from difflib import SequenceMatcher
from typing import Literal, Union
from unittest.mock import patch

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel, Field, create_model
from replies.models import TYPES, Contact
from replies.strategies import quick
from replies.test_corpus import CASES

from trueup import parse_reply
from trueup.errors import InvalidReply
from trueup.replies import read_reply
from trueup.replies.clean import CleanTest
from trueup.replies.framing import clean_value
from trueup.replies.shape import fold
from trueup.schema import target_for


def outcome(text, target):
    try:
        value, source, fixes = read_reply(text, target)
    except InvalidReply as error:
        return error.problems
    return value, source.strip(), fixes


def assert_both_ways_agree(text, target):
    with patch.object(CleanTest, "passes", return_value=False):
        expected = outcome(text, target)
    assert outcome(text, target) == expected, text


LEADS = [
    *("", "Here it is:\n", "Sure! Here is the record.\n\n```json\n", "```\n", "```json\n"),
    *("**Result**\n", "I found ", "x = ", "Le résultat :\n", "Voilà (as asked): "),
]
TRAILS = ["", "\n", "\n```", "\n```\n\nI hope that helps.", "\n\nAnything else?", "."]
ASIDES = [
    *"\"'>(){}[],:“\ufeff\x1b\ud800 \n",
    *("```", "```json\n", "```think\n", "<think>", "</think>", "<|im_end|>", "[1]", "\x1b[0m"),
    *("For example: ", "Wait, no.", " or so", "I cannot help with that. ", "I can't say. "),
    *("name: Bob\n", "- tags: ", "\nage: 3", '"age": 3', "\nx.age = 4", "…", "Contact(age=3)"),
    *("This is sample data. ", "Please provide the text. ", "not ", "&quot;", "analysisOk"),
    *("Thinking...\n", "assistantfinal", '{"name": "Bob", "email": "b@c.d"}'),
]


class Loose(BaseModel):
    name: str | None = None
    tags: list[str] = []


ADA = {"name": "Ada", "email": "ada@b.org"}
VALUES = [
    (Contact, ADA),
    (Contact, ADA | {"name": "<think> é ``` }"}),
    (Contact, ADA | {"age": "old"}),
    (Contact, ADA | {"name": "N/A"}),
    (list[Contact], [ADA, ADA]),
    (Contact | str, ADA),
    (create_model("Adult", age=(int, Field(ge=18))), {"age": 3}),
    (Loose, {"name": None, "tags": []}),
    (Loose, {}),
]


def test_a_clean_value_in_prose_is_read_as_the_long_way_reads_it():
    dice, short = random.Random(0), 0

    def with_asides(text):
        for _ in range(dice.choice([0, 0, 1, 1, 2])):
            at = dice.choice([0, len(text), dice.randint(0, len(text))])
            text = text[:at] + dice.choice(ASIDES) + text[at:]
        return text

    for _ in range(6000):
        output, data = dice.choice(VALUES)
        source = json.dumps(data, indent=dice.choice([None, 2]), ensure_ascii=False)
        text = with_asides(dice.choice(LEADS)) + source + with_asides(dice.choice(TRAILS))
        assert_both_ways_agree(text, target := target_for(output))
        short += clean_value(text, target.derive(CleanTest)) is not None
    assert short > 1000


def test_the_labelled_replies_are_read_alike_both_ways():
    for case in CASES:
        assert_both_ways_agree(case["reply"], target_for(TYPES[case["type"]]))


LEAVES = [
    (int, [1, -20, "3", 1.5, True]),
    (str, ["Ada", "é", "", "N/A", "unknown", 7]),
    (str | None, ["Ada", None, "null"]),
    (list[int], [[], [1, 2], 3]),
]


def tagged(dice, depth):
    """A union of records, and a function that draws data which is mostly right for it."""
    below = tagged(dice, depth - 1) if depth else None
    tags = dice.sample(["cat", "dog", "hen", "big dog", "eel", "Cat"], dice.randint(2, 3))
    branches = {}
    for tag in tags:
        fields = {"kind": (Literal[tag], lambda tag=tag: tag, dice.choice([..., tag]))}
        for name in dice.sample(["name", "size", "value"], dice.randint(0, 2)):
            kind, values = dice.choice(LEAVES)
            often = values[:2] * 15 + values
            fields[name] = kind, lambda often=often: dice.choice(often), dice.choice([..., None])
        if below:
            inner, draw = below
            holders = [
                (inner, draw, ...),
                (inner | None, lambda draw=draw: dice.choice([None, draw()]), None),
                (list[inner], lambda draw=draw: [draw() for _ in range(dice.randint(0, 2))], []),
            ]
            fields["parts"] = dice.choice(holders)
        branches[tag] = dict(dice.sample(list(fields.items()), len(fields)))

    def draw_one():
        data = {name: field[1]() for name, field in branches[dice.choice(tags)].items()}
        if dice.random() < 0.1:
            data.pop(dice.choice(list(data)))
        if dice.random() < 0.1:
            data |= dice.choice([{"kind": dice.choice([*tags, "DOG"])}, {"nmae": "Ada"}])
        return data

    models = [
        create_model(f"Form{depth}{n}", **{name: each[::2] for name, each in fields.items()})
        for n, fields in enumerate(branches.values())
    ]
    return Union[tuple(models)], draw_one  # noqa: UP007


@pytest.mark.parametrize("as_schema", [False, True])
def test_a_union_tagged_by_literals_is_read_as_the_long_way_reads_it(as_schema):
    dice, short = random.Random(1), 0
    for _ in range(30):
        output, draw = tagged(dice, dice.randint(0, 2))
        target = target_for(target_for(output).schema if as_schema else output)
        for _ in range(40):
            text = json.dumps(draw(), ensure_ascii=False, separators=dice.choice([None, ",:"]))
            if dice.random() < 0.1:
                text = text.replace(*dice.choice([("}", ',"kind":"dog"}'), (",", " "), ("]", "")]))
            assert_both_ways_agree(text, target)
            short += target.derive(CleanTest).passes(text)
    assert short > 300


def test_a_recursive_tagged_union_is_held_to_the_limit_of_nesting():
    def branch(tag, **fields):
        return {"type": "object", "properties": {"op": {"const": tag}, **fields}}

    schema = {"anyOf": [branch("not", of={"$ref": "#"}), branch("true")]}

    def nested(depth):
        return '{"op":"not","of":' * depth + '{"op":"true"}' + "}" * depth

    assert target_for(schema).derive(CleanTest).passes(nested(40))
    with pytest.raises(InvalidReply) as caught:
        parse_reply(nested(120), schema)
    assert caught.value.problems[0].code == "too_deep"


keys = st.text("abcd_1", min_size=1, max_size=9)


@quick
@given(st.lists(keys, min_size=1, max_size=6, unique=True), keys.map(lambda key: f"@{key}"))
def test_a_misspelling_is_found_as_by_comparing_it_with_every_key(names, key):
    def is_near(ours, theirs):
        alike = SequenceMatcher(None, ours, theirs).ratio() >= 0.75
        return sorted(ours) == sorted(theirs) or (alike and abs(len(ours) - len(theirs)) <= 4)

    near = [name for name in names if is_near(fold(name), fold(key))]
    schema = {"properties": {"known": {}, **{name: {} for name in names}}}
    try:
        parse_reply(json.dumps({"known": 1, key: 1}), schema)
        messages = []
    except InvalidReply as error:
        messages = [problem.message for problem in error.problems]
    assert messages == [f'Unknown key. Did you mean "{name}"?' for name in near[:1]]
