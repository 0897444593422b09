"""The one contract that every store keeps."""

import multiprocessing
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import diskcache
import pytest

from support.calls import GOOD, VALUE, Verdict, awaited, scripted
from trueup import (
    CorruptRecord,
    DiskCacheStore,
    FileStore,
    PostgresStore,
    aio,
    call_validated,
    try_validated,
)
from trueup.store.copying import copy


@pytest.fixture(params=["files", "durable files", "files without links", "diskcache", "postgres"])
def store(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError("this file system has no hard links")

    if request.param == "files without links":
        monkeypatch.setattr(os, "link", refuse)
    if request.param == "postgres":
        return PostgresStore(request.getfixturevalue("postgres").database())
    if request.param == "diskcache":
        return DiskCacheStore(tmp_path / "store")
    return FileStore(tmp_path / "store", durable=request.param == "durable files")


def test_a_swap_changes_only_what_it_expects(store):
    large = os.urandom(300_000)
    assert store.get("a/x") is None
    assert not store.swap("a/x", b"other", b"one")
    assert store.swap("a/x", None, b"")
    assert not store.swap("a/x", None, b"two")
    assert store.swap("a/x", b"", large)
    assert not store.swap("a/x", b"other", None)
    assert store.get("a/x") == large
    assert store.swap("a/x", large, None)
    assert (store.get("a/x"), list(store.names())) == (None, [])


def test_names_are_listed_by_prefix(store):
    for name in ("a/x1", "a/x2", "a/y", "ab/c/z"):
        store.swap(name, None, b"1")
    assert sorted(store.names("a/x")) == ["a/x1", "a/x2"]
    assert sorted(store.names("a")) == sorted(store.names()) == ["a/x1", "a/x2", "a/y", "ab/c/z"]
    assert list(store.names("none/")) == []


def count_up(store):
    def add_one(_):
        while not store.swap("n", old := store.get("n"), b"%d" % (int(old or 0) + 1)):
            pass

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add_one, range(10)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_write_is_lost_between_processes_and_threads(store):
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=count_up, args=(store,)) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert store.get("n") == b"30"


def test_sync_and_async_calls_share_recordings(store):
    caller = scripted([GOOD, GOOD], store=store)
    sync, concurrent = call_validated, awaited(aio.call_validated)
    for prompt, first, second in [("One", sync, concurrent), ("Two", concurrent, sync)]:
        assert first(caller, prompt, Verdict) == second(caller, prompt, Verdict) == VALUE


def test_git_sees_nothing_but_the_entries(tmp_path):
    store = FileStore(tmp_path / "recordings")
    assert store.swap("a/x", None, b"1")
    assert store.swap("a/x", b"1", b"2")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["git", "status", "--short", "-uall"], cwd=tmp_path, text=True)
    assert listed == "?? recordings/a/x\n"


def test_a_store_that_cannot_be_read_is_a_typed_failure():
    class Down:
        def get(self, *_):
            raise RuntimeError("the database is down")

        swap = names = get

    error = try_validated(scripted([], store=Down()), "Score", Verdict).error
    assert (error.kind, "the database is down" in str(error)) == ("store", True)


def test_the_disk_cache_stays_near_its_size(tmp_path):
    store = DiskCacheStore(tmp_path, size_limit=1_000_000)
    for number in range(60):
        store.swap(f"{number}", None, os.urandom(100_000))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.val")) <= 1_100_000
    assert store.get("0") is None


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_the_disk_cache_never_unpickles(tmp_path):
    trap = Trap(str(tmp_path / "sprung"))
    with diskcache.Cache(tmp_path / "store") as cache:
        cache["planted"], cache[trap] = trap, b"1"
    store = DiskCacheStore(tmp_path / "store")
    assert list(store.names()) == ["planted"]
    with pytest.raises(CorruptRecord, match="pickle"):
        store.get("planted")
    assert not os.path.exists(trap.path)


def test_a_copy_reports_a_name_that_a_broken_link_has_taken(tmp_path):
    for folder in "ab":
        scripted(["Lima"], tmp_path / folder).call("Peru?")
    [file] = (tmp_path / "b").glob("*/*.json")
    file.unlink()
    file.symlink_to("gone")
    [copied] = copy(FileStore(tmp_path / "a"), FileStore(tmp_path / "b"))
    assert (copied.outcome, file.name in copied.fault) == ("different", True)
