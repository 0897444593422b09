import pytest

from trueup import LLMCaller, call_validated
from trueup.errors import UnsupportedType
from trueup.testing import ScriptedTransport


def test_a_sample_of_the_answer_is_not_taken_for_a_schema():
    transport = ScriptedTransport(["[1]"])
    with pytest.raises(UnsupportedType, match="names no type"):
        call_validated(LLMCaller(transport), "Triage it.", {"risk": "string"})
    assert transport.requests == []
