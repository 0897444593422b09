import os
import re
import signal
import sys
from importlib.machinery import PathFinder

import pytest
from hypothesis import HealthCheck, settings

from support.local_model import serving
from support.postgres import Postgres

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# No test may see a real key, address or mode from the shell that started the suite.
AMBIENT = re.compile(
    r"_API_KEY$|_AUTH_TOKEN$|_BASE_URL$|_API_BASE$|^AZURE_OPENAI|^OLLAMA_|^TRUEUP_MODE$"
    r"|^TRUEUP_STORE$|^PG[A-Z]+$|^NATS_|^DASK_"
    r"|^(HTTPS?|ALL|NO)_PROXY$",
    re.IGNORECASE,
)
for name in list(filter(AMBIENT.search, os.environ)):
    del os.environ[name]

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Unrewritten:
    """Imports trueup as written. pytest would parse it again, as a plugin's package, and on
    Python 3.11 that fails if two threads load a module each at once."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, path) if name.startswith("trueup.") else None


sys.meta_path.insert(0, Unrewritten)


@pytest.fixture(scope="session")
def local_model():
    """The base URL of a real llama.cpp server with the model ``smollm2``."""
    with serving() as url:
        yield url


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server. A test that stops or kills one starts its own."""
    with Postgres() as server:
        yield server
