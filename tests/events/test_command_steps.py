import json
import os
import resource
import signal

import psutil
import pytest

from support.event_projects import line
from support.waiting import eventually

NUMBER = {"schema": {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}}


def test_payload_text_reaches_a_command_only_as_its_input(project):
    text = "$(touch hit); `touch hit` {{.id}} {% x %}"
    project.step("cat", "Say {{.payload.text}}")
    project.log.dispatch("job.sent", {"text": text})
    project.consume()
    assert project.payloads("job.done") == [{"text": f"Say {text}"}]
    assert not (project.folder / "hit").exists()


def test_with_no_prompt_a_command_gets_the_event_and_dispatches_into_its_thread(project):
    project.step("trueup dispatch --type part.sent >/dev/null; echo $TRUEUP_REPLY_ID")
    sent = project.log.dispatch("job.sent", {"n": 1})
    project.consume()
    part, reply = project.events("part.sent", "job.done")
    assert (part.payload, part.source) == (sent.as_dict(), "step")
    assert (part.thread, part.parent, part.hops) == (sent.id, sent.id, 1)
    assert reply.payload == {"text": reply.id}


def test_output_goes_through_the_reply_reader(project):
    project.step("cat", "Here it is:\n```json\n{n: 4,}\n```", output={**NUMBER, "file": "o/n.json"})
    project.log.dispatch("job.sent")
    project.consume()
    assert project.payloads("job.done") == [json.loads(project.read("o/n.json"))] == [{"n": 4}]


@pytest.mark.parametrize(
    ("script", "more", "runs", "kind"),
    [
        ("echo nonsense", {"output": NUMBER}, 1, "invalid_output"),
        ("echo nonsense", {"output": NUMBER, "on_interrupt": "retry"}, 3, "invalid_output"),
        ("exit 3", {}, 1, "command"),
        ("exit 3", {"on_interrupt": "retry", "retries": 1}, 2, "command"),
        ("exit 75", {"retries": 1}, 2, "command"),
    ],
)
def test_a_command_runs_again_only_if_that_is_said_to_be_safe(project, script, more, runs, kind):
    project.step(f"echo x >> effects; {script}", **more)
    project.log.dispatch("job.sent")
    project.consume(status=1)
    assert (project.read("effects"), project.kinds("job.failed")) == ("x\n" * runs, [kind])


def test_a_repair_shows_the_command_its_errors(project):
    script = """grep -q "Correction 1" && echo '{"n": 1}' || echo '{"n": "many"}'"""
    project.step(script, "Count", output={**NUMBER, "max_repairs": 1})
    project.log.dispatch("job.sent")
    project.consume()
    assert (project.payloads("job.done"), project.kinds("_rejected")) == (
        [{"n": 1}],
        ["invalid_output"],
    )


def test_an_undeclared_key_may_not_hide_an_inherited_one(project):
    project.step("cat", '{"n": 1, "path": "{{.payload.to}}"}', output=NUMBER)
    project.log.dispatch_many("job.sent", [{"path": "a", "to": "b"}, {"path": "a", "to": "a"}])
    project.consume(status=1)
    assert "Leave out the key 'path'" in project.events("job.failed")[0].error["message"]
    assert project.payloads("job.done") == [{"n": 1, "path": "a"}]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_timeout_leaves_no_process_and_its_message_no_secret(project):
    script = "echo $DEPLOY_TOKEN >&2; sleep 60 & echo $! > pid; wait"
    project.step({"command": ["sh", "-c", script], "timeout": "1s"})
    project.log.dispatch("job.sent")
    project.consume(status=1, env={"DEPLOY_TOKEN": "hunter2hunter2"})
    assert project.kinds("job.failed") == ["timeout"]
    assert "It said: [redacted]" in project.read("events.jsonl")
    assert not is_alive(int(project.read("pid")))


def test_a_missing_program_stops_the_consumer_and_loses_no_event(project):
    project.step({"command": ["./absent"]})
    project.log.dispatch("job.sent")
    assert "Cannot run './absent'" in project.consume(status=1).stderr
    project.step("cat")
    project.consume()
    assert (len(project.events("job.done")), project.events("job.failed")) == (1, [])


def test_a_restart_never_overlaps_the_orphan_of_a_killed_consumer(project):
    project.step("trap '' TERM; echo $$ > pid; while :; do sleep 0.1; done")
    project.log.dispatch("job.sent")
    with project.background("consume", "-c", "step.yaml"):
        pid = int(eventually(lambda: (project.folder / "pid").exists() and project.read("pid")))
    project.consume(status=1)
    assert not is_alive(pid)
    assert project.kinds("job.failed") == ["outcome_unknown"]


