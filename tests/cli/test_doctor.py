import json

from support.commands import trueup


def findings(done):
    return {row["name"]: row["status"] for row in map(json.loads, done.stdout.splitlines())}


def test_doctor_says_what_is_usable_and_prints_no_secret(tmp_path):
    (tmp_path / "pi").touch(0o755)
    env = {"OPENAI_API_KEY": "sk-secret-0123456789", "PATH": str(tmp_path)}
    done = trueup("doctor", "--json", cwd=tmp_path, env=env)
    found = findings(done)
    names = ("openai", "anthropic", "diskcache", "pi", "claude", "state")
    assert [found[name] for name in names] == ["ok", "absent", "ok", "ok", "absent", "ok"]
    assert done.returncode == 0
    assert "secret" not in done.stdout + trueup("doctor", cwd=tmp_path, env=env).stdout


def test_doctor_fails_on_what_is_configured_and_cannot_work(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.trueup]\ncache_dir = "pyproject.toml/c"\n')
    done = trueup("doctor", "--json", cwd=tmp_path, env={"TRUEUP_MODE": "offline"})
    broken = {name for name, status in findings(done).items() if status == "broken"}
    assert (done.returncode, broken) == (1, {"mode", "cache_dir"})
    (tmp_path / "pyproject.toml").write_text('[tool.trueup]\ncachedir = "c"\n')
    assert "no setting 'cachedir'" in trueup("doctor", cwd=tmp_path).stdout
