import importlib
import json
import os
import tempfile
from contextlib import ExitStack
from functools import partial

import pytest

from scheduler_daemon import api
from scheduler_daemon.cli import schedctl as command
from tests.harness.deployment import Deployment
from tests.harness.servers import MissingServer, RabbitServer, RedisServer
from tests.store.ledger import Ledger

_missing = set()


def started(server_class, *arguments):
    try:
        return server_class(*arguments)
    except MissingServer as error:
        skip_loudly(str(error))


def skip_loudly(message):
    if os.environ.get("CI"):
        pytest.fail(message)
    _missing.add(message)
    pytest.skip(message)


def pytest_collection_modifyitems(items):
    """Start the slow files first, so that no process is left to work alone at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_terminal_summary(terminalreporter):
    for message in sorted(_missing):
        terminalreporter.write_sep("!", f"TESTS WERE SKIPPED: {message}", red=True, bold=True)


@pytest.fixture
def libvirt():
    try:
        return importlib.import_module("libvirt")
    except ImportError:
        skip_loudly("libvirt-python is not installed; see bindep.txt")


@pytest.fixture(scope="session")
def redis_server():
    with tempfile.TemporaryDirectory(prefix="redis-") as folder:
        server = started(RedisServer, folder)
        yield server
        server.stop()


@pytest.fixture(scope="session")
def rabbit_server():
    with tempfile.TemporaryDirectory(prefix="rabbit-") as folder:
        server = started(RabbitServer, folder)
        yield server
        server.stop()


@pytest.fixture
def new_redis(tmp_path):
    """Starts Redis servers that a test may break."""
    servers = []

    def start(*options):
        servers.append(started(RedisServer, tmp_path / f"redis-{len(servers)}", *options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def deployment(tmp_path, redis_server, rabbit_server, monkeypatch):
    """Real Redis and RabbitMQ, both as good as empty."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    rabbit_server.clear()
    deployment = Deployment(tmp_path, redis_server.url, rabbit_server.url)
    yield deployment
    deployment.close()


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
def schedctl(deployment, capsys):
    """In this process, which saves a second for each. Gives the parsed JSON, or with `table` the text."""

    def run(*arguments, status=0, table=False):
        form = [] if table else ["-f", "json"]
        try:
            actual = command.main([*map(str, arguments), *form, "--config-file", str(deployment.config_file)])
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == status, printed
        run.errors = printed.err
        return printed.out if table or not printed.out else json.loads(printed.out)

    return run


@pytest.fixture(params=["redis", "memory"])
def new_ledger(request):
    """The scripts must do the same on the demo's stand-in for Redis."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else "memory://tests"
    return partial(Ledger, url)


@pytest.fixture
def ledger(new_ledger):
    return new_ledger()
