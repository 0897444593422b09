import shutil
import threading
import time

from support.event_projects import eventually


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
