import pytest

from support.flows import write
from trueup import AgentSpec, ConfigError

CAPSULE = {
    "agent.toml": 'model = "sonnet"\ntools = ["Read"]\n[limits]\nmax_turns = 3\n',
    "system.md": "Be brief.\n",
    "skills/style/SKILL.md": "Short words.\n",
    "skills/style/more/words.txt": "a\n",
}
KEY = "capsule-key-0123456789"


def load(folder, changes=None):
    write(folder, CAPSULE | (changes or {}))
    return AgentSpec.load(folder)


def test_the_digest_follows_content_and_not_place_comments_or_line_ends(tmp_path):
    spec = load(tmp_path / "a")
    assert (spec.model, spec.tools, spec.max_turns) == ("sonnet", ("Read",), 3)
    assert (spec.system, list(spec.skills)[1]) == ("Be brief.\n", "style/more/words.txt")
    same = {name: text.replace("\n", "\r\n") for name, text in CAPSULE.items()}
    assert load(tmp_path / "b", same | {"README.md": "x"}).digest == spec.digest
    for name, text in CAPSULE.items():
        assert load(tmp_path / "c", {name: f"{text}max_files = 1"}).digest != spec.digest


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agent.toml": 'system = "../outside.md"'}, "leads out"),
        ({"agent.toml": 'skills = ["../skill"]'}, "leads out"),
        ({"agent.toml": 'system = "none.md"'}, "no file none.md"),
        ({"agent.toml": 'skills = ["skills"]'}, "no SKILL.md"),
        ({"agent.toml": 'api_key = "x"'}, "is a credential"),
        ({"agent.toml": f"# {KEY}"}, "credential in agent.toml"),
        ({"system.md": KEY}, "credential in the system prompt"),
        ({"skills/style/a": "-----BEGIN RSA PRIVATE KEY-----"}, "credential in style/a"),
        ({"skills/style/.env": "A=b"}, "file of credentials"),
        ({"agent.toml": "modle = 1"}, "no setting 'modle'"),
        ({"agent.toml": 'tools = "Read"'}, "must be a list"),
        ({"agent.toml": "[limits]\nmax_files = -1"}, "max_files"),
        ({"agent.toml": "limits = 1"}, "must be a table"),
        ({"agent.toml": "="}, "line 1"),
    ],
)
def test_a_bad_capsule_is_refused_with_the_cause(tmp_path, monkeypatch, changes, cause):
    monkeypatch.setenv("CAPSULE_API_KEY", KEY)
    write(tmp_path, {"outside.md": "x", "skill/SKILL.md": "x"})
    with pytest.raises(ConfigError, match=cause) as raised:
        load(tmp_path / "capsule", changes)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("link", ["skills/style/link", "skills/other", "system.md"])
def test_a_link_cannot_lead_out(tmp_path, link):
    write(tmp_path, {"outside/SKILL.md": "x"})
    load(capsule := tmp_path / "capsule")
    (capsule / link).unlink(missing_ok=True)
    (capsule / link).symlink_to(tmp_path / "outside")
    with pytest.raises(ConfigError, match="leads out"):
        AgentSpec.load(capsule)


def test_what_is_no_capsule_is_refused_with_a_typed_error(tmp_path):
    (tmp_path / "agent.toml").write_text("tools = " + "[" * 5000)
    for folder in (None, tmp_path):
        with pytest.raises(ConfigError, match="capsule"):
            AgentSpec.load(folder)
    with pytest.raises(ConfigError, match="invalid Unicode in the system prompt"):
        AgentSpec(system="\ud800")


def test_a_spec_keeps_the_skills_that_its_digest_stands_for():
    spec = AgentSpec(skills=(skills := {"a/SKILL.md": b"one"}))
    skills["a/SKILL.md"] = b"two"
    assert spec.skills == {"a/SKILL.md": b"one"}
