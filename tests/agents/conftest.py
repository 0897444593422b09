import os
from contextlib import ExitStack

import pytest

from support.agent_clis import Claude, Pi, clean_environment
from support.agent_rigs import Rig, survivors


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """An empty working folder, in a process that knows nothing of this machine's logins."""
    for name in [name for name in os.environ if not name.startswith(("TRUEUP_", "PYTEST_"))]:
        monkeypatch.delenv(name)
    for name, value in clean_environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def rig_for(cli, tmp_path):
    with ExitStack() as stack:
        yield Rig(cli, tmp_path / "home", stack)
        assert survivors(tmp_path) == []


@pytest.fixture(params=[Claude(), Pi()], ids=lambda cli: cli.name)
def cli(request, tmp_path):
    yield from rig_for(request.param, tmp_path)


@pytest.fixture
def claude(tmp_path):
    yield from rig_for(Claude(), tmp_path)


@pytest.fixture
def pi(tmp_path):
    yield from rig_for(Pi(), tmp_path)
