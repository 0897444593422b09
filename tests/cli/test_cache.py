import json
import time

import pytest

from support.calls import BAD, GOOD, Verdict, recordings, scripted
from support.commands import trueup
from trueup import Attachment, try_validated

OLD, SHARED = Attachment(b"only in the old one"), Attachment(b"in both")


@pytest.fixture
def keys(tmp_path, monkeypatch):
    rejected = [f"[{BAD}, {BAD}]", '[{"score": 1}]', f"[{GOOD}]"]
    caller = scripted([*rejected, BAD, GOOD], tmp_path / "tests" / "recordings")
    with monkeypatch.context() as patch:
        long_ago = time.gmtime(time.time() - 40 * 86400)
        patch.setattr(time, "gmtime", lambda *_: long_ago)
        old = try_validated(caller, ["Old \x1b[31m", OLD, SHARED], list[Verdict])
    return old.key, try_validated(caller, ["New", SHARED], Verdict).key


@pytest.fixture
def run(tmp_path):
    return lambda *arguments: trueup(*arguments, cwd=tmp_path)


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_list_and_show(run, keys):
    listed = rows(run("cache", "list", "--json"))
    assert [(row["key"], row["attempts"]) for row in listed] == [(keys[0], 3), (keys[1], 2)]
    table, shown = run("cache", "list").stdout, run("cache", "show", keys[0][:8]).stdout
    assert keys[1][:12] in table
    assert all(fact in shown for fact in ("[attempt 3", "[rejected]", "[1].score", "[accepted]"))
    assert "\x1b" not in table + shown
    assert rows(run("cache", "show", keys[1], "--json"))[0]["format"] == 1
    assert run("cache", "show", "nothing").returncode == 2


def test_prune_says_what_it_will_delete_and_deletes_only_that(run, keys, tmp_path):
    folder = tmp_path / "tests" / "recordings"
    (folder / "notes.json").write_text("mine")
    told = run("cache", "prune", "--older-than", "30d").stdout
    assert [name in told for name in (*keys, OLD.digest, SHARED.digest)] == [
        True,
        False,
        True,
        False,
    ]
    assert run("cache", "prune", "--older-than", "30", "--yes").returncode == 2
    assert len(recordings(folder)) == 2
    assert "Deleted 2 files" in run("cache", "prune", "--older-than", "30d", "--yes").stdout
    left = {
        path.stem for path in folder.rglob("*") if path.is_file() and ".scratch" not in path.parts
    }
    assert left == {keys[1], SHARED.digest, "notes"}


def test_verify_names_damage_and_prune_removes_it(run, keys, tmp_path):
    folder = tmp_path / "tests" / "recordings"
    assert run("cache", "verify").returncode == 0
    (folder / keys[0][:2] / f"{keys[0]}.json").write_text("{")
    next(folder.rglob(OLD.digest)).write_text("changed")
    done = run("cache", "verify")
    assert (done.returncode, keys[0] in done.stdout, OLD.digest in done.stdout) == (1, True, True)
    run("cache", "prune", "--damaged", "--yes")
    assert run("cache", "verify").stdout == "1 recording, 0 damaged\n"


def test_lessons_counts_rejections_by_type_field_and_error(run, keys):
    found = rows(run("lessons", "--json"))
    assert [(row["count"], row["type"], row["field"], row["error"]) for row in found] == [
        (1, "Verdict", "score", "int_parsing"),
        (1, "list[Verdict]", "[].reason", "missing"),
        (1, "list[Verdict]", "[].score", "int_parsing"),
    ]
    assert "Write `score` as a whole number" in run("lessons").stdout


def test_a_missing_folder_is_named(run):
    done = run("cache", "list", "-d", "nowhere")
    assert (done.returncode, "nowhere" in done.stderr) == (2, True)
