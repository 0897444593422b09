"""Events cross between real daemons and servers, whatever happens to either."""

import json
import shutil

from support.commands import trueup
from support.event_projects import line
from support.nats_sites import PASSWORD, converge, end
from support.waiting import eventually
from trueup.events.envelope import MAX_LINE, encode
from trueup.events.mesh.wire import subject

AWKWARD = ["a.b c", "*", ">", "é/☃", 'q"\\', "Nats-Msg-Id: x", "x" * 200]


def state(host, *more):
    done = trueup("status", "--json", *more, cwd=host.folder, env=host.env)
    return json.loads(done.stdout.splitlines()[-1])["mesh"]


def send(host, *messages):
    """As a daemon of the host's site would, or a faulty one."""

    async def publish(client):
        for to, data in messages:
            await client.jetstream().publish(to, data)

    eventually(lambda: state(host)["connected"])
    host.server.use(publish)


def test_any_event_that_fits_a_log_crosses_in_order(mesh):
    a, b = mesh.pair()
    for id in AWKWARD:
        a.log.dispatch("job.sent", {"id": id}, id=id, thread=id)
    room = MAX_LINE - len(encode(a.log.dispatch("job.sent", "")))
    a.log.dispatch_many("job.sent", ["x" * room] * 5)
    deep = json.loads("[" * 150 + "]" * 150)
    a.append(line("too-deep", payload=deep))
    a.log.dispatch_many("job.sent", [PASSWORD, *range(300)])
    b.log.dispatch("note.sent")

    eventually(lambda: b.path.stat().st_size > 5 * MAX_LINE)
    eventually(lambda: len(b.ids("job.sent")) == len(AWKWARD) + 307 and a.ids("note.sent"))
    assert b.ids("job.sent") == [id for id in a.ids("job.sent") if id != "too-deep"]
    assert b.payloads("job.sent")[-302:] == ["x" * room, "[redacted]", *range(300)]
    assert {event.site for event in b.events("job.sent")} == {"a"}
    (report,) = eventually(lambda: state(a)["skipped"])
    assert "'too-deep', which stays here" in report["message"]
    assert (a.repeated_ids(), b.repeated_ids(), state(a)["conflicts"]) == (0, 0, [])
    a.bridge.terminate()
    assert a.bridge.wait() == 0
    assert "No daemon" in state(a)["problem"]


def test_sites_that_are_apart_take_events_and_report_a_clash_of_ids(mesh):
    a, b = mesh.site("a"), mesh.site("b", start=False)
    a.join("b"), b.join("a")
    for host in a, b:
        through = "--log", "unix:.trueup/events.jsonl/daemon.sock"
        host.run("dispatch", "-t", "job.sent", "--id", "same", "1", *through)
        host.log.dispatch("job.sent", host.server.name, id="clash")
        host.log.dispatch("job.sent")
    down = state(b, *through)
    assert (down["connected"], down["unsent"]) == (False, 3)
    assert "Cannot reach" in down["problem"]
    assert "b: out of reach" in a.run("status").stdout

    b.server.start()
    for host, other in ("a", "b"), ("b", "a"):
        here = {"a": a, "b": b}[host]
        eventually(lambda here=here: len(here.ids("job.sent")) == 4)
        assert here.payloads("job.sent")[:2] == [1, host]
        (conflict,) = eventually(lambda here=here: here.payloads("_conflict"))
        assert (conflict["id"], conflict["other"]["payload"]) == ("clash", other)
    eventually(lambda: "b: 0 to import" in a.run("status").stdout)
    shown = a.run("status").stdout
    assert "0 lines to send" in shown
    assert "conflicts: 1" in shown
    assert PASSWORD not in shown + a.output + b.output + b.read("events.jsonl")


