"""A consumer runs in one place, and treats imported events as it does local ones."""

import pytest

from support.event_projects import line
from support.nats_sites import converge, end
from support.waiting import eventually

EFFECT = 'echo "$TRUEUP_PARENT" >> ../effects'


def test_a_consumer_started_at_two_sites_runs_at_one_until_it_is_moved(mesh):
    a, b = mesh.site("a"), mesh.site("b")
    b.server.relay.stop()
    a.join("b"), b.join("a")
    runs = {}
    for host in a, b:
        host.step(EFFECT)
        host.log.dispatch_many("job.sent", range(3))
        runs[host] = host.follow()
    eventually(lambda: a.ids("_wanted") and b.ids("_wanted"))
    assert not (mesh.folder / "effects").exists()

    b.server.relay.start()
    (other,) = eventually(lambda: [host for host, run in runs.items() if run.poll()])
    (home,) = runs.keys() - {other}
    assert runs[other].returncode == 9
    assert f"has its home at the site {home.server.name}" in other.output
    eventually(lambda: len(other.ids("job.done")) == 6)

    home.server.kill()  # at home, it needs only its log
    home.log.dispatch("job.sent")
    eventually(lambda: len(home.ids("job.done")) == 7)
    home.server.start()
    converge(a, b)
    assert "0 done" in other.consume("step.yaml", "--move-here").stderr
    assert runs[home].wait() == 9
    assert "has moved to" in home.output
    other.log.dispatch("job.sent")
    assert "1 done" in other.consume().stderr
    assert sorted(a.read("../effects").split()) == sorted(other.ids("job.sent"))
    assert f"step runs at the site {other.server.name}" in home.run("status").stdout


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_consumer_that_is_moved_in_a_step_ends_it_before_the_new_home_begins(mesh, is_shared):
    a, b = mesh.pair()
    for host in a, b:
        host.step(f"{EFFECT}; until [ -e ../go ]; do sleep 0.05; done")
    sent = [event.id for event in a.log.dispatch_many("job.sent", range(5))]
    old = a.follow("step.yaml", *["--nats", a.server.url] * is_shared)
    eventually(lambda: b.ids("_started"))
    new = b.follow("step.yaml", "--move-here")
    eventually(lambda: len(a.ids("_wanted")) == 2)
    assert len(b.ids("_homed")) == 1
    a.write("../go", "")
    assert old.wait(60) == 9
    eventually(lambda: len(a.ids("job.done", "job.failed")) == 5)
    # A shared outcome is in the stream first, from where the daemon may be the one to bring it.
    sites = sorted(event.site for event in a.events("job.done"))
    assert sites == [*"bbbb", "local"] or (is_shared and sites == [*"abbbb"])
    assert sorted(a.read("../effects").split()) == sorted(sent)
    assert (new.poll(), a.ids("_conflict"), b.ids("_conflict")) == (None, [], [])


def test_a_home_log_that_goes_back_in_time_or_is_lost_repeats_no_step(mesh):
    a = mesh.site("a")
    a.step(EFFECT)
    a.join().consume()
    a.log.dispatch_many("job.sent", range(3))
    older = a.path.read_bytes()
    a.consume()
    eventually(lambda: "0 lines to send" in a.run("status").stdout)
    end(a.bridge), a.path.write_bytes(older)
    running = a.follow()
    eventually(lambda: "lacks events that it once sent" in a.output)
    a.join().log.dispatch("job.sent")
    eventually(lambda: len(a.ids("job.done")) == 4)
    eventually(lambda: "0 lines to send" in a.run("status").stdout)

    end(running), a.path.unlink()  # under its daemon
    eventually(lambda: a.path.exists() and a.ids("_joined"))
    assert "0 done" in a.consume("step.yaml", "--move-here").stderr
    assert "moves without word from the site a" in a.output
    assert sorted(a.read("../effects").split()) == sorted(a.ids("job.sent"))


