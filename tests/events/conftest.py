import pytest

from support.agent_clis import BIN, INSTALL, Claude, clean_environment
from support.components import need
from support.event_projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def use_stub(project, tmp_path_factory):
    need((BIN / "claude").exists(), "The pinned claude", INSTALL)
    home = tmp_path_factory.mktemp("home")
    (project.folder / ".bin" / "claude").symlink_to(BIN / "claude")
    return lambda stub: project.env.update(
        clean_environment(home) | Claude().variables(stub, home) | {"PATH": project.env["PATH"]}
    )
