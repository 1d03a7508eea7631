import pytest

from tests.service.wire import Wire


@pytest.fixture
def wire(config, rabbit_server, closing):
    return closing(Wire(config, rabbit_server))