def test_wiped_stores_lost_cursors_and_archives_lose_and_double_nothing(mesh):
    a, b = mesh.pair()
    a.step("cat")
    b.log.dispatch_many("job.sent", range(20))
    a.consume()
    converge(a, b)
    early = a.everything()

    b.server.relay.stop()
    unsent = b.log.dispatch("note.sent")
    assert "Moved 21 threads" in b.run("archive", "--older-than", "0").stdout
    end(b.bridge), b.server.kill()
    shutil.rmtree(b.server.folder / "store")
    shutil.rmtree(b.folder / ".trueup")
    late = b.log.dispatch_many("note.sent", range(3))
    b.server.relay.start(), b.server.start(), b.join("a")
    notes = [event.id for event in (unsent, *late)]
    eventually(lambda: a.ids("note.sent") == notes)

    a.server.kill()
    shutil.rmtree(a.server.folder / "store")
    last = a.log.dispatch("note.sent")
    a.server.start()
    eventually(lambda: last.id in b.ids())
    assert [*b.everything()] == [*notes[1:], last.id]

    c = mesh.site("c").join("a", "b")
    converge(a, c)
    assert c.everything().keys() == {*early, *notes, last.id}
    end(a.bridge), a.join("b", "c")
    newest = c.log.dispatch("note.sent")
    eventually(lambda: newest.id in a.ids())
    assert (b.repeated_ids(), a.ids("_conflict"), b.ids("_conflict")) == (0, [], [])


def test_a_store_or_a_log_that_goes_back_in_time_is_filled_again(mesh):
    a, b = mesh.pair()
    a.log.dispatch("job.sent")
    converge(a, b)
    store, backup = a.server.folder / "store", a.server.folder / "backup"
    shutil.copytree(store, backup)
    a.log.dispatch_many("job.sent", range(10))
    converge(a, b)
    a.server.kill()
    shutil.rmtree(store), backup.rename(store)
    a.log.dispatch("job.sent")
    a.server.start()
    converge(a, b)

    b.log.dispatch("job.sent")
    converge(a, b)
    end(b.bridge), b.path.unlink(), b.join("a")
    converge(a, b)
    assert len(b.ids("job.sent")) == 13


def test_what_is_not_an_event_is_reported_and_skipped(mesh):
    a, b = mesh.pair()
    bad = [
        (subject("b", "1", "1"), b"\xff{"),
        (subject("b", "2", "2"), b""),
        (subject("b", "other", "other"), line("3").strip()),
        (subject("b", "4", None), line("4", "_archived", payload={"ids": ["good"]}).strip()),
        (subject("b", "5", "5"), line("5", time='2026-03-04"10:00:00Z').strip()),
        (subject("b", "6", None), line("6", "_homed", payload=[]).strip()),
        ("ev.b.x", b"[]"),
    ]
    a.log.dispatch("job.sent", id="deep")
    clash = line("deep", payload=json.loads("[" * 100 + "]" * 100)).strip()  # too deep to quote
    good = subject("b", "good", "good"), line("good").strip()
    send(b, *bad, (subject("b", "deep", "deep"), clash), good)
    eventually(lambda: a.ids("job.sent") == ["deep", "good"] and a.ids("_conflict"))
    eventually(lambda: len(a.ids("_skipped")) == len(bad))
    assert "from the site b: it is not UTF-8" in a.run("status").stdout


def test_an_event_waits_for_its_parent_and_holds_up_only_its_thread(mesh):
    a, b = mesh.site("a").join("b"), mesh.site("b").join("a")

    def message(id, thread, parent=None):
        return subject("b", id, thread), line(id, thread=thread, parent=parent).strip()

    send(b, message("child", "t", "t"), message("next", "t"), message("free", "free"))
    eventually(lambda: state(a)["waiting"] == 2 and a.ids() == ["free"])
    end(a.bridge), a.join("b")  # what waited in memory is read again
    a.log.dispatch("job.sent", id="t")
    eventually(lambda: a.ids() == ["free", "t", "child", "next"])

    impatient = "from trueup.events.mesh import imports; imports.PARENT_WAIT = 0.5; import trueup"
    end(a.bridge), a.join("b", program=("-c", f"{impatient}.cli; trueup.cli.main()"))
    send(b, message("orphan", "u", "never"))
    eventually(lambda: "orphan" in a.ids())
    assert "'orphan' goes in without its parent 'never'" in a.output
