from functools import partial

import pytest

from tests.store.ledger import Ledger


@pytest.fixture(params=["redis", "memory"])
def new_ledger(request):
    """The scripts must do the same on the demo's stand-in for Redis."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else "memory://tests"
    return partial(Ledger, url)


@pytest.fixture
def ledger(new_ledger):
    return new_ledger()
