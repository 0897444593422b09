import shutil

import pytest

from support.postgres import PASSWORD, Postgres
from support.provider_server import Fail, ProviderServer, Stall
from support.waiting import eventually

NUMBER = {"schema": {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}}


def model(server):
    return {"model": "openai/gpt-5", "base_url": server.url}


def test_a_reply_is_repaired_recorded_and_never_paid_for_twice(project):
    with ProviderServer(
        [Fail(503, headers={"retry-after": "0"}), '{"n": "x"}', '{"n": 2}']
    ) as server:
        project.step(model(server), "Count {{.payload.what}}", output=NUMBER)
        project.log.dispatch("job.sent", {"what": "sheep"})
        project.consume()
        (reply,) = project.events("job.done")
        assert (reply.payload, reply.meta["attempt"]) == ({"n": 2}, 2)
        assert reply.meta["usage"]["requests"] == 2
        assert project.kinds("_rejected") == ["overloaded", "invalid_output"]
        # As if it had been killed between the answer and the reply.
        project.path.write_bytes(b"".join(project.path.read_bytes().splitlines(True)[:-1]))
        project.consume()
    (again,) = project.events("job.done")
    assert (again.id, again.payload, again.meta["cached"]) == (reply.id, {"n": 2}, True)
    assert len(server.seen) == 3


def test_the_repair_budget_survives_a_kill(project):
    with ProviderServer(["{}", "{}", Stall(), "{}"]) as server:
        project.step(model(server), "Count", output=NUMBER)
        project.log.dispatch("job.sent")
        with project.background("consume", "-c", "step.yaml"):
            eventually(lambda: len(server.seen) == 3)
        project.consume(status=1)
    assert (project.kinds("job.failed"), len(server.seen)) == (["invalid_output"], 4)


def test_nothing_is_paid_for_a_missing_key_or_a_file_that_the_model_cannot_read(project):
    project.write("notes.txt", "the content")
    payloads = [{}, {"path": "notes.txt"}, {"path": "gone.pdf"}, {"path": "/api/users"}]
    project.log.dispatch_many("job.sent", payloads)
    with ProviderServer(["fine"]) as server:
        project.step(model(server), "Read {{.payload.path}}")
        project.consume(status=1)
        assert project.kinds() == ["template", "unreadable_file", "unreadable_file"]
        assert [seen.prompt for seen in server.seen] == ["Read /api/users"]
        uniform = {"prompt": "Read {{.payload.path}}", "attach": [".payload.path"]}
        project.step(model(server), uniform=uniform)
        project.run("redrive", "--kind", "unreadable_file")
        project.consume(status=1)
    assert project.kinds()[3:] == ["path"]
    assert "the content" in server.seen[1].prompt
    assert project.payloads("job.done") == [{"text": "fine"}] * 2


def test_a_bad_key_stops_the_consumer_and_leaves_the_events_pending(project):
    project.log.dispatch_many("job.sent", [1, 2])
    with ProviderServer([Fail(401), "fine"]) as server:
        project.write("pyproject.toml", f"""
            [tool.trueup]
            base_url = "{server.url}"
            run = {{ model = "openai/gpt-5" }}
        """)  # fmt: skip
        project.step({"timeout": "30s"}, "Say {{.payload}}")
        assert "auth" in project.consume(status=6).stderr
        assert "2 done, 0 failed" in project.consume().stderr


def test_a_spend_cap_halts_a_loop(project):
    with ProviderServer(lambda seen: "more " * 50) as server:
        source = {"types": ["job.*"], "own_replies": True}
        project.step(model(server), "Turn {{.hops}}", source=source, limits={"usd": 0.001})
        project.log.dispatch("job.sent")
        project.consume(status=1)
    spent = [event.meta["usage"]["cost_usd"] for event in project.events("job.done")]
    assert 0 < sum(spent) <= 0.001
    assert "limits.usd" in project.events("_halted")[0].error["message"]


@pytest.mark.parametrize(("second", "has_history"), [("job.again", True), ("job.sent", False)])
def test_a_model_resumes_with_the_threads_history(project, second, has_history):
    with ProviderServer(["first answer", "second"]) as server:
        more = {"source": {"types": ["job.*"]}, "session": {"resume_types": ["job.again"]}}
        project.step(model(server), "Do {{.payload.task}} ({{.hops}})", **more)
        sent = project.log.dispatch("job.sent", {"task": "sums"})
        project.consume()
        project.log.dispatch(second, parent=sent.id)
        project.consume()
    assert server.seen[1].prompt.endswith("Do sums (1)")
    assert ("first answer" in server.seen[1].prompt) == has_history


@pytest.mark.parametrize("bad", [{"OPENAI_API_KEY": "cl\u00e9"}, {"OPENAI_BASE_URL": "nonsense"}])
def test_a_malformed_key_or_address_fails_no_event(project, bad):
    project.step({"model": "openai/gpt-5"})
    project.log.dispatch("job.sent")
    with ProviderServer(["fine"]) as server:
        project.env |= {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": server.url}
        assert next(iter(bad)) in project.consume(env=bad, status=1).stderr
        project.consume()
    assert project.payloads("job.done") == [{"text": "fine"}]


@pytest.mark.parametrize("source", ["variable", "setting"])
def test_consumers_of_two_logs_share_the_recordings_of_a_shared_store(project, postgres, source):
    if source == "variable":
        project.env["TRUEUP_STORE"] = postgres.database()
    else:
        project.env["PGPASSWORD"] = PASSWORD
        url = postgres.database(password=False)
        project.write("pyproject.toml", f'[tool.trueup]\nstore = "{url}"')
    with ProviderServer(["fine"]) as server:
        project.step(model(server), "Say it")
        for _ in range(2):
            project.path.unlink(missing_ok=True)
            shutil.rmtree(project.folder / ".trueup", ignore_errors=True)
            project.log.dispatch("job.sent")
            project.consume()
    (reply,) = project.events("job.done")
    assert (reply.payload, reply.meta["cached"], len(server.seen)) == ({"text": "fine"}, True, 1)


def test_a_store_that_refuses_or_goes_away_leaves_the_events_pending(project):
    project.log.dispatch_many("job.sent", [1, 2, 3])
    with Postgres() as postgres, ProviderServer(lambda seen: postgres.kill() or "fine") as server:
        project.step(model(server), "Say {{.payload}}")
        project.env |= {"TRUEUP_STORE": postgres.database(), "TRUEUP_STORE_PATIENCE": "1"}
        wrong = {"TRUEUP_STORE": project.env["TRUEUP_STORE"].replace(PASSWORD, "wrong")}
        assert "Cannot connect" in project.consume(env=wrong, status=9).stderr
        assert "Cannot reach" in project.consume(status=9).stderr
    (status,) = project.log.status()
    assert (status.pending, status.failures, len(server.seen)) == (2, [], 1)
