import json
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from support.event_projects import line
from trueup import EventLog, TrueupError
from trueup.events import BadConsumer, BadEvent, LogError, StepFailed, journal


def test_an_event_is_one_private_versioned_line(project):
    event = project.log.dispatch("doc.received", {"path": "ä\u2028.pdf", "on": date(2026, 1, 2)})
    (stored,) = map(json.loads, project.path.read_bytes().splitlines())
    assert stored == {
        "v": 1,
        "id": event.id,
        "type": "doc.received",
        "time": event.time,
        "thread": event.id,
        "parent": None,
        "hops": 0,
        "source": "python",
        "site": "local",
        "payload": {"path": "ä\u2028.pdf", "on": "2026-01-02"},
        "meta": {},
    }
    assert project.path.stat().st_mode & 0o777 == 0o600


def test_dispatch_returns_only_after_its_bytes_are_synced(project, monkeypatch):
    synced = []
    monkeypatch.setattr("trueup.events.file._sync", lambda fd: synced.append(os.fstat(fd).st_size))
    project.log.dispatch_many("job.sent", [1, 2, 3])
    assert synced == [project.path.stat().st_size]


def test_an_id_goes_in_once_however_many_race(project):
    def send(number):
        return EventLog(project.path).dispatch("job.sent", number, id=f"key {number % 5}")

    with ThreadPoolExecutor(8) as pool:
        returned = list(pool.map(send, range(60)))
    assert len(project.path.read_bytes().splitlines()) == 5
    assert all(event in project.events() for event in returned)


def test_forked_children_share_a_log(project):
    project.log.dispatch("job.sent", id="parent")

    def send():
        for number in range(30):
            project.log.dispatch("job.sent", id=str(number))

    children = [multiprocessing.get_context("fork").Process(target=send) for _ in range(3)]
    [child.start() for child in children]
    assert [child.join() or child.exitcode for child in children] == [0, 0, 0]
    assert len(project.path.read_bytes().splitlines()) == len(project.events()) == 31


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("_started", {}), "trueup's own"),
        (("two words", {}), "not an event type"),
        (("a.b\n", {}), "not an event type"),
        (("a.b", float("nan")), "not JSON data"),
        (("a.b", object()), "not JSON data"),
        (("a.b", "\ud800"), "not JSON data"),
        (("a.b", "x" * (4 << 20)), "limit is 4 MiB"),
        (("a.b", nested(102)), "100 levels"),
    ],
)
def test_a_bad_event_is_refused_and_nothing_is_written(project, arguments, cause):
    with pytest.raises(BadEvent, match=cause):
        project.log.dispatch(*arguments)
    assert not project.path.exists()


BAD_LINES = {
    b'{"v":1,"id":"torn","type":"job.sent","payload":{"n\n': "torn",
    b"<<<<<<< HEAD\n": "not JSON",
    b"\0\0\0\0\n": "not JSON",
    b"\xff\xfe\n": "UTF-8",
    b'{"level": "info"}\n': "not an event",
    b"[1]\n": "not an event",
    b"[" * 500_000 + b"\n": "nested",
    line("future").replace(b'"v": 1', b'"v": 2'): "version is 2",
    line("a")[:-1] + line("b"): "more text",
    line(5): "envelope",
    line("when", time="yesterday"): "envelope",
    line("meta", meta={"members": [1]}): "meta",
    line("big", payload="x" * (5 << 20)): "longer than 4 MiB",
}


def test_lines_that_are_not_events_are_reported_and_block_nothing(project, caplog):
    for bad in BAD_LINES:
        project.append(bad)
        project.log.dispatch("job.sent")
    tally = project.log.consumer("job.sent", name="all")(lambda event: None).run(once=True)
    assert (tally.done, tally.failed) == (len(BAD_LINES), 0)
    for number, (record, cause) in enumerate(zip(caplog.messages, BAD_LINES.values(), strict=True)):
        assert f"events.jsonl:{2 * number + 1}: " in record
        assert cause in record


def test_a_torn_last_line_is_waited_for_and_then_ended(project):
    whole = line("slow")
    project.append(whole[:20])
    assert project.events() == []
    project.append(whole[20:] + line("torn")[:20])
    project.log.dispatch("job.sent", id="next")
    assert [event.id for event in project.events()] == ["slow", "next"]


