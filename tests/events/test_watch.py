import os
import shutil
import sys
import threading
import time

import pytest

from support.waiting import eventually


def poll(project, output, *options, **more):
    project.write("output", output)
    before = len(project.events("seen"))
    project.run("watch", "cat output", "--type", "seen", "--once", *options, **more)
    shutil.rmtree(project.folder / ".trueup")  # as in the next CI job
    return project.payloads("seen")[before:]


def test_whole_output_is_an_event_whenever_it_differs_from_the_last(project):
    found = [poll(project, text) for text in ("A\n", "A\n", "B\n", "A\n", "", "A\n")]
    assert [[each["text"][0] for each in new] for new in found] == [
        ["A"],
        [],
        ["B"],
        ["A"],
        [],
        ["A"],
    ]


def test_lines_and_items_are_events_if_the_last_poll_lacked_them(project):
    many = [f"line {number}" for number in range(300)]
    assert len(poll(project, "\r\n".join(many), "--split", "lines")) == 300
    assert poll(project, "\n".join([*many[1:], "new"]), "--split", "lines") == [{"text": "new"}]
    assert poll(project, "\n".join(many), "--split", "lines") == [{"text": "line 0"}]
    assert poll(project, '[{"a": 1, "b": 2}, 3]') == [{"a": 1, "b": 2}, 3]
    assert poll(project, '{"b": 2, "a": 1}\n{"c": 4}\n') == [{"c": 4}]


def test_a_file_is_an_event_once_it_is_stable_and_again_when_it_changes(project):
    project.write("in/a b.pdf", "a")
    growing, done = project.write("in/growing.pdf", ""), threading.Event()

    def grow():
        while not done.wait(0.02):
            growing.write_text(str(time.time()))

    threading.Thread(target=grow).start()
    try:
        assert poll(project, "in/a b.pdf\nin/growing.pdf\n") == [{"path": "in/a b.pdf"}]
    finally:
        done.set()
    assert poll(project, "") == []
    time.sleep(0.1)
    assert poll(project, "in/a b.pdf\nin/growing.pdf\n") == [{"path": "in/growing.pdf"}]
    project.write("in/a b.pdf", "longer")
    assert poll(project, "in/a b.pdf\nin/growing.pdf\n") == [{"path": "in/a b.pdf"}]


def test_a_failure_is_one_event_and_forgets_nothing(project):
    assert poll(project, "1\n", "--split", "json") == [1]
    for _ in range(2):
        assert poll(project, "oops", "--split", "json", status=1) == []
    assert poll(project, "1\n2\n", "--split", "json") == [2]
    project.run("watch", "echo no >&2; exit 1", "-t", "seen", "--once", status=1)
    project.run("watch", "grep absent output", "-t", "seen", "--once", "--ok-exit", "1")
    messages = [payload["error"]["message"] for payload in project.payloads("watch.failed")]
    assert "its output:1: not valid JSON" in messages[0]
    assert messages[1:] == ["It exited with status 1. It said: no"]


def test_a_watch_polls_until_it_is_stopped(project):
    project.write("output", "A")
    with project.background("watch", "cat output", "-t", "seen", "--interval", "50ms") as watch:
        watch.stdout.readline()
        project.write("output", "B")
        eventually(lambda: project.payloads("seen") == [{"text": "A"}, {"text": "B"}])
        watch.terminate()
        assert watch.wait(60) == 0


def test_a_failure_does_not_put_the_command_and_its_token_in_the_log(project):
    project.run("watch", "exit 1 # Bearer ghp_0123456789", "-t", "seen", "--once", status=1)
    assert project.payloads("watch.failed")[0]["watch"] == "seen"
    assert "ghp_" not in project.read("events.jsonl")


@pytest.mark.skipif(sys.platform == "darwin", reason="its disks take only UTF-8 names")
def test_a_file_whose_name_is_not_utf8_does_not_hide_the_others(project):
    for name in (b"inbox/a.pdf", b"inbox/caf\xe9.pdf"):
        project.write(os.fsdecode(name), "text")
    project.run("watch", "find inbox -type f", "-t", "seen", "--once", status=1)
    assert project.payloads("seen") == [{"path": "inbox/a.pdf"}]
    assert "inbox/caf" in project.payloads("watch.failed")[0]["error"]["message"]
