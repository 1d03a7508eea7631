from contextlib import ExitStack

import pytest

from scheduler_daemon import api
from tests.service.wire import Wire


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def config(deployment):
    return api.Config([deployment.config_file])


@pytest.fixture
def client(config, closing):
    return closing(api.SchedulerClient(config, timeout=30))


@pytest.fixture
def wire(config, rabbit_server, closing):
    return closing(Wire(config, rabbit_server))
