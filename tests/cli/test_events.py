import json
import os
import pty
import resource
import subprocess

import pytest

from support.commands import python
from support.event_projects import Project, line


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_dispatch_starts_without_the_heavy_imports(project):
    program = "import sys; from trueup.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    env = {"OPENAI_API_KEY": "sk-0123456789abcdef"}
    loaded = python(
        "-c", program, "dispatch", "-t", "a.b", cwd=project.folder, env=env
    ).stdout.split()
    assert loaded[0] == project.events()[0].id
    assert not {"pydantic", "typing", "sqlite3", "shutil", "urllib.parse", "logging"} & set(loaded)


def test_dispatch_takes_json_as_people_save_it(project):
    project.run("dispatch", "--type", "a", stdin='\ufeff{\r\n "n": 1\r\n}\r\n')
    project.run("dispatch", "--type", "a", "--lines", stdin='\ufeff{"n": 2}\r\n\r\n"\u2028"')
    for _ in range(2):
        assert project.run("dispatch", "-t", "a", "[3]", "--id", "key").stdout == "key\n"
    project.run("dispatch", "--type", "a", env={"TRUEUP_LOG": "other.jsonl"})
    assert project.payloads() == [{"n": 1}, {"n": 2}, "\u2028", [3]]
    assert json.loads(project.read("other.jsonl"))["payload"] == {}


@pytest.mark.parametrize(
    ("stdin", "options", "cause"),
    [
        ('{\n "a": 1,\n b}', [], "standard input:3: not valid JSON"),
        ("{}\n{}", [], "add --lines"),
        ("{}\n{}\nnope", ["--lines"], "standard input:3: not valid JSON"),
        ('{"a": 1, "a": 2}', [], "'a' is there twice"),
        ("", [""], "no JSON in the payload argument"),
        ("NaN", [], "NaN is not a JSON value"),
        ("[" * 100_000, [], "100 levels"),
        (" " * (17 << 20), [], "Put the data in a file"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_and_nothing_is_dispatched(project, stdin, options, cause):
    assert cause in project.run("dispatch", "-t", "a", *options, stdin=stdin, status=2).stderr
    assert not project.path.exists()


def test_a_full_disk_acknowledges_nothing_and_harms_nothing(project):
    project.log.dispatch("a", 1)
    room = project.path.stat().st_size + 40
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    full = project.spawn(
        *("-B", "-m", "trueup", "dispatch", "-t", "a", "2"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        **pipes,
    )
    printed, said = full.communicate()
    assert (full.returncode, printed) == (9, "")
    assert "events.jsonl: File too large. Earlier events are safe" in said
    project.log.dispatch("a", 3)
    listed = project.run("events")
    assert [json.loads(text)["payload"] for text in listed.stdout.splitlines()] == [1, 3]
    assert "events.jsonl:2: skipped this line: it is torn" in listed.stderr


def test_on_a_terminal_a_thread_is_a_tree_of_inert_text(project):
    root = project.log.dispatch("doc.received", {"text": "\x1b[2J\x9b"})
    project.log.dispatch("doc.noted", parent=project.log.dispatch("doc.read", parent=root.id).id)
    project.log.dispatch("doc.filed", thread=root.id)
    master, terminal = pty.openpty()
    assert project.spawn("-m", "trueup", "events", "--thread", root.id, stdout=terminal).wait() == 0
    shown = os.read(master, 1 << 16).decode()
    os.close(master), os.close(terminal)
    starts = ["doc.received", "├─ doc.read", "│  └─ doc.noted", "└─ doc.filed"]
    assert all(row[21:].startswith(s) for row, s in zip(shown.splitlines(), starts, strict=True))
    assert not {"\x1b", "\x9b"} & set(shown)


def test_follow_prints_what_is_there_and_then_what_comes(project):
    root = project.log.dispatch("doc.received")
    with project.background("events", "--type", "doc.*", "--thread", root.id, "--follow") as reader:
        assert json.loads(reader.stdout.readline()) == root.as_dict()
        project.log.dispatch("doc.received")
        project.log.dispatch("mail.sent", thread=root.id)
        later = project.log.dispatch("doc.filed", thread=root.id)
        assert json.loads(reader.stdout.readline()) == later.as_dict()


def test_status_shows_lag_and_failures_and_a_dry_run_changes_nothing(project):
    project.step("grep good", "Is it {{.payload.word}}?")
    project.step("cat", name="idle")
    project.log.dispatch_many("job.sent", [{"word": "good"}, {"word": "bad"}])
    project.consume(status=1)
    project.append(line("late", payload={"word": "late"}) + line("blank"))
    before = project.path.read_bytes()
    shown = project.run("consume", "-c", "step.yaml", "--dry-run", status=1).stdout
    assert shown.startswith(
        "--- job.sent late\nIs it late?\n--- job.sent blank\nwould fail: template"
    )
    table = project.run("status", ".", status=1).stdout.splitlines()
    assert [row.split() for row in table[1:3]] == [
        ["idle", "4", "0", "0", "0", "0", "2026-03-04T10:00:00"],
        ["step", "2", "0", "0", "1", "1", "2026-03-04T10:00:00"],
    ]
    (data,) = map(json.loads, project.run("status", "--json", status=1).stdout.splitlines())
    assert data["failures"][0]["id"] == project.events("job.failed")[0].id == table[5].split()[0]
    assert project.path.read_bytes() == before


def test_a_faulty_consumer_file_touches_no_event(project):
    project.write("step.yaml", "source: {types: [a]}\nuniform: {promt: x}\nretries: -1\n")
    said = project.consume(status=2).stderr
    assert "step.yaml:2: Unknown key 'promt'" in said
    assert "step.yaml:3: retries" in said
    project.write("step.yaml", "source: {types: [a]}\n")
    assert "[tool.trueup]" in project.consume(status=2).stderr
    assert "There is no log" in project.run("events", status=2).stderr
