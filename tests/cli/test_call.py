import json

import pytest

from support.calls import BAD, GOOD, Verdict, answer, recordings
from support.commands import trueup
from support.provider_server import Answer, Fail, ProviderServer

MODULE = """
import decimal, pydantic
class Bill(pydantic.BaseModel):
    total: decimal.Decimal = pydantic.Field(alias="Total")
"""


@pytest.fixture
def server():
    with ProviderServer([GOOD]) as server:
        yield server


@pytest.fixture
def call(server, tmp_path):
    (tmp_path / "verdict.json").write_text(json.dumps(Verdict.model_json_schema()))

    def call(*arguments, schema="verdict.json", **options):
        fixed = ["-m", "openai/m", "--base-url", server.url, *(["-s", schema] if schema else [])]
        return trueup("call", *arguments, *fixed, cwd=tmp_path, **options)

    return call


def test_a_piped_prompt_gives_json_and_replays_as_an_argument(call, server, tmp_path):
    server.script = [BAD, answer(reason="naïve \x1b[2J \x9b")]
    live = call("-d", "c", stdin="\ufeffScore this\r\n")
    again = call("Score this", "-d", "c", "--mode", "replay")
    assert (live.returncode, live.stderr, live.stdout) == (0, "", again.stdout)
    assert json.loads(live.stdout) == {"score": 7, "reason": "naïve \x1b[2J \x9b"}
    assert live.stdout.removesuffix("\n").isprintable()
    assert len(recordings(tmp_path / "c")) == 1


@pytest.mark.parametrize("schema", ["shop:Bill", "shop.py:Bill"])
def test_a_python_type_is_imported_and_its_decimals_stay_exact(call, server, tmp_path, schema):
    (tmp_path / "shop.py").write_text(MODULE)
    server.script = ['{"Total": 0.12345678901234567890}']
    assert json.loads(call("Sum", schema=schema).stdout) == {"Total": "0.12345678901234567890"}


def test_piped_data_is_sent_where_the_dash_is_and_never_dropped_silently(call, server):
    refused = call("Score:", stdin="the scene")
    assert (refused.returncode, "add -" in refused.stderr, server.seen) == (2, True, [])
    assert call("Score:", "-", stdin="the scene", schema=None).stdout == f"{GOOD}\n"
    assert server.seen[0].prompt == "Score:\n\nthe scene"


def test_settings_come_from_pyproject_and_their_key_stays_with_their_server(server, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.trueup]\nmodel = "openai/m"\nbase_url = "{server.url}"\n'
        'api_key_env = "LAB_KEY"\ncache_dir = "c"\n'
    )
    options = {"cwd": tmp_path / "deep", "env": {"LAB_KEY": "lab", "OPENAI_API_KEY": "real"}}
    full = json.loads(trueup("call", "Hi", "--full", **options).stdout)
    assert (full["value"], full["usage"]["input_tokens"]) == (GOOD, 20)
    assert [path.stem for path in recordings(tmp_path / "c")] == [full["key"]]
    trueup("call", "Other", "--base-url", f"{server.url}/elsewhere", **options)
    assert [seen.headers.get("authorization") for seen in server.seen] == ["Bearer lab", None]


@pytest.mark.parametrize(
    ("step", "more", "status", "cause"),
    [
        (GOOD, ["--max-tokens", "0"], 2, "max_tokens"),
        (GOOD, ["-a", "absent.pdf"], 2, "absent.pdf"),
        (BAD, [], 3, "score"),
        (Answer("{", "length"), [], 4, "max_tokens"),
        (Answer("No.", "refusal"), [], 5, "No."),
        (Fail(401), [], 6, "auth"),
        (GOOD, ["--mode", "replay", "-d", "c"], 8, "No recording"),
    ],
)
def test_each_failure_has_its_status_and_leaves_stdout_empty(
    call, server, step, more, status, cause
):
    server.script = [step]
    done = call("Score", *more)
    assert (done.returncode, done.stdout) == (status, "")
    assert (cause in done.stderr, "Traceback" in done.stderr) == (True, False)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [("absent.json", "No such file"), ("bad.json", "line 1"), ("json:Absent", "Absent")],
)
def test_a_bad_schema_is_named(call, tmp_path, schema, cause):
    (tmp_path / "bad.json").write_text("{type: object}")
    done = call("Score", schema=schema)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_dash_may_follow_the_options_but_a_stray_word_may_not(call, server):
    assert call("Score:", "--retries", "0", "-", stdin="the scene", schema=None).returncode == 0
    assert server.seen[0].prompt == "Score:\n\nthe scene"
    stray = call("Score:", "--retries", "0", "stray")
    assert (stray.returncode, "usage: trueup call" in stray.stderr) == (2, True)


@pytest.mark.parametrize(
    ("prompt", "schema", "said"),
    [
        (["Triage", "-"], None, "Standard input is empty"),
        (["Triage", "pr.diff"], None, "--attach pr.diff"),
        (["Triage"], "sample.json", "any reply would pass"),
        (["Triage"], "models.py", "models.py:Verdict"),
    ],
)
def test_a_slip_that_would_give_a_baseless_answer_sends_nothing(
    call, server, tmp_path, prompt, schema, said
):
    (tmp_path / "pr.diff").write_text("-check()")
    (tmp_path / "sample.json").write_text('{"risk": "string"}')
    done = call(*prompt, schema=schema)
    assert (done.returncode, server.seen) == (2, [])
    assert said in done.stderr


def test_a_401_says_if_no_key_was_sent(call, server):
    server.script = [Fail(401), Fail(401)]
    assert "No key was sent" in call("Hi", env={"OPENAI_API_KEY": "dummy"}).stderr
    assert "Check the key" in call("Hi", "--api-key-env", "KEY", env={"KEY": "dummy"}).stderr