def test_sigterm_lets_the_running_step_finish_and_starts_no_other(project):
    project.step("touch began; sleep 0.5")
    project.log.dispatch_many("job.sent", range(50))
    with project.background("consume", "-c", "step.yaml") as consumer:
        eventually((project.folder / "began").exists)
        consumer.send_signal(signal.SIGTERM)
        assert consumer.wait(60) == 0
    assert 0 < len(project.events("job.done")) == len(project.events("_started")) < 50


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_on_a_full_disk_a_consumer_holds_its_outcome_until_there_is_room(project):
    project.step("touch began; until [ -e go ]; do sleep 0.02; done; echo x >> effects")
    project.log.dispatch("job.sent")
    with project.background("consume", "-c", "step.yaml") as consumer:
        eventually((project.folder / "began").exists)
        room = os.path.getsize(project.path) + 30
        resource.prlimit(consumer.pid, resource.RLIMIT_FSIZE, (room, -1))
        project.write("go", "")
        assert "Free some space" in consumer.stderr.readline()
        resource.prlimit(consumer.pid, resource.RLIMIT_FSIZE, (-1, -1))
        eventually(lambda: project.events("job.done"))
    assert project.read("effects") == "x\n"


def test_paths_from_a_payload_stay_inside_the_project_or_listed_folders(project, tmp_path_factory):
    outside, listed = tmp_path_factory.mktemp("outside"), tmp_path_factory.mktemp("listed")
    (project.folder / "link").symlink_to(outside)
    fine = {"dir": ".", "name": "ok", "path": "a.txt"}
    bad = [
        *({"dir": folder} for folder in (str(outside), "..", "link", "absent", "a\0b")),
        *({"name": name} for name in ("../pyproject.toml", "../events.jsonl", "../.git/config")),
        {"path": "link/secret.txt"},
    ]
    run = {"command": ["cat"], "cwd": "{{.payload.dir}}"}
    more = {"output": {"file": "out/{{.payload.name}}"}, "folders": [str(listed)]}
    project.step(run, "{{.payload.path}}", **more)
    project.log.dispatch_many(
        "job.sent", [fine | each for each in [*bad, {}, {"dir": str(listed)}]]
    )
    project.consume(status=1)
    assert project.kinds() == ["path"] * len(bad)
    assert (len(project.events("job.done")), project.read("out/ok")) == (2, "a.txt\n")


@pytest.mark.parametrize("more", [{}, {"on_interrupt": "retry"}])
def test_under_replay_no_command_runs_and_its_events_stay_pending(project, more):
    project.step("echo ran >> effects", **more)
    project.log.dispatch_many("job.sent", range(2))
    replay = {"TRUEUP_MODE": "replay"}
    assert "still pending" in project.consume(env=replay, status=8).stderr
    project.consume(env={"TRUEUP_MODE": "replya"}, status=2)
    assert not (project.folder / "effects").exists()
    assert project.events("_started") == []
    project.consume()
    assert (project.read("effects"), len(project.events("job.done"))) == ("ran\nran\n", 2)
    project.consume(env=replay)


@pytest.mark.parametrize("run", [{"command": ["./plain"]}, {"command": ["absent"], "cwd": "sub"}])
def test_a_command_that_can_start_for_no_event_fails_none(project, run):
    project.write("plain", "echo there is no first line").chmod(0o755)
    (project.folder / "sub").mkdir()
    project.step(run)
    project.log.dispatch_many("job.sent", range(2))
    assert "Cannot run" in project.consume(status=1).stderr
    project.step("cat")
    project.consume()
    assert len(project.events("job.done")) == 2


def test_a_payload_cannot_aim_the_output_file_at_the_workflow(project):
    project.step("cat", "forged", output={"file": "{{.payload}}"})
    project.step("cat", name="other")
    names = ["step.yaml", "other.yaml", "pyproject.toml", "events.jsonl", ".GIT/config", "fine"]
    project.log.dispatch_many("job.sent", names)
    project.consume(status=1)
    assert (project.kinds(), project.read("fine")) == (["path"] * 5, "forged\n")


def test_a_path_that_the_system_refuses_fails_as_a_path(project):
    project.step({"command": ["cat"], "cwd": "{{.payload.in}}"}, "{{.payload.path}}")
    project.append(line("a", payload={"in": "x" * 300, "path": "a"}))
    project.append(line("b", payload={"in": ".", "path": "\ud800.txt"}))
    assert project.consume("step.yaml", "--dry-run", status=1).stdout.count("fail: path") == 2
    project.consume(status=1)
    assert project.kinds() == ["path", "path"]


def test_no_name_or_depth_in_a_foreign_line_blocks_a_consumer(project):
    key = "1234567890123456"
    project.step(f"echo {key}", output={"schema": {"type": "integer"}})
    project.append(line("x" * 2_500_000) + line(f"id-{key}"))
    project.append(line("deep", payload="X").replace(b'"X"', b"[" * 900 + b"]" * 900))
    project.log.dispatch("job.sent")
    assert project.consume(env={"OPENAI_API_KEY": key}).stderr.count("skipped this line") == 2
    assert project.payloads("job.done") == ["[redacted]"] * 2


def test_rejected_output_leaves_no_secret_of_the_environment_in_the_log(project):
    project.step("echo $GH_TOKEN", output=NUMBER)
    project.log.dispatch("job.sent")
    project.consume(env={"GH_TOKEN": "ghp_0123456789abcdef"}, status=1)
    assert project.kinds() == ["invalid_output"]
    assert "ghp_" not in project.read("events.jsonl")
