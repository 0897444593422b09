import json
import threading
import time

import pytest

from support.flows import make_dag, snapshot, with_items, write
from trueup import Dag
from trueup.evals import Prompted, Variant, bench
from trueup.flow import OutputConflict


def writer(root, files, **options):
    dag = Dag(root=root, **options)
    for number, path in enumerate(files):
        dag.node(f"n{number}")(lambda ctx, path=path: str(ctx.write(path, files[path])))
    return dag


def test_model_data_alone_writes_nothing(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("a")(lambda: {"files": {"out.txt": "x"}, "path": "out.txt"})
    assert dag.run().status == "done"
    assert [path.name for path in tmp_path.iterdir()] == [".trueup"]


@pytest.mark.parametrize("cache", ["off", "auto"])
def test_a_deleted_output_comes_back(tmp_path, cache):
    dag, out = Dag(root=tmp_path), tmp_path / "out/deep"

    @dag.node(cache=cache)
    def files(ctx):
        for name, content in {"text": "é\n", "bytes": b"\xff", "data": {"a": 1}}.items():
            ctx.write(f"out/deep/{name}", content)

    dag.run()
    before = snapshot(out)
    (out / "bytes").unlink()
    assert dag.run().latest["files"].get("cache", {}).get("hit", False) == (cache == "auto")
    assert snapshot(out) == before
    assert json.loads((out / "data").read_text()) == {"a": 1}
    assert (out / "text").read_bytes() + (out / "bytes").read_bytes() == b"\xc3\xa9\n\xff"


def test_a_reader_never_sees_half_a_file_and_the_mode_is_kept(tmp_path):
    files, path = {"big": "a" * 2_000_000}, tmp_path / "big"
    dag, sizes, stop = writer(tmp_path, files), set(), threading.Event()
    dag.run()
    path.chmod(0o750)

    def watch():
        while not stop.is_set():
            sizes.add(len(path.read_bytes()))

    (watcher := threading.Thread(target=watch)).start()
    for letter in "bcdef":
        files["big"] = letter * 2_000_000
        dag.run()
    stop.set()
    watcher.join()
    assert (sizes, path.read_text()[0], path.stat().st_mode & 0o777) == ({2_000_000}, "f", 0o750)


@pytest.mark.parametrize("second", ["./out/../out/é.md", "OUT/É.md", "link/é.md", "out/e\u0301.md"])
def test_one_producer_owns_a_path(tmp_path, second):
    (tmp_path / "link").symlink_to("out")
    dag = writer(tmp_path, {"out/é.md": "first", second: "second"})
    for _ in range(2):
        with pytest.raises(OutputConflict, match=r"n1 cannot write.*n0 writes out/é\.md"):
            dag.run(workers=1)
        assert list(snapshot(tmp_path / "out").values()) == [b"first"]


def test_two_items_cannot_share_a_path(tmp_path):
    dag = Dag(root=tmp_path)
    with_items(dag, list(range(8)))
    dag.map("each", over="items")(lambda item, ctx: ctx.write("same", str(item)) and None)
    with pytest.raises(OutputConflict) as caught:
        dag.run()
    assert len(dag.get_run(caught.value.run_id).failures) == 7


def test_ownership_lasts_between_runs_and_workflows(tmp_path):
    dag = writer(tmp_path, {"a": "first", "./a": "second"}, name="mine")
    dag.run("n0")
    with pytest.raises(OutputConflict, match="belongs to n0 of the workflow 'mine'"):
        dag.run("n1")
    other = writer(tmp_path, {"a": "third"}, name="other")
    with pytest.raises(OutputConflict, match="Delete it to hand it over"):
        other.run()
    (tmp_path / "a").unlink()
    assert other.run().status == "done"


@pytest.mark.parametrize(
    "path", ["../x", "{outside}/x", "away/x", ".", ".trueup/x", ".git/hooks/x", "a\0b", "folder"]
)
def test_a_path_outside_the_root_or_in_its_state_is_refused(tmp_path, path):
    (root := tmp_path / "root").mkdir()
    (root / "folder").mkdir()
    (root / "away").symlink_to(tmp_path)
    with pytest.raises(OutputConflict, match="n0 cannot write"):
        writer(root, {path.format(outside=tmp_path): "text"}).run()
    assert not list(tmp_path.rglob("x"))


def test_what_a_person_wrote_or_edited_is_never_replaced(tmp_path):
    files, path = {"report.md": "one"}, tmp_path / "report.md"
    dag = writer(tmp_path, files)
    for deed in ("wrote it, not this workflow", "edited it"):
        path.write_text("mine")
        with pytest.raises(OutputConflict, match=deed) as caught:
            dag.run()
        assert path.read_text() == "mine"
        path.unlink()
        assert dag.resume(caught.value.run_id).status == "done"
    files["report.md"] = "two"
    dag.run()
    assert path.read_text() == "two"
    path.write_text("one, but by hand")
    with pytest.raises(OutputConflict):
        dag.run()


def test_gc_removes_only_what_no_kept_run_uses(tmp_path):
    write(tmp_path, {"notes.txt": "mine", ".trueup/recordings/README": "mine"})
    dag, requests = make_dag(tmp_path)

    @dag.node(cache="auto")
    def text(ctx):
        return ctx.call(f"prompt {ctx.params['n']}")

    @dag.node
    def out(text, ctx):
        ctx.write(f"out/{ctx.params['n']}", text)
        ctx.effect("first", int, once="ever")
        return ctx.params["n"] or ctx.checkpoint("go")

    pending, old, new = (dag.run(params={"n": n}) for n in range(3))
    before = snapshot(tmp_path)
    swept = dag.gc(keep=1)
    assert (swept.runs, swept.results, swept.recordings) == ([old.run_id], 1, 1)
    removed = {
        str(path.relative_to(tmp_path)) for path in before.keys() - snapshot(tmp_path).keys()
    }
    assert {name.split("/")[1] for name in removed} == {"runs", "logs", "results", "recordings"}
    assert ".trueup/recordings/README" not in removed
    assert not (tmp_path / ".trueup/logs" / old.run_id).exists()
    assert [run.run_id for run in dag.runs()] == [new.run_id, pending.run_id]
    dag.approve(pending.run_id, "go")
    assert dag.resume(pending.run_id).status == dag.run(params={"n": 2}).status == "done"
    assert len(requests) == 3


def test_gc_leaves_a_cache_dir_and_other_workflows_alone(tmp_path):
    mine, _ = make_dag(tmp_path, caller={"cache_dir": tmp_path / "kept"}, name="mine")
    other, requests = make_dag(tmp_path, name="other")
    for dag in (mine, other):
        dag.node("a")(lambda ctx: ctx.call("hello"))
        dag.run()
    before = snapshot(tmp_path / "kept")
    assert len(mine.gc(keep=0).runs) == 1
    other.run()
    assert (snapshot(tmp_path / "kept"), len(requests), len(other.runs())) == (before, 1, 2)


def test_gc_keeps_what_experiments_paid_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dag, requests = make_dag(tmp_path, lambda _: "true")
    variants = [Variant("model", Prompted(dag.caller, "{{text}}", bool))]
    later = time.time() + 60
    for _ in range(2):
        bench(variants, [{"text": "urgent?"}], lambda example, output: output)
        monkeypatch.setattr(time, "time", lambda: later)
        assert dag.gc().recordings == 0
    assert len(requests) == 1
