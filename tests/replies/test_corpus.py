"""Model-labelled replies. ``value``: return that. ``repair``: send it back. ``either``: both do."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from replies.models import TYPES

from trueup.errors import InvalidReply, Refused, Truncated
from trueup.replies import read_reply
from trueup.schema import target_for

CASES = [
    json.loads(line)
    for path in sorted(Path(__file__).parent.glob("*.jsonl"))
    for line in path.read_text(encoding="utf-8").splitlines()
]
FAILURES = {"stop": InvalidReply, "length": Truncated, "content_filter": Refused}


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
