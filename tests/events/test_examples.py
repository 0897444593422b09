"""The examples, as their README says to run them. Agents are the real claude CLI on the stub."""

import json
import re
import shutil
import subprocess

import pytest

from support.agent_clis import Claude
from support.components import ROOT
from support.event_projects import Project
from support.messages_stub import Hang, MessagesStub, Reply
from support.provider_server import ProviderServer
from support.waiting import eventually

EXAMPLES = ROOT / "examples" / "events"
claude = Claude()


def install(project, example):
    ignored = shutil.ignore_patterns("events.jsonl*", ".trueup")
    shutil.copytree(EXAMPLES / example, project.folder, dirs_exist_ok=True, ignore=ignored)


def sh(project, *arguments):
    env = {"HOME": str(project.folder), **project.env}
    options = {"capture_output": True, "text": True, "timeout": 300, "stdin": subprocess.DEVNULL}
    done = subprocess.run(["/bin/sh", *arguments], cwd=project.folder, env=env, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sent(request):
    return json.dumps(request.body["messages"])


@pytest.mark.parametrize("example", ["documents", "review", "ci"])
def test_each_example_passes_the_strict_check(project, example):
    install(project, example)
    assert "0 errors, 0 warnings" in project.run("check", "--strict").stderr


def test_the_document_pipeline_reads_classifies_extracts_and_digests(project, use_stub):
    answers = {
        "INVOICE": ("invoice", {"vendor": "Paper", "amount": 118.4, "due_date": "2027-02-15"}),
        "AGREEMENT": ("contract", {"parties": ["Cleaning"], "ends": "2027-12-31"}),
        "lift": ("correspondence", {"sender": "Property", "request": "Confirm"}),
    }

    def respond(request):
        if "Markdown digest" in (text := sent(request)):
            return Reply("\n".join(sorted(re.findall(r"- (\w+\.txt): about", text))))
        if "tool_result" not in text:
            return claude.use(
                "Read", path=str(project.folder / re.search(r"inbox/\w+.txt", text)[0])
            )
        kind, data = next(answer for word, answer in answers.items() if word in text)
        classified = {"type": kind, "confidence": 0.9, "summary": f"about {kind}"}
        return claude.answer(classified if "Classify" in text else data)

    install(project, "documents")
    with MessagesStub(then=respond) as stub:
        use_stub(stub)
        sh(project, "run.sh", "--flush")
    extracted = {event.type: event.payload for event in project.events("*.extracted")}
    assert extracted == {f"{kind}.extracted": data for kind, data in answers.values()}
    (digest,) = project.events("digest.written")
    assert project.read(digest.meta["file"]) == "contract.txt\ninvoice.txt\nletter.txt\n"
    assert len(stub.requests) == 13


def test_a_rejected_implementation_resumes_its_session(project, use_stub):
    file = str(project.folder / "hello.txt")
    script = [
        claude.use("Write", path=file, content="helo, as only this session knows"),
        claude.answer({"summary": "wrote it"}),
        claude.answer({"verdict": "rejected", "feedback": "mind the spelling"}),
        claude.use("Write", path=file, content="hello"),
        claude.answer({"summary": "fixed it"}),
        claude.answer({"verdict": "approved", "feedback": "good"}),
    ]
    install(project, "review")
    with MessagesStub(script) as stub:
        use_stub(stub)
        tree = sh(project, "run.sh", "Greet the world")
    first, second = project.events("task.implemented")
    assert second.meta["resumed"] == "session"
    assert first.meta["session"]["id"] == second.meta["session"]["id"]
    assert re.search("only this session knows.*mind the spelling", sent(stub.requests[3]))
    assert "wrote it" not in sent(stub.requests[5])  # the reviewer starts afresh
    assert project.read("hello.txt") == "hello"
    assert "└─ task.approved by announcer" in tree


def test_a_lost_session_gives_way_to_history_and_a_killed_writer_is_not_rerun(project, use_stub):
    install(project, "review")
    with MessagesStub([claude.answer({"summary": s}) for s in ("one", "two")], then=Hang()) as stub:
        use_stub(stub)
        task = project.log.dispatch("task.implement", {"task": "Greet"})
        project.consume("implementer.yaml")
        shutil.rmtree(project.folder / ".trueup")
        project.log.dispatch(
            "task.reviewed", {"verdict": "rejected", "feedback": "no"}, thread=task.id
        )
        project.consume("implementer.yaml")
        assert project.events("task.implemented")[1].meta["resumed"] == "history"
        assert re.search("Greet.*summary.*one.*Fix this: no", sent(stub.requests[1]))
        project.log.dispatch("task.implement", {"task": "Hang"})
        with project.background("consume", "-c", "implementer.yaml"):
            eventually(lambda: len(stub.requests) == 3)
        project.consume("implementer.yaml", status=1)
    assert (project.kinds(), len(stub.requests)) == (["outcome_unknown"], 3)


def test_a_second_ci_job_needs_only_the_log(project, tmp_path_factory):
    def triage(seen):
        return json.dumps({"is_bug": "AssertionError" in seen.prompt, "reason": "rounding"})

    install(project, "ci")
    with ProviderServer(triage) as server:
        project.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "dummy"}
        sh(project, "stage1.sh", "failures.json")
    install(second := Project(tmp_path_factory.mktemp("second")), "ci")
    shutil.copy(project.path, second.path)
    for arguments in (["stage2.sh"], ["stage1.sh", "failures.json"], ["stage2.sh"]):
        sh(second, *arguments)
    assert second.read("report.md") == "- `test_total`: rounding\n"
