"""Eight writers and three consumers under SIGKILL. TRUEUP_SOAK=1 makes it 200 kills."""

import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter

import pytest

from support.waiting import eventually

KILLS = 200 if os.environ.get("TRUEUP_SOAK") == "1" else 16

# An event is acknowledged once its id is in the writer's own file.
WRITER = """
import os, random, sys, time
from trueup import EventLog
log, acknowledged = EventLog(), os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
while True:
    payload = {"odd": random.random() < 0.5, "padding": "x" * random.choice([0, 100, 100_000])}
    event = log.dispatch("job.sent", payload, id=random.choice([None, os.urandom(8).hex()]))
    os.write(acknowledged, f"{event.id}\\n".encode())
    time.sleep(random.random() * 0.8)
"""
EFFECT = "read id; echo $id >> $TRUEUP_CONSUMER.effects; sleep 0.05"


@pytest.mark.soak
def test_kills_lose_no_event_leave_one_outcome_each_and_repeat_no_effect(project):
    odd = {"types": ["job.sent"], "filter": ".payload.odd"}
    project.step(EFFECT, "{{.id}}\n", name="every", concurrency=4)
    project.step(EFFECT, "{{.id}}\n", name="odd", source=odd)
    project.step(EFFECT, "{{.id}}\n", name="safe", concurrency=2, on_interrupt="retry")
    consumers = ["every", "odd", "safe"]
    commands = {name: ["-m", "trueup", "consume", "-c", f"{name}.yaml"] for name in consumers}
    commands |= {f"writer{n}": ["-c", WRITER, f"{n}.acknowledged"] for n in range(8)}
    chance, running = random.Random(7), {}

    def kill(name):
        assert running[name].poll() is None, project.read("errors")[-3000:]
        running[name].kill()
        running[name].wait()

    with (project.folder / "errors").open("a") as errors:
        try:
            for name, command in commands.items():
                running[name] = project.spawn(*command, stderr=errors, stdout=subprocess.DEVNULL)
            eventually(lambda: len([*project.folder.glob("*.effects")]) == 3)
            for _ in range(KILLS):
                time.sleep(chance.uniform(0.05, 0.7))
                kill(name := chance.choice(consumers if chance.random() < 0.6 else [*commands][3:]))
                if chance.random() < 0.1:  # a write that was cut short
                    project.append(b'{"v":1,"id":"torn","type":"job.sent","payl\n')
                if chance.random() < 0.1:
                    (project.folder / f".trueup/events.jsonl/{name}.cursor").unlink(missing_ok=True)
                running[name] = project.spawn(*commands[name], stderr=errors)
        finally:
            for process in running.values():
                process.kill()
                process.wait()
    for name in consumers:
        assert project.spawn(*commands[name], "--once", stderr=subprocess.DEVNULL).wait() in (0, 1)

    shutil.rmtree(project.folder / ".trueup")
    events = project.events("job.sent")
    acknowledged = {
        id for f in project.folder.glob("*.acknowledged") for id in f.read_text().split()
    }
    assert len(acknowledged) > KILLS
    assert acknowledged <= {event.id for event in events}
    outcomes = project.events("job.done", "job.failed")
    whole = r'^{"v":1,"id":"\w+","type":"job.(?:done|failed)".*}}$'
    assert len(re.findall(whole, project.read("events.jsonl"), re.MULTILINE)) == len(outcomes)
    for name in consumers:
        matching = [event.id for event in events if name != "odd" or event.payload["odd"]]
        own = [event for event in outcomes if event.source == name]
        effects = Counter(project.read(f"{name}.effects").split())
        assert Counter(event.parent for event in own) == Counter(matching)
        assert all(effects[event.parent] for event in own if not event.error)
        kinds = Counter(event.error["kind"] for event in own if event.error)
        assert set(kinds) <= ({"interrupted"} if name == "safe" else {"outcome_unknown"})
        assert name == "safe" or set(effects.values()) == {1}
        print(f"{name}: {len(matching)} events, {effects.total()} effects, failures: {dict(kinds)}")
    assert "Traceback" not in project.read("errors")
