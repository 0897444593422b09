"""Model-labelled replies. ``value``: return that. ``repair``: send it back. ``either``: both do."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from replies.models import TYPES

from trueup.errors import InvalidReply, Refused, TrueupError, Truncated
from trueup.replies import parse_reply, read_reply
from trueup.schema import target_for


def load(pattern):
    files = sorted(Path(__file__).parent.glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]


CASES = load("*.jsonl")
FAILURES = {
    "stop": InvalidReply,
    "length": Truncated,
    "content_filter": Refused,
    "refusal": Refused,
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['id']}-{case['kind']}")
def test_a_reply_gives_what_it_means_or_nothing(case):
    output = TYPES[case["type"]]
    target = target_for(output)
    try:
        reading = read_reply(case["reply"], target, case["finish"])
    except FAILURES[case["finish"]]:
        if case["expect"] == "value":
            raise
        return
    assert case["expect"] != "repair"
    assert TypeAdapter(output).dump_python(reading.value, mode="json") == case["value"]
    assert target.validate(reading.json) == reading.value


def test_replies_that_the_reader_was_not_tuned_on_are_recovered_and_none_is_wrong():
    """Keep this set honest: to tune on a case, first move it to more_cases.jsonl."""
    readable = recovered = 0
    for case in load("unseen/*.jsonl"):
        output = TYPES[case["type"]]
        readable += case["expect"] == "value"
        try:
            value = parse_reply(case["reply"], output, case["finish"])
        except TrueupError:
            continue
        assert case["expect"] != "repair", case["id"]
        assert TypeAdapter(output).dump_python(value, mode="json") == case["value"], case["id"]
        recovered += case["expect"] == "value"
    print(f"recovered {recovered} of {readable} readable replies")
    assert recovered >= 0.95 * readable
