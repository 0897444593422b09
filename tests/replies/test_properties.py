import contextlib
import json

from hypothesis import given, strategies as st
from replies.models import TYPES
from replies.strategies import AWKWARD, FRAMES, SPELLINGS, quick, typed_containers, typed_data

from trueup import parse_reply
from trueup.errors import InvalidReply, Truncated
from trueup.replies import answer_text, read_reply
from trueup.schema import target_for


def confirmed(text, target):
    """The reading, after the model has stood by whatever was doubted."""
    try:
        return read_reply(text, target)
    except InvalidReply as error:
        return read_reply(text, target, earlier=error.problems)


@quick
@given(typed_data)
def test_plain_json_of_any_type_is_accepted_as_written(pair):
    output, data = pair
    target, text = target_for(output), json.dumps(data)
    reading = confirmed(text, target)
    assert (reading.value, reading.json, reading.fixes) == (target.validate(text), text, ())


@quick
@given(typed_containers, st.sampled_from(FRAMES))
def test_any_value_survives_every_lossless_mangling(pair, frame):
    output, data = pair
    target = target_for(output)
    meant = target.validate(json.dumps(data))
    for spell in SPELLINGS.values():
        reading = confirmed(frame % spell(data), target)
        assert reading.value == meant
        assert target.validate(reading.json) == meant


@quick
@given(typed_containers, st.sampled_from(sorted(SPELLINGS)))
def test_no_proper_prefix_yields_a_different_value(pair, spelling):
    output, data = pair
    target, text = target_for(output), SPELLINGS[spelling](data)
    meant = target.validate(json.dumps(data))
    for end in range(len(text)):
        with contextlib.suppress(InvalidReply):
            assert confirmed(text[:end], target).value == meant


def outcome(text, target):
    try:
        return read_reply(text, target).value
    except InvalidReply as error:
        return error.problems


@quick
@given(typed_containers, st.sampled_from(["string", "N/A", "...", "", "null", "C:\temp", "<name>"]))
def test_the_short_way_and_the_long_way_agree(pair, suspect):
    output, data = pair
    target = target_for(output)
    text = json.dumps(data).replace('""', json.dumps(suspect), 1)
    assert outcome(text, target) == outcome(f"\ufeff{text}", target)


pieces = st.sampled_from(
    [*AWKWARD, '"name"', '"query": ', "1e999", "\\u", "\ud800", "- ", "title: "]
)


@quick
@given(st.text() | st.lists(pieces, max_size=25).map("".join))
def test_arbitrary_text_raises_only_our_errors(text):
    assert len(answer_text(text)) <= len(text)
    for output in (*TYPES.values(), str, dict, {"type": "object"}):
        with contextlib.suppress(InvalidReply):
            parse_reply(text, output)
        with contextlib.suppress(Truncated):
            parse_reply(text, output, finish="length")
