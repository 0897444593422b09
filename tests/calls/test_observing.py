import json
import logging

from support.calls import BAD, GOOD, VALUE, Verdict, scripted
from support.commands import python
from trueup import ProviderError, call_validated

SCRIPT = [ProviderError("busy", kind="overloaded", retry_after=0), BAD, GOOD]


def test_the_hook_hears_each_step_of_a_call_and_of_its_replay(tmp_path):
    events = []
    caller = scripted(SCRIPT, tmp_path, on_event=events.append)
    for _ in range(2):
        call_validated(caller, "Score", Verdict)
    assert " ".join(event.kind for event in events) == (
        "request error retry request reply repair request reply done done"
    )
    live, replay = events[-2:]
    assert (live.usage.requests, live.cached, replay.cached) == (3, False, True)
    assert (live.key, live.call_id != replay.call_id) == (replay.key, True)


def test_a_broken_hook_does_not_cost_the_answer(caplog):
    assert call_validated(scripted([GOOD], on_event=lambda e: 1 / 0), "Score", Verdict) == VALUE
    assert "ZeroDivisionError" in caplog.text


def test_the_log_tells_what_happened_without_the_prompt_or_the_reply(caplog):
    with caplog.at_level(logging.DEBUG, "trueup"):
        call_validated(scripted(SCRIPT), "a private prompt", Verdict)
    notable = [record.message for record in caplog.records if record.levelno == logging.INFO]
    assert [message.split()[0] for message in notable] == ["retry", "repair", "done"]
    assert not any(word in caplog.text for word in ("private", "high", "tight"))


TRACED = """
import json, trueup
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
script = [TimeoutError(), "private reply", trueup.Reply("7", usage=trueup.Usage(12, 3))]
transport = trueup.testing.ScriptedTransport(script, {"default": "openai/gpt-5"})
with trace.get_tracer("app").start_as_current_span("app"):
    trueup.call_validated(trueup.LLMCaller(transport), "private prompt", int, max_tokens=9)
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_spans_follow_the_genai_conventions_and_hold_no_content_unless_asked(tmp_path):
    printed = python("-c", TRACED, cwd=tmp_path).stdout
    failed, _, accepted, call, app = json.loads(printed)
    assert "private" not in printed
    assert call["parent_id"] == app["context"]["span_id"]
    assert (accepted["name"], accepted["parent_id"]) == ("chat gpt-5", call["context"]["span_id"])
    assert failed["attributes"]["error.type"] == "timeout"
    expected = {"provider.name": "openai", "request.max_tokens": 9, "usage.input_tokens": 12}
    assert {name: accepted["attributes"][f"gen_ai.{name}"] for name in expected} == expected
    asked = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    assert "private prompt" in python("-c", TRACED, cwd=tmp_path, env=asked).stdout
