"""trueup as users install it, away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from support.commands import environment, python
from support.components import ROOT
from support.provider_server import ProviderServer


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("src", "docs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the sdist
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_makes_a_call_and_prints_the_brief(package, source, tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package(source))
    shutil.rmtree(source)
    env = {"PYTHONPATH": str(site)}
    where = python("-c", "import trueup; print(trueup.__file__)", cwd=tmp_path, env=env).stdout
    assert where.startswith(str(site))
    assert (site / "trueup" / "py.typed").exists()

    def trueup(*arguments):
        options = {"cwd": tmp_path, "env": environment(tmp_path, **env), "input": ""}
        return run(site / "bin" / "trueup", *arguments, **options)

    assert trueup("brief") == (ROOT / "docs" / "brief.md").read_text()
    assert all(page.stem in trueup("docs") for page in ROOT.glob("docs/*.md"))
    with ProviderServer(["seven", "7"]) as server:
        call = ["call", "Hi", "-m", "openai/m", "--base-url", server.url, "-s", "builtins:int"]
        assert trueup(*call) == "7\n"
