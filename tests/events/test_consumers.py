import asyncio
import shutil
import threading
import time
from collections import Counter

import pytest
from pydantic import BaseModel

from support.commands import python
from support.waiting import eventually
from trueup import LLMCaller, MissingKey, Usage
from trueup.events import BadEvent, Busy, StepFailed
from trueup.testing import Reply, ScriptedTransport


class Kind(BaseModel):
    kind: str


class Crash(BaseException):
    """Leaves the consumer as a kill would: with a start and no outcome."""


def crash(event):
    raise Crash


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr("trueup.events.runner.delay", lambda job, error: 0.03)


def test_every_matching_consumer_answers_each_event_once_in_its_thread(project):
    log = project.log
    sent = log.dispatch("doc.received", {"path": "a.pdf"})
    log.dispatch("other.thing")

    @log.consumer("doc.*", done="doc.classified")
    def classify(event) -> Kind:
        return {"kind": event.payload["path"][-3:]}

    @log.consumer("doc.classified", filter='.payload.kind == "pdf"')
    def extract(event):
        return event.find("path")

    assert [each.run(once=True).done for each in (classify, extract) * 2] == [1, 1, 0, 0]
    _, reply, last = log.events(thread=sent.id)
    assert (reply.type, reply.parent, reply.hops) == ("doc.classified", sent.id, 1)
    assert (reply.payload, reply.source) == ({"kind": "pdf"}, "classify")
    assert (last.type, last.parent, last.payload) == ("_finished", reply.id, {"text": "a.pdf"})


@pytest.mark.parametrize(
    ("done", "failed"),
    [
        ("invoice.extracted", "invoice.extract.failed"),
        ("doc.classified", "doc.classify.failed"),
        ("job.done", "job.failed"),
        ("report", "report.failed"),
    ],
)
def test_the_failed_name_follows_from_the_done_name(project, done, failed):
    project.log.dispatch("job.sent")
    project.log.consumer("job.sent", name="a", done=done)(lambda event: 1 / 0).run(once=True)
    assert project.kinds(failed) == ["exception"]


def test_one_bad_event_never_blocks_those_behind_it(project):
    @project.log.consumer("job.sent", done="job.done", filter=".payload.n + 1", partition="0")
    def handle(event) -> Kind:
        return [{"kind": 5}, {"kind": "x" * (5 << 20)}, {"kind": "fine"}][event.payload["n"]]

    project.log.dispatch_many("job.sent", [{"n": "text"}, {"n": 0}, {"n": 1}, {"n": 9}, {"n": 2}])
    assert handle.run(once=True).failed == 4
    assert project.kinds() == ["filter", "invalid_output", "invalid_output", "exception"]
    assert project.payloads("job.done") == [{"kind": "fine"}]


@pytest.mark.parametrize(
    ("program", "passes"),
    [("0", 1), ('""', 1), ("null", 0), ("empty", 0), ("env.PATH", 0), ("$ENV.PATH # why", 0)],
)
def test_a_filter_has_jqs_truth_and_no_environment(project, program, passes):
    project.log.dispatch("job.sent")
    handle = project.log.consumer("job.sent", name="a", filter=program)(lambda event: None)
    assert handle.run(once=True).done == passes


def test_partitions_run_side_by_side_and_each_in_order_through_its_retries(project):
    meeting, order, active, most = threading.Barrier(3), [], set(), []

    @project.log.consumer("job.sent", concurrency=3, partition=".payload[0]")
    def handle(event):
        partition, number = event.payload
        assert partition not in active
        active.add(partition)
        most.append(len(active))
        if number == 0 and partition < 3:
            meeting.wait(30)
        time.sleep(0.002)
        active.remove(partition)
        if number == 1 and event.attempt == 1:
            raise StepFailed("busy", retryable=True)
        order.append(event.payload)

    project.log.dispatch_many("job.sent", [[p, n] for n in range(4) for p in range(5)])
    assert handle.run(once=True).done == 20
    assert all([n for p, n in order if p == each] == [0, 1, 2, 3] for each in range(5))
    assert max(most) == 3


def test_the_retry_budget_survives_a_restart(project):
    attempts, stop = [], threading.Event()

    @project.log.consumer("job.sent", retries=2)
    def handle(event):
        attempts.append((event.attempt, event.reply_id))
        stop.set()
        raise StepFailed("busy", kind="busy", retryable=True)

    project.log.dispatch("job.sent")
    for _ in range(5):
        stop.clear()
        handle.run(once=True, stop=stop)
    (failure,) = project.events("_finished")
    assert attempts == [(number, failure.id) for number in (1, 2, 3)]


