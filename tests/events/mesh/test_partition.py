"""Two sites are cut apart and joined again, while servers, daemons and a worker are killed."""

import os
import random
import time
from collections import Counter

import pytest

from support.nats_sites import converge, end
from support.waiting import eventually
from trueup.events.ids import reply_id

EVENTS = 10_000 if os.environ.get("TRUEUP_SOAK") else 300
PATIENCE = 60 + EVENTS / 10

CONSUMER = """
import os, sys
from trueup import EventLog

name, *nats = sys.argv[1:]
effects = os.open("../effects", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

@EventLog().consumer(f"{name}.sent", name=name, done=f"{name}.done", concurrency=2)
def step(event):
    os.write(effects, f"{event.id}\\n".encode())
    if event.payload == "fatal":
        os.kill(os.getpid(), 9)
    return event.payload

step.run(nats=nats[0] if nats else None)
"""


@pytest.mark.soak
def test_sites_end_with_the_same_events_and_each_has_one_outcome(mesh):
    chance = random.Random(10)
    a, b = mesh.pair()
    a2 = mesh.host(a.server, "a2").join("b")
    hosts, sent, said = (a, a2, b), {}, {}
    workers = [host.start("-c", CONSUMER, "shared", a.server.url) for host in (a, a, a2)]
    b.start("-c", CONSUMER, "single")
    eventually(lambda: all(len(host.payloads("_homed")) == 2 for host in hosts))

    def dispatch(share):
        """Up to this share of all events, at any host, for either consumer."""
        while (room := int(EVENTS * share) - len(sent)) > 0:
            host, name = chance.choice((a, a2, b, b)), chance.choice(("shared", "single"))
            payloads = range(min(chance.randint(1, EVENTS // 100), room))
            thread = chance.choice((None, None, f"t{chance.randrange(20)}"))
            for event in host.log.dispatch_many(f"{name}.sent", payloads, thread=thread):
                sent[event.id], said[event.id] = name, event.payload

    def effects():
        path = mesh.folder / "effects"
        return path.read_text().split() if path.exists() else []

    def at_work():
        before = len(effects())
        dispatch(len(sent) / EVENTS + 0.05)
        eventually(lambda: len(effects()) >= before + EVENTS // 100, PATIENCE)

    began = time.monotonic()
    dispatch(0.1), at_work()
    b.server.kill()
    at_work()
    b.server.start()
    at_work()
    end(a.bridge)
    at_work()
    a.join("b")
    b.server.relay.stop()
    at_work()
    fatal = a.log.dispatch("shared.sent", "fatal")  # it kills the worker in the middle of a step
    sent[fatal.id], said[fatal.id] = "shared", "fatal"
    eventually(lambda: any(worker.poll() for worker in workers), PATIENCE)
    dispatch(0.6), at_work()
    a.server.kill()
    dispatch(0.8)
    a.server.start()
    at_work(), dispatch(1)
    apart = [len(sent.keys() - host.ids("*.sent")) for host in (a, b)]
    assert min(apart) > EVENTS // 10

    b.server.relay.start()
    rejoined, size = time.monotonic(), b.path.stat().st_size
    eventually(lambda: b.path.stat().st_size > size, PATIENCE)
    end(b.bridge), b.join("a")  # while the backlog crosses

    def all_have(*types):
        time.sleep(0.1 + EVENTS / 20_000)  # reading the logs takes CPU from those who write them
        return all(len(host.ids(*types)) >= EVENTS for host in hosts)

    eventually(lambda: all_have("*.sent"), PATIENCE)
    caught_up = time.monotonic() - rejoined
    eventually(lambda: all_have("*.done", "*.failed"), PATIENCE)
    took = time.monotonic() - began
    converge(*hosts, seconds=PATIENCE)

    assert len(sent) == EVENTS
    for host in hosts:
        assert {event.id: event.payload for event in host.events("*.sent")} == said
        assert all(event.payload == said[event.parent] for event in host.events("*.done"))
        outcomes = sorted(host.ids("*.done", "*.failed"))
        assert outcomes == sorted(reply_id(name, id) for id, name in sent.items())
        assert host.ids("_conflict", "_skipped") == []
    ran, unknown = Counter(effects()), [event.parent for event in b.events("*.failed")]
    assert set(ran.values()) == {1}
    assert sent.keys() - ran.keys() <= set(unknown)
    assert set(b.kinds("*.failed")) == {"outcome_unknown"}
    assert fatal.id in unknown
    assert len(unknown) <= 2  # the worker's concurrency
    print(
        f"\n{EVENTS} events, {len(ran)} effects, {len(unknown)} outcome_unknown. The sites lacked "
        f"{apart} events, and had them {caught_up:.1f} s after the join. "
        f"All were answered in {took:.0f} s, or {EVENTS / took:.0f} a second."
    )
