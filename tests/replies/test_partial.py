import copy
import json
from typing import Any

import pytest
from hypothesis import given, strategies as st
from replies.models import Contact
from replies.strategies import AWKWARD, FRAMES, SPELLINGS, quick, typed_containers

from trueup.replies import UNCHANGED, PartialReader
from trueup.schema import target_for


def snapshots(text, size, output=Any):
    """Each snapshot of the text in pieces, checked to be untouched by what was fed later."""
    reader, shown, copies = PartialReader(target_for(output)), [], []
    for start in range(0, len(text), size):
        reader.feed(text[start : start + size])
        if (data := reader.snapshot()) is not UNCHANGED:
            shown.append(data)
            copies.append(copy.deepcopy(data))
    assert shown == copies
    return shown


def grows_into(part, whole):
    if isinstance(part, str):
        return isinstance(whole, str) and whole.startswith(part)
    if isinstance(part, dict):
        return isinstance(whole, dict) and grows_into(
            [list(member) for member in part.items()], [list(member) for member in whole.items()]
        )
    if isinstance(part, list) and part:
        last = len(part) - 1
        return part[:last] == whole[:last] and grows_into(part[last], whole[last])
    return isinstance(whole, list) if part == [] else part == whole


@quick
@given(
    typed_containers,
    st.sampled_from(["compact", "indented", "trailing commas"]),
    st.sampled_from(FRAMES),
    st.integers(2, 90),
)
def test_any_chunking_shows_only_what_the_final_data_holds(pair, spelling, frame, size):
    output, data = pair
    for each in (1, size):
        shown = snapshots(frame % SPELLINGS[spelling](data), each, output)
        assert shown[-1] == data
        assert all(grows_into(part, data) for part in shown)


@quick
@given(
    st.lists(st.sampled_from([*AWKWARD, '{"a": ', "[1, ", "\\u00e9"])).map("".join),
    st.integers(2, 40),
)
def test_any_text_ends_on_the_same_snapshot_however_it_is_cut(text, size):
    assert snapshots(text, 1)[-1:] == snapshots(text, size)[-1:]


def test_no_half_number_literal_key_or_escape_is_shown():
    assert snapshots('{"ab": 12, "c": true, "d": "\\ud83d\\ude00\\n"}', 1)[:-1] == [
        {},
        {"ab": 12},
        {"ab": 12, "c": True},
        {"ab": 12, "c": True, "d": ""},
        {"ab": 12, "c": True, "d": "😀"},
    ]


@pytest.mark.parametrize(
    "reasoning",
    [
        '<think>\n{"name": "draft"}\n</think>\n',
        '[THINK]{"name": "draft"}[/THINK]',
        'It may be {"name": "draft"}.\n</think>\n',
        '<|channel|>analysis<|message|>{"name": "draft"}<|end|>'
        "<|start|>assistant<|channel|>final<|message|>",
    ],
)
@pytest.mark.parametrize("size", [1, 7, 500])
def test_a_draft_in_reasoning_is_never_shown(reasoning, size):
    shown = snapshots(reasoning + '{"name": "Ada"}', size, Contact)
    assert shown[-1] == {"name": "Ada"}
    assert all(grows_into(part, {"name": "Ada"}) for part in shown)


def test_a_string_answer_grows():
    assert snapshots('"abcdef"', 3, str) == ["ab", "abcde", "abcdef"]


def test_progress_stops_at_syntax_that_is_not_json():
    assert snapshots('{"a": 1, b: 2, "c": 3}', 1)[-1] == {"a": 1}


@pytest.mark.parametrize("data", [list(range(30_000)), ["x" * 200_000]], ids=["list", "string"])
def test_snapshots_thin_out_as_the_open_value_grows(data):
    text, reader, copied = json.dumps(data), PartialReader(target_for(Any)), 0
    for start in range(0, len(text), 4):
        reader.feed(text[start : start + 4])
        if (shown := reader.snapshot()) is not UNCHANGED:
            copied += len(shown) + len(str(shown[0])) // 16
    assert shown == data
    assert copied < 100 * len(text)
