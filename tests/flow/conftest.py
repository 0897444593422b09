import pytest

from support.flows import Project, served
from support.provider_server import ProviderServer


@pytest.fixture
def project(tmp_path):
    with ProviderServer(served) as server:
        yield Project(tmp_path, server)
