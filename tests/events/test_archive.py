import gzip
import json
import shutil
import threading
from collections import Counter

from support.event_projects import line
from support.waiting import eventually


def archived(project):
    files = project.folder.glob("events.jsonl.archive/*.gz")
    return [
        json.loads(text) for f in files for text in gzip.decompress(f.read_bytes()).splitlines()
    ]


def test_only_finished_threads_move_and_nothing_of_them_runs_again(project):
    log, watch = project.log, ("watch", "echo same", "-t", "seen", "--once")
    handle = log.consumer("job.sent", name="a", done="job.done")(lambda event: 1 / event.payload)
    weekly = log.consumer("news", name="weekly", window="7d")(lambda event: None)
    project.run(*watch)
    project.append(line("old news", "news") + b"not an event\n")
    for id, type, payload in ("good", "job.sent", 1), ("bad", "job.sent", 0), ("new", "news", 0):
        log.dispatch(type, payload, id=id)
    handle.run(once=True), weekly.run(once=True)
    log.dispatch("job.sent", 1, id="pending")
    before = project.path.read_bytes()
    assert "Moved 1 thread " in project.run("archive").stdout  # only one is a week old
    project.run("archive", "--older-than", "0")
    assert {event.thread for event in project.events("*")} == {"bad", "new", "pending"}
    assert b"not an event\n" in project.path.read_bytes()
    everything = {event["id"] for event in archived(project)} | {
        e.id for e in project.events("*", "_*")
    }
    assert everything >= {
        json.loads(text)["id"] for text in before.splitlines() if text[:1] == b"{"
    }
    shutil.rmtree(project.folder / ".trueup")
    project.append(before)  # a parallel job's copy
    log.dispatch("job.sent", 1, id="good")
    assert project.run(*watch).stdout == ""
    assert (handle.run(once=True).done, weekly.run(once=True).done) == (1, 0)
    assert project.path.stat().st_mode & 0o777 == 0o600


def test_writers_consumers_and_followers_carry_on_through_an_archive(project):
    stop, quiet, sent, handled = threading.Event(), threading.Event(), [], []
    handle = project.log.consumer("job.sent", name="a")(lambda event: handled.append(event.id))
    handle.run(once=True)

    def write():
        while not quiet.wait(0.003):
            sent.append(project.log.dispatch("job.sent").id)

    threads = [threading.Thread(target=f) for f in (write, write, lambda: handle.run(stop=stop))]
    with project.background("events", "--follow", "--type", "end") as follower:
        [thread.start() for thread in threads]
        try:
            for _ in range(3):
                project.run("archive", "--older-than", "0")
            quiet.set()
            [thread.join() for thread in threads[:2]]
            eventually(lambda: len(handled) >= len(sent))
        finally:
            quiet.set(), stop.set()
            [thread.join() for thread in threads]
        last = project.log.dispatch("end")
        assert json.loads(follower.stdout.readline())["id"] == last.id
    assert Counter(handled) == Counter(sent)
    moved = [event["id"] for event in archived(project) if event["type"] == "job.sent"]
    assert moved
    assert Counter(moved + [event.id for event in project.events("job.sent")]) == Counter(sent)
