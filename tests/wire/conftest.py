import pytest

from tests.wire.plain import PlainClient


@pytest.fixture
def plain(deployment, rabbit_server):
    with rabbit_server.connection() as connection:
        yield PlainClient(connection)
