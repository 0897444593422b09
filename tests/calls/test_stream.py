import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from support.calls import BAD, GOOD, VALUE, Verdict, scripted
from support.provider_server import Cut, ProviderServer, Stall
from trueup import (
    ConfigError,
    HTTPTransport,
    Limit,
    LLMCaller,
    Partial,
    RepairExhausted,
    Reply,
    Restart,
    Route,
    StdlibTransport,
    aio,
    call_validated,
    stream_validated,
)
from trueup.messages import Native
from trueup.testing import ScriptedTransport


def read_sync(*arguments, stop=False, **options):
    stream, events = stream_validated(*arguments, **options), []
    for event in stream:
        events.append(event)
        if stop:
            break
    return stream, events


def read_async(*arguments, stop=False, **options):
    async def read():
        stream, events = aio.stream_validated(*arguments, **options), []
        async for event in stream:
            events.append(event)
            if stop:
                break
        return stream, events

    return asyncio.run(read())


@pytest.fixture(params=[read_sync, read_async])
def read(request):
    return request.param


def test_partials_grow_and_a_repair_restarts_them(read):
    stream, events = read(scripted([BAD, GOOD]), "Score", Verdict)
    [restart] = [event for event in events if isinstance(event, Restart)]
    assert restart.problems[0].path == ("score",)
    reasons = [event.data.get("reason") for event in events[events.index(restart) + 1 :]]
    assert len(set(reasons)) > 2
    assert all("tight".startswith(reason or "") for reason in reasons)
    assert (events[-1], stream.value) == (Partial(json.loads(GOOD)), VALUE)
    assert stream.result.usage.requests == 2


def test_streams_and_calls_share_recordings(read, tmp_path):
    caller = scripted([GOOD, GOOD], tmp_path)
    assert read(caller, "One", Verdict)[0].value == call_validated(caller, "One", Verdict)
    call_validated(caller, "Two", Verdict)
    stream, events = read(caller, "Two", Verdict)
    assert (events, stream.result.cached) == ([Partial(json.loads(GOOD))], True)


def test_a_failure_is_raised_from_the_loop(read):
    with pytest.raises(RepairExhausted):
        read(scripted([BAD]), "Score", Verdict, max_repairs=0)


def test_the_value_of_an_unread_stream_reads_it():
    assert stream_validated(scripted([BAD, GOOD]), "Score", Verdict).value == VALUE
    assert not stream_validated(scripted([BAD]), "Score", Verdict, max_repairs=0).result.ok


class Chunked:
    def __init__(self, text, cuts):
        bounds = [0, *sorted(cuts), len(text)]
        self.items = [*(text[a:b] for a, b in pairwise(bounds)), Reply(text)]

    def resolve(self, model):
        return Route("test", model)

    def send(self, request):
        return self.items[-1]

    def stream(self, request):
        yield from self.items


MESSY = '<think>{"score": 1}</think>So:\n```json\n{"score": 17, "reason": "a\\"\\u00e9\\n",}\n```'


@given(st.lists(st.integers(0, len(MESSY))))
def test_any_chunking_gives_the_same_result_and_no_draft(cuts):
    stream, events = read_sync(LLMCaller(Chunked(MESSY, cuts)), "Score", Verdict)
    assert stream.value == Verdict(score=17, reason='a"é\n')
    assert events[-1].data == stream.value.model_dump()
    assert {event.data.get("score", 17) for event in events} == {17}


def test_a_transport_that_cannot_stream_gives_one_partial():
    stream, events = read_async(LLMCaller(Chunked(GOOD, [3])), "Score", Verdict)
    assert (events, stream.value) == ([Partial(json.loads(GOOD))], VALUE)


@pytest.fixture(params=[HTTPTransport, StdlibTransport])
def caller_for(request):
    def build(server, **options):
        transport = request.param(aliases={"default": "openai/m"}, base_url=server.url)
        return LLMCaller(transport, **options)

    return build


LONG = json.dumps({"score": 7, "reason": "tight " * 50})


def test_leaving_early_closes_the_connection_and_records_nothing(read, caller_for, tmp_path):
    with ProviderServer([Stall(LONG), GOOD]) as server:
        caller = caller_for(server, cache_dir=tmp_path, limit=Limit(concurrency=1))
        stream, _ = read(caller, "Score", Verdict, stop=True)
        assert server.hangups.acquire(timeout=30)
        with pytest.raises(ConfigError, match="not read to its end"):
            _ = stream.value
        assert caller.usage.unknown == 1
        assert call_validated(caller, "Score", Verdict) == VALUE


def test_a_cut_stream_restarts_and_is_never_taken_for_an_answer(read, caller_for):
    with ProviderServer([Cut(LONG, clean=True), GOOD]) as server:
        stream, events = read(caller_for(server), "Score", Verdict)
    assert (events.count(Restart()), stream.value) == (1, VALUE)


def test_the_wrapper_that_a_provider_needs_is_never_seen_or_recorded(read, tmp_path):
    class Wrapping(ScriptedTransport):
        def native(self, route, output):
            return Native({}, "list", shown=True, wrapped=True)

    caller = LLMCaller(Wrapping([f'{{"value": [{GOOD}]}}']), tmp_path)
    stream, events = read(caller, "Score", list[Verdict])
    assert {type(event.data) for event in events} == {list}
    assert caller.transport.requests[0].messages[0].text == "Score"
    assert stream.value == call_validated(scripted([], tmp_path), "Score", list[Verdict]) == [VALUE]
