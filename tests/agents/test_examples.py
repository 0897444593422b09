"""The examples, as a user runs them, on the real claude CLI."""

import json
import os

from support.commands import python
from support.components import ROOT


def run_example(claude, work, name, script, *arguments):
    invoker = claude.invoker(*script)
    file = ROOT / "examples" / "agents" / name
    return python(file, invoker.bin, *arguments, cwd=work, env={**os.environ, **invoker.env})


def test_a_pull_request_gets_a_verdict(claude, work):
    verdict = {"state": "needs_work", "summary": "No tests", "blockers": ["add a test"]}
    script = [
        claude.use("Bash", command="git diff main...topic"),
        claude.answer({**verdict, "state": "ready"}),
        claude.answer(verdict),
    ]
    done = run_example(claude, work, "pr_verdict.py", script, "main", "topic")

    assert (done.returncode, json.loads(done.stdout)) == (1, verdict)
    assert "{'Bash': 1}" in done.stderr


def test_work_goes_on_until_it_is_done(claude, work):
    finished = claude.answer({"summary": "Made it", "files_changed": ["made"]})
    script = [
        claude.answer({"trueup_failure": {"status": "incomplete", "reason": "much to do"}}),
        finished,  # too early
        claude.use("Write", path=str(work / "made"), content="x"),
        finished,
    ]
    done = run_example(claude, work, "until_done.py", script, "Make a file", "ls", "made")

    assert (done.returncode, done.stdout.split()[-1]) == (0, "$0.012")
    assert all(words in claude.sent() for words in ("Make a file", "Carry on", "still fails"))
