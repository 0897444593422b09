import json
import pickle
import re
from dataclasses import dataclass

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

from trueup import clip, inject, render_template
from trueup.prompts import PromptError


class Tagged(BaseModel):
    name: str
    tags: set[str] = set()


@dataclass
class Point:
    x: int


def content(block):
    return block.split("\n", 1)[1].rsplit("\n", 2)[0]


def test_the_form_of_a_fence_never_changes():
    assert inject("hi") == "```text\nhi\n```\n"
    assert (
        inject({"é": [1]}, "My\ndata") == '### My data\n```json\n{\n  "é": [\n    1\n  ]\n}\n```\n'
    )


@given(st.text(alphabet="`~\n a{}"), st.sampled_from([None, "t", "````"]))
def test_no_content_closes_the_fence(text, title):
    block = inject(text, title)
    fence = block.splitlines()[-1]
    assert re.fullmatch("`{3,}", fence)
    assert block.count(fence) == 2
    assert block.endswith(f"{fence}text\n{text}\n{fence}\n")


def test_models_and_dataclasses_are_fenced_as_json_with_sets_in_order():
    value = [Tagged(name="a", tags=set("dcbae")), Point(1), {3, 1}]
    expected = [{"name": "a", "tags": list("abcde")}, {"x": 1}, [1, 3]]
    assert json.loads(content(inject(value))) == expected


@pytest.mark.parametrize("value", [object(), iter([1]), b"\xff", {"f": print}])
def test_what_is_not_data_is_refused(value):
    with pytest.raises(PromptError, match="not text, JSON data or a pydantic model"):
        inject(value)


def test_data_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(PromptError):
        inject(loop)


def test_only_clip_shortens_text():
    text = "word " * 200_000
    assert content(inject(text)) == text == render_template("{{a}}", {"a": text})


def test_clip_marks_every_cut():
    assert clip("abcdefgh", 8) == "abcdefgh"
    assert clip("abcdefgh", 3) == "abc[… 5 of 8 characters cut …]"
    assert clip("abcdefgh", 3, keep="end") == "[… 5 of 8 characters cut …]fgh"
    assert clip("abcdefgh", 3, keep="both") == "ab[… 5 of 8 characters cut …]h"
    assert clip("ab", 0) == "[… 2 of 2 characters cut …]"
    for bad in ({"limit": -1}, {"limit": 2.5}, {"limit": 1, "keep": "middle"}):
        with pytest.raises(PromptError):
            clip("abc", **bad)


def test_a_value_is_never_rendered_again():
    slots = {"a": "{{b}} \\1", "b": 2}
    assert render_template('{{a}}, {{ b }}, {{b}} {"x": {"y": 1}}', slots) == (
        '{{b}} \\1, 2, 2 {"x": {"y": 1}}'
    )


def test_missing_and_surplus_slots_are_both_named():
    with pytest.raises(PromptError, match=r"missing.*\{\{a\}\}.*surplus.*\{\{c\}\}") as caught:
        render_template("{{a}} {{b}}", {"b": "", "c": ""})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, str(copy)) == ("prompt", str(caught.value))


def test_data_does_not_enter_a_slot_unfenced():
    with pytest.raises(PromptError, match=r"'a' was given a dict.*inject"):
        render_template("{{a}}", {"a": {}})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: inject("text", title=3),
        lambda: clip([1, 2, 3], 1),
        lambda: render_template(None, {}),
        lambda: render_template("{{a}}", ["a"]),
    ],
)
def test_arguments_of_the_wrong_kind_are_typed_errors(mistake):
    with pytest.raises(PromptError, match="must be a"):
        mistake()
