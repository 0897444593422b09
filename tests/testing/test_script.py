import pytest

from support.calls import Verdict
from trueup import LLMCaller, agent, call_validated
from trueup.testing import ScriptedInvoker, ScriptedTransport

VERDICT = Verdict(score=7, reason="Tight.")


@pytest.mark.parametrize("line", [VERDICT, VERDICT.model_dump(), VERDICT.model_dump_json()])
def test_both_fakes_take_the_same_lines_and_only_in_a_list(line):
    assert call_validated(LLMCaller(ScriptedTransport([line])), "Score it.", Verdict) == VERDICT
    assert agent("Score it.", output=Verdict, invoker=ScriptedInvoker([line])).value == VERDICT
    for fake in (ScriptedTransport, ScriptedInvoker):
        with pytest.raises(TypeError, match="a list of replies"):
            fake(line)
