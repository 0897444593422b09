"""What goes back to the model, what it can confirm, and the limits."""

import pickle
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, Json
from replies.models import Contact, Filters, Flashcard, Invoice, Outline, Patch, Plan, Review

from trueup import parse_reply
from trueup.errors import InvalidReply, Refused, Truncated
from trueup.replies import read_reply
from trueup.schema import target_for

ADA = '{"name": "Ada", "email": "ada@example.org"'


def rejected(text, output, earlier=()):
    with pytest.raises(InvalidReply) as caught:
        read_reply(text, target_for(output), earlier=earlier)
    return caught.value


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ('{"question": "The sign for a pause?", "answer": "..."}', Flashcard),
        ('{"path": "a.tsv", "code": "C:\\there"}', Patch),
        ('{"name": "Sam Sample", "email": "sam@example.com", "age": 30}', Contact),
        ('{"query": "tv", "colour": "red"}', Filters),
    ],
)
def test_a_doubt_is_settled_when_the_model_says_it_again(text, output):
    problems = rejected(text, output).problems
    assert "send it again" in problems[0].message
    reading = read_reply(text, target_for(output), earlier=problems)
    assert reading.value == output.model_validate_json(text)


def test_confirming_one_value_does_not_confirm_another():
    problems = rejected('{"question": "Q", "answer": "..."}', Flashcard).problems
    error = rejected('{"question": "Q", "answer": "<answer>"}', Flashcard, problems)
    assert error.problems[0].code == "placeholder"


@pytest.mark.parametrize(
    ("text", "output", "code"),
    [
        (ADA + ', "phone_numbr": "555"}', Contact, "misspelt_key"),
        (ADA + ', "phone": "555"}', Contact, "misspelt_key"),
        (ADA + ', "more": {"age": 3}}', Contact, "misplaced_key"),
        (ADA + ', "age": 3, "age": 4}', Contact, "duplicate_key"),
        (ADA, Contact, "incomplete"),
        ('{"error": "no query"}', Filters, "error_object"),
        ('{"colour": "red"}', Filters, "unknown_key"),
        ('{"properties": {"query": {"type": "string"}}}', Filters, "schema_echo"),
    ],
)
def test_a_repeat_never_makes_a_lossy_reading_a_value(text, output, code):
    problems = rejected(text, output).problems
    assert [each.code for each in problems] == [code]
    assert rejected(text, output, problems).problems == problems


def test_an_unfilled_form_is_not_confirmed_by_repeating_it():
    form = '{"name": "<string>", "email": "<string>"}'
    assert len(rejected(form, Contact, rejected(form, Contact).problems).problems) == 2


def test_one_rejection_lists_all_that_is_wrong_and_the_fixes_made():
    error = rejected('```json\n{"name": "<name>", "age": true,}\n```', Contact)
    assert {each.where: each.got for each in error.problems} == {
        "age": "true",
        "name": '"<name>"',
        "email": None,
    }
    assert pickle.loads(pickle.dumps(error)).fixes == ("fence", "trailing_comma")


class Circle(BaseModel):
    radius: int = Field(gt=0)


class Box(BaseModel):
    width: int
    height: int


@pytest.mark.parametrize(
    ("text", "output", "paths"),
    [
        ('{"goal": "g", "steps": [{"action": "email", "to": "a"}]}', Plan, ["steps[0].body"]),
        ('[{"width": 1, "height": "tall"}]', list[Circle | Box], ["[0].height"]),
        ('[{"radius": 0}]', list[Circle | int], ["[0].radius"]),
        ('{"a": null}', dict[str, int | list[int]], ["a"]),
        ('{"x": 1}', dict[int, int], ["x"]),
    ],
)
def test_paths_are_those_of_the_reply(text, output, paths):
    assert [each.where for each in rejected(text, output).problems] == paths


def test_the_recorded_json_keeps_every_digit():
    text = '{"invoice_id": "A", "issued": "2026-01-09", "currency": "USD", "items": [], "total": '
    target = target_for(Invoice)
    reading = read_reply(text + "12345678901234567890.10}", target)
    assert str(target.validate(reading.json).total) == "12345678901234567890.10"
    assert parse_reply("[0.1, 19.99]", list[Decimal]) == [Decimal("0.1"), Decimal("19.99")]
    assert parse_reply("[9007199254740993.0]", list[int]) == [9007199254740993]


def test_the_finish_reason_comes_first():
    with pytest.raises(Refused):
        parse_reply("1", int, finish="refusal")
    with pytest.raises(Truncated):
        parse_reply('"a"  ', str, finish="length")
    assert parse_reply("[1]\n\n\n", list[int], finish="length") == [1]


def test_nesting_is_read_up_to_the_limit():
    assert parse_reply("[" * 100 + "]" * 100, Any)
    assert parse_reply('{"title": "a", "children": [' * 50 + "]}," * 49 + "]}", Outline)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[" * 101 + "]" * 101, "too_deep"),
        ("So: " + "[" * 100_000, "too_deep"),
        ("{a: " * 100_000, "too_deep"),
        ('"' + "a" * 2_000_000 + '"', "too_long"),
        ("a { b " * 100_000, "too_tangled"),
    ],
    ids=range(5),
)
def test_a_reply_past_a_limit_is_refused(text, code):
    assert [each.code for each in rejected(text, Review).problems] == [code]


def test_an_envelope_that_names_another_type_is_not_taken_off():
    assert rejected(f'{{"Supplier": {ADA}}}}}', Contact).problems
    assert parse_reply(f'{{"ContactCard": {ADA}}}}}', Contact).name


def test_json_in_a_string_field_is_read_as_carefully_as_any_other():
    class Row(BaseModel):
        cells: Json[list[int]]

    assert parse_reply('{"cells": "[1, 2]"}', Row).cells == [1, 2]
    for cells in ('"[true]"', '"[1,"'):
        assert rejected(f'{{"cells": {cells}}}', Row).problems