def test_an_interrupted_effect_waits_for_a_redrive_that_names_it(project):
    sent, ran = project.log.dispatch("job.sent"), []
    consumer = project.log.consumer("job.sent", name="pay", done="job.done")
    other = project.log.consumer("job.sent", name="other")(lambda event: None)
    other.run(once=True)
    with pytest.raises(Crash):
        consumer(crash).run(once=True)
    assert consumer(ran.append).run(once=True).failed == 1
    assert (ran, project.kinds("job.failed")) == ([], ["outcome_unknown"])
    assert "Redrove 0" in project.run("redrive", "--all").stderr
    project.log.redrive(sent.id)
    with pytest.raises(BadEvent, match="redriven already"):
        project.log.redrive(sent.id)
    assert (consumer(ran.append).run(once=True).done, other.run(once=True).done) == (1, 0)
    assert project.events("job.done")[0].meta["replay"] == 1
    assert [each.failures for each in project.log.status()] == [[], []]


def test_an_event_that_keeps_killing_its_consumer_fails_alone(project):
    @project.log.consumer("job.sent", on_interrupt="retry")
    def handle(event):
        return crash(event) if event.payload == 20 else event.payload

    project.log.dispatch_many("job.sent", range(40))
    for _ in range(5):
        with pytest.raises(Crash):
            handle.run(once=True)
    handle.run(once=True)
    assert (len(project.events("_finished")), project.kinds()) == (40, ["interrupted"])


def test_what_dooms_every_event_stops_the_consumer_and_fails_none(project):
    def keyless(event):
        raise MissingKey("no key")

    consumer = project.log.consumer("job.sent", name="a", on_interrupt="retry", retries=0)
    project.log.dispatch_many("job.sent", range(3))
    for _ in range(6):
        with pytest.raises(MissingKey):
            consumer(keyless).run(once=True)
    assert consumer(lambda event: None).run(once=True).done == 3


def test_a_second_process_cannot_repeat_an_effect_even_without_the_lock(project):
    consumer, ran = project.log.consumer("job.sent", name="a"), []

    def first(event):
        ran.append(event.payload)
        with pytest.raises(Busy, match="already running"):
            consumer(crash).run(once=True)
        shutil.rmtree(project.folder / ".trueup")
        consumer(lambda event: ran.append(event.payload)).run(once=True)

    project.log.dispatch_many("job.sent", range(3))
    with pytest.raises(Busy, match="Another process started"):
        consumer(first).run(once=True)
    assert ran == [0, 1, 2]


def test_a_follower_answers_what_comes_later_and_its_dispatches_join_the_thread(project):
    stop = threading.Event()

    @project.log.consumer("job.sent")
    async def handle(event):
        await asyncio.sleep(0)
        project.log.dispatch("part.sent")

    follower = threading.Thread(target=lambda: handle.run(stop=stop))
    follower.start()
    try:
        sent = project.log.dispatch("job.sent")
        eventually(lambda: project.events("_finished"))
    finally:
        stop.set()
        follower.join()
    (part,) = project.events("part.sent")
    assert (part.thread, part.parent, part.hops) == (sent.id, sent.id, 1)


def test_a_consumer_ignores_its_own_replies_and_with_them_halts_at_32_hops(project):
    project.log.dispatch("ping")
    once = project.log.consumer("ping", name="once", done="ping")(lambda event: None)
    assert once.run(once=True).done == 1
    loop = project.log.consumer("*", name="loop", done="ping", own_replies=True)(lambda e: None)
    assert loop.run(once=True).failed == 2
    assert max(event.hops for event in project.events("ping")) == 32
    assert project.kinds("_halted") == ["halted"]


def test_a_loop_that_fans_out_halts_at_the_limit_on_runs(project):
    @project.log.consumer("ping", limits={"runs": 50}, on_interrupt="retry", partition=".id")
    def double(event):
        project.log.dispatch_many("ping", [{}, {}])

    project.log.dispatch("ping")
    assert double.run(once=True).done == 50
    assert len(project.events("_halted")) == 1
    outcomes = Counter(event.parent for event in project.events("_finished"))
    assert outcomes == Counter(event.id for event in project.events("ping"))