def test_a_redrive_of_what_the_home_has_archived_still_gets_an_outcome(mesh):
    a, b = mesh.pair()
    a.step("exit 1")
    job = a.log.dispatch("job.sent")
    a.consume(status=1)
    eventually(lambda: b.ids("job.failed"))
    a.run("archive", "--older-than", "0", "--failed")
    a.follow()
    b.log.redrive(job.id)
    eventually(lambda: b.kinds("job.failed") == ["command", "archived"])
    assert [each.pending for each in b.log.status()] == [0]


def test_a_log_joins_only_while_no_consumer_runs_and_old_answers_stand(mesh):
    a, b = mesh.site("a"), mesh.site("b")
    a.step(EFFECT), b.step(EFFECT)
    a.log.dispatch_many("job.sent", range(5))
    running = a.follow()
    eventually(lambda: len(a.ids("job.done")) == 5)
    assert "Stop it while" in a.run("daemon", *a.mesh_options("b"), status=9).stderr
    running.terminate(), running.wait()
    a.join("b"), b.join("a")
    assert "0 done" in b.consume().stderr
    assert len(a.read("../effects").split()) == 5

    # A site comes later, whose own consumers answered its events long after they were sent.
    c = mesh.site("c")
    for host in b, c:
        host.step(EFFECT)
        host.step(EFFECT, name="pair", join={"count": 2}, lifecycle={})
    b.log.dispatch_many("job.sent", range(2), thread="t")
    b.follow(), b.follow("pair.yaml")
    eventually(lambda: len(b.ids("job.done")) == 7 and b.ids("_finished"))
    c.log.dispatch_many("job.sent", range(2), thread="u")
    c.log.dispatch_many("note.sent", ["x" * 20_000] * 1000)
    c.consume(), c.consume("pair.yaml")
    before = a.read("../effects")
    end(b.bridge), b.join("a", "c"), c.join("a", "b")
    eventually(lambda: len(b.ids("job.done", "_finished")) == 11)
    assert {event.site for event in b.events("job.done", "_finished")} == {"a", "local", "c"}
    assert a.read("../effects") == before


def test_loops_redrives_joins_windows_and_watches_work_across_sites(mesh):
    a, b = mesh.pair()

    def step(host, name, types, done, run="cat", **more):
        host.step(run, name=name, source={"types": types}, lifecycle={"done": done}, **more)
        return host.follow(f"{name}.yaml")

    step(a, "ping", ["ball.pong"], "ball.ping", "echo", limits={"hops": 4})
    step(b, "pong", ["ball.ping"], "ball.pong", "echo", limits={"hops": 4})
    step(a, "picky", ["job.sent"], "job.done", "cat mended")
    step(a, "both", ["part.*"], "parts.met", "echo", join={"count": 2, "timeout": "1h"})
    step(a, "digest", ["old.news"], "digest.made", prompt="{{len .events}}", window="1d")
    eventually(lambda: len(b.ids("_subscribed")) == 5)

    b.append(line("left", "part.left", thread="t"))  # sent long ago, by its time
    b.append(line("news-1", "old.news"))
    eventually(lambda: "news-1" in a.ids())
    b.append(line("news-2", "old.news"))
    b.log.dispatch("ball.pong")
    job = b.log.dispatch("job.sent")
    eventually(lambda: b.ids("job.failed") and b.ids("_halted"))
    assert [event.hops for event in b.events("ball.*")] == [0, 1, 2, 3, 4]
    b.append(line("right", "part.right", thread="t"))
    a.write("mended", "yes")
    b.log.redrive(job.id)
    assert eventually(lambda: b.payloads("job.done")) == [{"text": "yes"}]
    assert eventually(lambda: b.events("parts.*"))[0].meta["members"] == ["left", "right"]
    assert eventually(lambda: b.payloads("digest.made")) == [{"text": "2"}]

    for host in a, b, a:
        host.run("watch", "echo full", "-t", "disk.seen", "--once")
        converge(a, b)
    assert [event.site for event in b.events("disk.seen")] == ["a", "local"]
