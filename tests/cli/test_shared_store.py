"""The commands, on a store that is named by its URL."""

import json

import pytest

from support.calls import BAD, GOOD, Verdict, recordings, scripted
from support.commands import trueup
from support.postgres import PASSWORD, free_port
from support.provider_server import ProviderServer
from support.shared_stores import query
from trueup import Dag, FileStore, PostgresStore, call_validated
from trueup.cli import main
from trueup.store.receipts import Receipts


@pytest.fixture
def url(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return postgres.database()


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        ended, said = main(list(map(str, arguments))), "".join(capsys.readouterr())
        assert ended == status, said
        assert PASSWORD not in said
        return said

    return run


@pytest.fixture
def folder(tmp_path):
    picture = tmp_path / "picture.png"
    picture.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    caller = scripted([BAD, GOOD, "a cat"], tmp_path / "recordings")
    call_validated(caller, "Score", Verdict)
    caller.call(["What is it?", picture])
    return tmp_path / "recordings"


def entries(store):
    return {name: store.get(name) for name in store.names()}


def test_recordings_go_there_and_back_unchanged_and_receipts_stay(command, folder, url):
    before = entries(FileStore(folder))
    Receipts(FileStore(folder)).claim("once:here", {}).done()
    Receipts(PostgresStore(url)).claim("once:there", {}).done()
    assert "Copied 2 recordings and 1 attachment" in command("cache", "copy", folder, url)
    assert "3 already there" in command("cache", "copy", folder, url)
    command("cache", "copy", url, "back")
    assert entries(FileStore("back")) == before
    assert [receipt.key for receipt in Receipts(PostgresStore(url))] == ["once:there"]
    assert call_validated(scripted([], store=url, mode="replay"), "Score", Verdict).score == 7


def test_a_copy_overwrites_nothing_and_spreads_no_damage(command, folder, url):
    call_validated(scripted(['{"score": 1, "reason": "own"}'], store=url), "Score", Verdict)
    before = entries(PostgresStore(url))
    [other] = [file for file in recordings(folder) if b"a cat" in file.read_bytes()]
    for file in (other, next(folder.glob("attachments/*/*"))):
        file.write_bytes(file.read_bytes()[:-20])
    said = command("cache", "copy", folder, url, status=1)
    assert ("1 different, 2 damaged" in said, other.name in said) == (True, True)
    assert entries(PostgresStore(url)) == before


@pytest.mark.parametrize("way", ["option", "setting", "variable"])
def test_recordings_are_looked_after_in_a_shared_store(
    command, folder, url, way, tmp_path, monkeypatch
):
    command("cache", "copy", folder, url)
    where = ["--store", url] * (way == "option")
    if way == "setting":
        address = PostgresStore(url)
        (tmp_path / "pyproject.toml").write_text(f'[tool.trueup]\nstore = "{address}"\n')
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
    if way == "variable":
        monkeypatch.setenv("TRUEUP_STORE", url)
    rows = command("cache", "list", "--json", *where).splitlines()
    assert len(rows) == 2
    assert "[accepted]" in command("cache", "show", json.loads(rows[0])["key"][:8], *where)
    assert "2 recordings, 0 damaged" in command("cache", "verify", *where)
    assert "`score` as a whole number" in command("lessons", *where)
    assert "PostgreSQL" in command("doctor", *where)
    assert "a cat" in command("report", url, "-o", "-")


def test_a_password_in_the_projects_settings_is_refused(command, url, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f'[tool.trueup]\nstore = "{url}"\n')
    assert "must not hold the password" in command("cache", "list", status=2)


def test_doctor_says_that_the_server_is_away(command, url):
    away = f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/db"
    assert "Cannot reach postgresql://me@" in command("doctor", "--store", away, status=1)


def test_a_call_is_recorded_in_the_store_of_the_environment(url, tmp_path):
    with ProviderServer(["Lima"]) as server:
        call = "call", "Peru?", "-m", "openai/m", "--base-url", server.url
        assert trueup(*call, cwd=tmp_path, env={"TRUEUP_STORE": url}).stdout == "Lima\n"
    again = trueup(*call, "--store", url, "--mode", "replay", cwd=tmp_path)
    assert (again.stdout, again.stderr) == ("Lima\n", "")


def reviewed(url):
    dag = Dag(scripted(lambda _: "a fine draft", store=url), name="flow")
    dag.node("write")(lambda ctx: ctx.call("Write"))
    dag.node("review")(lambda ctx, write: ctx.checkpoint("editor", write))
    dag.node("mail")(lambda ctx, review: ctx.effect("send", lambda: "sent"))
    return dag


def test_a_run_is_seen_approved_and_reported_without_its_code(command, url):
    dag, where = reviewed(url), ("--store", url)
    run_id = dag.run().run_id
    assert f"{run_id}  flow  pending" in command("runs", *where)
    assert f"editor --store {dag.state.store}" in command("runs", "last", *where)
    command("approve", "last", "editor", *where)
    assert dag.resume(run_id).status == "done"
    assert "effect  send  ran" in command("trace", *where)
    assert "a fine draft" in command("report", "-o", "-", *where)


def test_an_unknown_outcome_is_resolved_in_the_shared_store(command, url):
    receipts = Receipts(PostgresStore(url))
    with receipts.claim("once:v1", {}):
        assert "No outcome is unknown" in command("resolve", "--store", url)
    assert f"--once=v1 --store {receipts.store}" in command("resolve", "--store", url)
    command("resolve", "--once=v1", "--store", url, "--action", "done", "--reason", "seen")
    assert receipts.get("once:v1").state == "done"


def test_gc_and_prune_leave_every_receipt(command, url):
    dag = reviewed(url)
    dag.approve(run_id := dag.run().run_id, "editor")
    dag.resume(run_id)
    assert "Removed 1 run" in command("gc", "--keep", 0, "--yes", "--store", url)
    assert "1 recording," in command("cache", "verify", "--store", url)
    prune = "cache", "prune", "--older-than", "0s", "--damaged", "--yes", "--store", url
    assert "Deleted 1 file" in command(*prune)
    assert [receipt.state for receipt in dag.state.receipts] == ["done"]
    folders = query(url, "SELECT DISTINCT split_part(name, '/', 1) FROM trueup_entries ORDER BY 1")
    assert folders == [("effects",), ("receipts",)]