def test_a_renamed_consumer_is_warned_that_it_answers_again(project, caplog):
    for name in ("old", "new"):
        project.log.consumer("job.sent", name=name, done="job.done")(crash).run(once=True)
    assert "name: old" in caplog.text


def test_the_calls_of_a_handler_count_against_the_spend_cap(project):
    caller = LLMCaller(ScriptedTransport(lambda request: Reply("hi", usage=Usage(cost_usd=0.4))))
    options = {"name": "a", "done": "ping", "own_replies": True, "limits": {"usd": 1}}
    project.log.dispatch("ping")
    project.log.consumer("ping", **options)(lambda event: caller.call("Hi")).run(once=True)
    assert [event.meta["usage"]["cost_usd"] for event in project.events("ping")[1:]] == [0.4] * 3
    assert project.kinds("_halted") == ["halted"]


def test_quick_steps_that_turn_slow_do_not_delay_a_stop(project):
    stop = threading.Event()

    @project.log.consumer("job.sent", on_interrupt="retry")
    def handle(event):
        if event.payload == 600:
            stop.set()
            time.sleep(0.05)

    project.log.dispatch_many("job.sent", range(1200))
    assert [handle.run(once=True, stop=s).done for s in (stop, None)] == [601, 599]


def test_a_dismissed_or_now_filtered_failure_is_settled_and_not_run(project):
    dismissed, filtered = project.log.dispatch_many("job.sent", [{"n": 0}, "text"])
    failing = project.log.consumer("job.sent", name="a", filter=".payload.n")(lambda event: 1 / 0)
    assert failing.run(once=True).failed == 2
    project.run("redrive", dismissed.id, "--dismiss")
    project.log.redrive(filtered.id)
    project.log.consumer("job.sent", name="a", filter=".payload.n?")(crash).run(once=True)
    assert [(each.pending, each.failures) for each in project.log.status()] == [(0, [])]


def test_what_dooms_every_event_fails_only_one_of_a_function_with_effects(project):
    def keyless(event):
        raise MissingKey("no key")

    consumer = project.log.consumer("job.sent", name="a")
    project.log.dispatch_many("job.sent", range(3))
    with pytest.raises(MissingKey):
        consumer(keyless).run(once=True)
    assert consumer(lambda event: None).run(once=True).done == 2


def test_quick_steps_that_share_a_look_at_the_log_still_count_every_run(project):
    for thread in ("a", "b"):
        project.log.dispatch_many("job.sent", range(100), thread=thread)
    consumer = project.log.consumer("job.sent", name="a", limits={"runs": 70})
    tally = consumer(lambda event: None).run(once=True)
    assert (tally.done, tally.failed) == (140, 60)


def test_a_backlog_too_large_to_hold_parsed_is_answered_once(project):
    padding, ran = "x" * 20_000, []

    @project.log.consumer("job.sent", on_interrupt="retry")
    def handle(event):
        ran.append(event.payload[0])
        if len(ran) in (1, 400):
            first = 900 if len(ran) == 1 else 1400
            project.log.dispatch_many("job.sent", [[n, padding] for n in range(first, first + 500)])

    project.log.dispatch_many("job.sent", [[n, padding] for n in range(900)])
    handle.run(once=True)
    assert sorted(ran) == [*range(1900)]


def test_an_id_that_was_once_absent_is_known_after_the_index_takes_it(project):
    large = "x" * 300_000  # so that each dispatch writes to the index
    for id in "abbba":
        project.log.dispatch("job.sent", large, id=id)
    assert len(project.path.read_bytes().splitlines()) == 2


SLOW_HANDLER = """
import signal, threading, time
from trueup import EventLog

log, stop = EventLog("events.jsonl"), threading.Event()

@log.consumer("a.sent", done="a.done")
def answer(event):
    stop.set()
    return {}

def slowly(number, frame):
    time.sleep(0.2)
    threading.Timer(0.1, log.dispatch, ["a.sent", {}]).start()

signal.signal(signal.SIGALRM, slowly)
signal.setitimer(signal.ITIMER_REAL, 0.5)
print(answer.run(stop=stop).done)
"""


def test_an_idle_consumer_goes_on_after_a_slow_signal_handler(tmp_path):
    assert python("-c", SLOW_HANDLER, cwd=tmp_path, timeout=20).stdout == "1\n"
