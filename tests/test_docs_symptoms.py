"""Each message that the troubleshooting table quotes is one that trueup really gives."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import BaseModel

from support.components import ROOT
from support.manual import shows
from support.provider_server import Fail, ProviderServer
from trueup import (
    Budget,
    Dag,
    HTTPTransport,
    LLMCaller,
    TrueupError,
    agent,
    call_validated,
    cli_invoker,
    try_validated,
)
from trueup.cli import main
from trueup.testing import Reply, ScriptedInvoker, ScriptedTransport


class Verdict(BaseModel):
    score: int


def scripted(*replies, **options):
    return LLMCaller(ScriptedTransport(replies), **options)


def raised(function, *arguments, **options):
    with pytest.raises(TrueupError) as caught:
        function(*arguments, **options)
    return caught.value


def of_calls():
    def error(caller, output=Verdict, **options):
        return raised(call_validated, caller, "Score it.", output, **options)

    yield error(LLMCaller("openai/gpt-5"))
    yield error(scripted(*['{"score": "high"}'] * 3))
    yield error(scripted(Reply('{"sco', finish="length")))
    yield error(scripted('{"score": 1}'), extra_check=lambda verdict: False)
    yield error(scripted(), type("Plain", (), {}))
    yield error(scripted(budget=Budget(usd=1)))
    yield error(scripted(cache_dir="kept", mode="replay"))
    call_validated(scripted('{"score": 1}', cache_dir="kept"), "Score it.", Verdict)
    file = next(Path("kept").glob("??/*.json"))
    file.write_text(file.read_text().replace("Score", "Rate"))
    yield error(scripted(cache_dir="kept"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        scripted("Lima", cache_dir=file / "under").call("Capital of Peru?")
    yield caught[0].message
    yield raised(lambda: LLMCaller("gpt-5").call("Hello"))


def of_servers():
    failures = [Fail(401), Fail(400, message="response_format is not supported"), Fail(429)]
    with ProviderServer(failures) as server:
        transport = HTTPTransport({"default": "openai/m"}, base_url=server.url)
        for _ in failures:
            yield try_validated(LLMCaller(transport, retries=0), "Score it.", Verdict).error


def of_agents():
    yield agent("Go", invoker=cli_invoker(bin=str(Path("claude").absolute()))).error
    options = {"tools": ["Read"], "cache_dir": "steps", "mode": "replay"}
    yield agent("Go", invoker=ScriptedInvoker([]), **options).error
    with suppress(RuntimeError):
        agent("Go", invoker=ScriptedInvoker([RuntimeError()]), tools=["Bash"], once="release")
    yield agent("Go", invoker=ScriptedInvoker([]), tools=["Bash"], once="release").error


def of_workflows():
    dag = Dag(name="flow")
    dag.node("review")(lambda ctx: ctx.checkpoint("review"))
    run = dag.run()
    dag.node("report")(lambda ctx: str(ctx.write("report.md", "new")))
    Path("report.md").write_text("mine")
    yield raised(dag.resume, run.run_id)
    yield raised(dag.run)


def test_the_quoted_messages_are_real(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    messages = [*of_calls(), *of_servers(), *of_agents(), *of_workflows()]
    Path("a.txt").write_text("An invoice")
    Path("sort.yaml").write_text(
        "source: {types: [doc.received]}\nrun: {model: openai/gpt-5}\n"
        "uniform: {prompt: 'Sort {{.payload.path}}'}\n"
    )
    main(["dispatch", "--type", "doc.received", '{"path": "a.txt"}'])
    main(["consume", "--config", "sort.yaml", "--dry-run"])
    messages = [*map(str, messages), "".join(capsys.readouterr())]

    table = (ROOT / "docs/adopting.md").read_text().partition("## Troubleshooting")[2]
    quoted = re.findall(r"(?m)^\| `(.+?)`", table)
    assert quoted
    unseen = [text for text in quoted if not any(shows(text, message) for message in messages)]
    assert unseen == [], "\n\n".join(messages)
