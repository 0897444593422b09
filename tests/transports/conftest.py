from contextlib import ExitStack, closing

import pytest

from support.provider_server import ProviderServer
from support.transport_drivers import Driver


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


@pytest.fixture
def drive():
    """Makes drivers, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Driver(*args, **options)))
