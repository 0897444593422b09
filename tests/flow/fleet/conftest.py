import pytest

from support.fleet import Cluster, until
from support.flows import served
from support.postgres import PASSWORD
from support.provider_server import ProviderServer

WORKERS_KEY = "sk-dummy-of-the-workers-0123456789"


@pytest.fixture(scope="package")
def _cluster():
    """Two workers of three threads. A task is given up when its second worker dies."""
    env = {"PGPASSWORD": PASSWORD, "TEST_API_KEY": WORKERS_KEY}
    config = {"distributed.scheduler.allowed-failures": 1}
    with Cluster(2, 3, env, config, revives=True) as running:
        yield running


@pytest.fixture
def cluster(_cluster):
    """At full strength, whatever the test before did to it."""
    until(lambda: {w.address for w in _cluster.workers} == _cluster.client.nthreads().keys())
    return _cluster


@pytest.fixture
def server():
    with ProviderServer(served) as running:
        yield running


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture(autouse=True)
def _in_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
