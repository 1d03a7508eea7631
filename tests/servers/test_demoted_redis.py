"""An address leads to another Redis, while the connections to the old primary stay open."""

from contextlib import closing as closed

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.sync import Lease
from tests.builders import claims_in, fleet, instance, node, spec, uid
from tests.harness.processes import wait_for
from tests.harness.relay import Relay


@pytest.fixture
def fail_over(deployment, new_redis, closing):
    old = new_redis("--repl-diskless-sync-delay", "0")
    new = new_redis("--replicaof", "127.0.0.1", old.port, "--repl-diskless-sync-delay", "0")
    address = closing(Relay(old.port))
    deployment.configure(store={"url": f"redis://127.0.0.1:{address.port}/0", "save_changes": False})

    def run(**options):
        old.client.set("copied", 1)
        wait_for(lambda: new.client.get("copied"))
        new.client.replicaof("NO", "ONE")
        address.server_port = new.port
        if "min-replicas-to-write" not in options:
            old.client.replicaof("127.0.0.1", new.port)
        for name, value in options.items():
            old.client.config_set(name, value)
        return new

    return run


def test_a_worker_claims_on_the_new_primary(fail_over, config, client):
    api.load_fleet(config, fleet(node("h1")))
    with api.Service(config):
        client.select_destinations(spec(), [uid(1)])
        fail_over()
        client.select_destinations(spec(), [uid(2)])
    assert claims_in(api.dump_fleet(config)) == {uid(1): "h1", uid(2): "h1"}


@pytest.mark.parametrize("options", [{}, {"replica-serve-stale-data": "no"}, {"min-replicas-to-write": 1}])
def test_an_agent_reports_to_the_new_primary(fail_over, config, options):
    with closed(api.Reporter(config)) as reporter:
        reporter.report(node("h1"))
        fail_over(**options)
        reporter.heartbeat()
        reporter.report(node("h1", instance("a")))
    assert api.dump_fleet(config).nodes[0].report.instances == [instance("a")]


def test_the_sync_takes_its_lease_on_the_new_primary(fail_over, config):
    with closed(Store(config.settings)) as store:
        store.get("meta", "id")
        new = fail_over()
        Lease(store).acquire()
        assert new.client.exists(store.key("sync_leader"))


def test_connections_that_only_read_leave_too(fail_over, config):
    with closed(Store(config.settings)) as store:
        pool = store.redis.connection_pool
        reader = pool.get_connection()
        store.redis.ping()
        new = fail_over()
        store.redis.set("written", 1)
        pool.release(reader)  # and so it is the next to be used
        assert store.redis.info("server")["tcp_port"] == new.port
