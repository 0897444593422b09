"""Processes that share a consumer run each event once, and each thread in order."""

import signal
import threading

import pytest

from support.nats_sites import converge, end
from support.waiting import eventually
from trueup.errors import ConfigError
from trueup.events import StepFailed

SHORT_LEASE = "from trueup.events.mesh import deliveries; deliveries.LEASE = 1.0; import trueup.cli"
# It holds each event until the file of that name appears.
GATED = """echo "$TRUEUP_PARENT $PPID" >> ../effects
until [ -e "../$TRUEUP_PARENT" ]; do sleep 0.05; done"""


def worker(host, *more):
    arguments = "consume", "-c", "step.yaml", "--nats", host.server.url, *more
    return host.start("-c", f"{SHORT_LEASE}; raise SystemExit(trueup.cli.main())", *arguments)


def effects(host):
    path = host.folder.parent / "effects"
    return [each.split() for each in path.read_text().splitlines()] if path.exists() else []


def test_hosts_share_the_work_of_a_file_and_keep_each_thread_in_order(mesh):
    one = mesh.site("a").join()
    two = mesh.host(one.server, "two").join()
    for number in range(40):
        one.log.dispatch("job.sent", id=f"{number % 8}-{number}", thread=f"t{number % 8}")
    # No step ends until both hosts have begun one.
    meet = "touch began; until [ -e ../a/began -a -e ../two/began ]; do sleep 0.05; done"
    runs = []
    for host in one, two:
        host.step(f'echo "$TRUEUP_PARENT" >> ../effects; {meet}')
        runs.append(host.follow("step.yaml", "--once", "--nats", host.server.url))
    assert [run.wait(90) for run in runs] == [0, 0]
    ran = [id for (id,) in effects(one)]
    assert sorted(ran, key=lambda id: id[0]) == sorted(one.ids("job.sent"), key=lambda id: id[0])
    converge(one, two)
    assert len(two.ids("job.done")) == 40
    assert "shared with --nats" in one.consume(status=9).stderr

    # With no memory of any acknowledgement, every event is delivered again.
    one.server.use(lambda client: client.jetstream().delete_stream("ALL"))
    two.log.dispatch("job.sent")
    assert "1 done" in two.consume("step.yaml", "--nats", two.server.url).stderr
    two.log.dispatch("job.sent")
    assert "1 done" in two.consume("step.yaml", "--move-here").stderr
    assert len(effects(one)) == 42


def test_once_does_not_wait_for_ever_on_a_log_whose_daemon_is_gone(mesh):
    one = mesh.site("a").join()
    two = mesh.host(one.server, "two").join()
    two.step("cat")
    two.consume("step.yaml", "--nats", two.server.url)
    end(two.bridge)
    one.log.dispatch("job.sent")
    eventually(lambda: "0 lines to send" in one.run("status").stdout)
    assert worker(two, "--once").wait(60) == 9
    assert "Run `trueup daemon --nats` on it" in two.output


def test_a_long_step_outlasts_its_server_and_a_dead_one_is_not_repeated(mesh):
    one = mesh.site("a").join()
    two = mesh.host(one.server, "two").join()
    one.step(GATED), two.step(GATED)
    workers = [worker(one), worker(two), worker(two)]

    def begin(id):
        one.log.dispatch("job.sent", id=id)
        (pid,) = eventually(lambda: [pid for each, pid in effects(one) if each == id])
        return next(each for each in workers if each.pid == int(pid))

    async def others_keep_asking(client):
        """Whether the step still runs, for longer than the lease."""
        calls = await client.subscribe("trueup.>")
        for _ in range(4):
            await calls.next_msg(60)

    begin("long")
    one.server.kill(), one.server.start()
    one.server.use(others_keep_asking)
    end(begin("killed"))
    assert eventually(lambda: one.kinds("job.failed")) == ["outcome_unknown"]
    one.write("../long", "")
    assert eventually(lambda: one.events("job.done"))[0].parent == "long"

    frozen = begin("frozen")
    frozen.send_signal(signal.SIGSTOP)
    eventually(lambda: len(one.ids("job.failed")) == 2)
    one.write("../frozen", ""), one.write("../killed", "")
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: "Dropped: job.done" in one.output + two.output)
    one.log.redrive("killed")
    eventually(lambda: len(one.ids("job.done")) == 2)
    converge(one, two)
    assert [id for id, _ in effects(one)] == ["long", "killed", "frozen", "killed"]
    assert one.ids("_conflict") + two.ids("_conflict") == []


def test_functions_share_too_with_retries_and_what_cannot_be_shared_says_so(mesh, monkeypatch):
    a = mesh.site("a")
    for name in "NATS_USER", "NATS_PASSWORD", "NATS_CA":
        monkeypatch.setenv(name, a.env[name])
    together, calls = threading.Barrier(2), []

    @a.log.consumer("job.sent", done="job.done", concurrency=2, filter=".payload < 20")
    def double(event) -> int:
        calls.append(event.payload)
        if len(calls) <= 2:
            together.wait(60)
        if event.payload == 7 and event.attempt == 1:
            raise StepFailed("Not yet.", retryable=True)
        return event.payload * 2

    with pytest.raises(ConfigError, match="has not joined a mesh"):
        double.run(once=True, nats=a.server.url)
    a.join().log.dispatch_many("job.sent", range(25))
    assert double.run(once=True, nats=a.server.url).done == 20
    assert sorted(calls) == sorted([*range(20), 7])
    assert sorted(a.payloads("job.done")) == list(range(0, 40, 2))
    monkeypatch.setenv("NATS_PASSWORD", "dummy-password-but-wrong")
    with pytest.raises(ConfigError, match="refused the login"):
        double.run(nats=a.server.url)

    for options in {"partition": ".payload"}, {"join": {"count": 2}}, {"window": "1d"}:
        with pytest.raises(ConfigError, match="needs a single active process"):
            a.log.consumer("job.sent", name="other", **options)(print).run(nats=a.server.url)
    a.step({"model": "openai/gpt-5"}, session={"resume_types": ["job.sent"]})
    assert "sessions to resume" in a.consume("step.yaml", "--nats", a.server.url, status=2).stderr