def test_a_log_saved_on_windows_with_no_last_line_end_is_consumed(project):
    project.append(
        b"\xef\xbb\xbf" + (line("a") + b"\n" + line("b")).replace(b"\n", b"\r\n").strip()
    )
    assert project.log.consumer("job.sent", name="all")(lambda e: None).run(once=True).done == 2


def test_a_credential_never_reaches_the_log(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-events-0123456789abcdef")
    event = project.log.dispatch("job.sent", {"text": f"use {key}"})
    assert (event.payload, event.meta) == ({"text": "use [redacted]"}, {"redacted": True})
    project.log.consumer("job.sent", name="returns")(lambda event: key).run(once=True)
    project.log.consumer("job.sent", name="raises")(lambda event: int(key)).run(once=True)
    with pytest.raises(BadEvent):
        project.log.dispatch("job.sent", id=key)
    assert len(project.events("_finished")) == 2
    assert key not in project.path.read_text()


def test_a_parent_gives_the_thread_and_the_depth(project):
    root = project.log.dispatch("a.first")
    project.log.dispatch("a.other")
    child = project.log.dispatch("a.second", parent=root.id)
    assert (child.thread, child.parent, child.hops) == (root.id, root.id, 1)
    assert list(project.log.events(thread=child.id)) == [root, child]
    with pytest.raises(BadEvent, match="no event 'nope'"):
        project.log.dispatch("a.third", parent="nope")


@pytest.mark.parametrize("damage", ["deleted", "garbage", "cut", "restored", "merged"])
def test_the_log_alone_decides_whatever_its_caches_say(project, damage, monkeypatch):
    monkeypatch.setattr(journal, "MAX_UNSTORED", 2000)
    monkeypatch.setattr(journal, "MAX_PARSED", 0)
    seen = []
    handle = project.log.consumer("job.sent", name="a")(lambda event: seen.append(event.payload))
    handle.run(once=True)
    project.log.dispatch_many("job.sent", range(200))
    before = project.path.read_bytes()
    handle.run(once=True)
    state = project.folder / ".trueup"
    if damage == "deleted":
        shutil.rmtree(state)
    elif damage == "restored":
        project.path.write_bytes(before)
    elif damage == "merged":  # twice over, and with every reply ahead of its event
        project.path.write_bytes(b"".join(project.path.read_bytes().splitlines(True)[::-1] * 2))
    else:
        for file in state.glob("*/*"):
            file.write_bytes(b"x" * 9000 if damage == "garbage" else file.read_bytes()[:9000])
    project.log.dispatch("job.sent", "new")
    seen.clear()
    handle.run(once=True)
    assert seen == [*(range(200) if damage == "restored" else ()), "new"]


def test_a_restart_reads_only_the_end_of_the_log(project, monkeypatch):
    handle = project.log.consumer("job.sent", name="a", on_interrupt="retry")(lambda event: None)
    project.log.dispatch_many("job.sent", range(5000))
    handle.run(once=True)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, at: sizes.append(size) or pread(fd, size, at))
    project.log.dispatch("job.sent")
    assert handle.run(once=True).done == 1
    assert sum(sizes) < 10_000 < project.path.stat().st_size / 100


def test_errors_are_typed_and_pickle(project):
    with pytest.raises(LogError, match="No such file") as unwritable:
        EventLog(project.folder / "absent" / "events.jsonl").dispatch("a.b")
    with pytest.raises(BadConsumer, match=r"test_log.py:\d+: source.filter") as bad:
        project.log.consumer("a.b", name="a", filter=".payload ==")(lambda event: None)
    for error in (unwritable.value, bad.value, StepFailed("no", kind="mine", retryable=True)):
        copy = pickle.loads(pickle.dumps(error))
        assert isinstance(copy, TrueupError)
        assert (copy.kind, str(copy), vars(copy)) == (error.kind, str(error), vars(error))


def test_no_event_is_acknowledged_that_readers_would_skip(project, monkeypatch):
    monkeypatch.setenv("TRUEUP_SITE", "eu\r")
    with pytest.raises(BadEvent, match="TRUEUP_SITE"):
        project.log.dispatch("job.sent")
    assert project.events() == []


@pytest.mark.parametrize(
    "misuse",
    [
        lambda log: log.dispatch_many("job.sent", {"n": 1}),
        lambda log: list(log.events(["job.sent"])),
        lambda log: list(log.events("\udcff")),
        lambda log: list(log.events(thread="\udcff")),
    ],
)
def test_an_argument_of_the_wrong_form_is_a_typed_error(project, misuse):
    with pytest.raises(BadEvent):
        misuse(project.log)
