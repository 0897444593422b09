import pytest

from support.nats_sites import Mesh


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Mesh(tmp_path) as sites:
        yield sites
