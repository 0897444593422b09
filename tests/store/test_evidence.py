import pytest

from support.calls import GOOD, VALUE, Verdict, answer, scripted, stored_bytes
from support.commands import trueup
from trueup import Attachment, ConfigError, EvidencePolicy, HTTPTransport, try_validated

KEY = "sk-evidence-0123456789"


def call(folder, evidence, script, prompt="PROMPT", mode=None):
    def check(verdict):
        if verdict.score == 1:
            raise ValueError("not what the PROMPT asks")

    caller = scripted(script, folder, evidence=evidence, mode=mode)
    parts = [f"{prompt} {KEY}", Attachment(b"a PROMPT in a file")]
    options = {"system": "PROMPT", "lessons": "PROMPT", "stop": "PROMPT", "extra_check": check}
    return try_validated(caller, parts, Verdict, **options)


@pytest.mark.parametrize("request_level", ["full", "redacted", "hash_only"])
@pytest.mark.parametrize("response_level", ["full", "redacted", "hash_only"])
def test_only_what_the_policy_keeps_is_stored_and_all_still_replays(
    tmp_path, request_level, response_level
):
    HTTPTransport(api_key=KEY)
    policy = EvidencePolicy(request_level, response_level)
    rejected = [answer(f"REPLY {KEY}"), answer(1, "REPLY")]
    assert call(tmp_path, policy, [*rejected, GOOD]).ok
    assert not call(tmp_path, policy, [*rejected, answer(1)], "Another PROMPT").ok
    stored = stored_bytes(tmp_path)
    found = [word in stored for word in (KEY.encode(), b"PROMPT", b"REPLY")]
    assert found == [False, request_level == "full", response_level == "full"]
    assert (b" chars]" in stored) == ("redacted" in (request_level, response_level))
    assert call(tmp_path, None, []).value == VALUE
    assert call(tmp_path, policy, [], "Another PROMPT", "replay").error.kind == "invalid_output"
    assert "What changed: messages" in call(tmp_path, policy, [], "New", "replay").error.diff


@pytest.mark.parametrize("level", ["redacted", "hash_only"])
def test_the_commands_read_what_is_left(tmp_path, level):
    key = call(tmp_path, level, [answer("high"), GOOD]).key
    for command in (["cache", "list"], ["cache", "show", key], ["cache", "verify"], ["lessons"]):
        done = trueup(*command, "-d", ".", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")


def test_a_misspelt_level_is_refused():
    with pytest.raises(ConfigError, match="hash_only"):
        scripted([], evidence="hashed")
