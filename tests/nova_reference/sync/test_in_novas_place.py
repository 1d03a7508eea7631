"""The daemon as the tools that deploy Nova start and probe it."""

import os
import signal
import sqlite3
from contextlib import closing as closed

import oslo_messaging
import psutil
import pytest

from scheduler_daemon import api
from scheduler_daemon.messaging import transport
from scheduler_daemon.openstack.cell_tables import utc_now
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.shadow import read_comparisons
from scheduler_daemon.store.sync import has_leader
from tests.builders import spec, uid
from tests.docs.reader import Reader
from tests.harness.processes import Process, command_path, run_command, wait_for
from tests.nova_reference.sync.recorded_cloud import SMALL, provider_uuid

OWNER = {"project_id": "p", "user_id": "u"}


@pytest.fixture
def start(deployment, cloud, request):
    """This starts a link named nova-scheduler, with the config only where Nova would look for it."""
    cloud.add_host("a"), cloud.add_host("new", mapped=False)
    deployment.configure(
        **cloud.conf, DEFAULT={"report_interval": 0.2}, scheduler={"discover_hosts_in_cells_interval": 1}
    )
    # The service list is in [database], which the cell's template must therefore not use.
    deployment.configure(database={"connection": f"sqlite:///{cloud.cell.path}"})
    cloud.api.update(
        "cell_mappings", {"id": cloud.cell_ids["one"]}, database_connection=f"sqlite:///{cloud.cell.path}"
    )
    home = deployment.folder
    (home / ".nova").mkdir()
    (home / ".nova/nova.conf").symlink_to(deployment.config_file)
    (home / "nova-scheduler").symlink_to(command_path("scheduler-daemon"))

    def run(*flags):
        process = Process([home / "nova-scheduler", *flags], home / "link.log", {"HOME": str(home)})
        request.addfinalizer(process.kill)
        return process

    return run


def rows(tables, query):
    with closed(sqlite3.connect(tables.path, timeout=30)) as connection:
        return connection.execute(query).fetchall()


def own_rows(cloud):
    return rows(
        cloud.cell,
        "select host, topic, version, report_count > 2 from services where binary = 'nova-scheduler'",
    )


def ping(config):
    broker = transport.rpc_transport(config)
    target = oslo_messaging.Target(topic="scheduler", server="test-host", namespace="baseapi", version="1.1")
    try:
        return oslo_messaging.get_rpc_client(broker, target, timeout=20).call({}, "ping", arg=[1])
    finally:
        broker.cleanup()


def test_it_passes_every_probe_and_serves(start, cloud, config, client):
    cloud.cell.insert(
        "services", host="c", binary="nova-conductor", version=66, report_count=1, last_seen_up=utc_now()
    )
    daemon = start()
    daemon.wait_for_log("Ready: 1 workers")
    family = [psutil.Process(daemon.popen.pid), *daemon.children]
    assert [each.name() for each in family] == ["nova-scheduler"] * 3
    assert ping(config) == {"service": "scheduler", "arg": [1]}
    wait_for(lambda: own_rows(cloud) == [("test-host", "scheduler", 66, 1)])
    wait_for(lambda: rows(cloud.cell, "select mapped from compute_nodes where host = 'new'") == [(1,)])
    assert (
        client.select_destinations(spec(**OWNER, force_hosts=["new"]), [uid("in place")])[0][0].host == "new"
    )
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("is in force", times=2)
    assert (daemon.stop(), has_leader(Store(config.settings)), daemon.log.count("Leading")) == (0, False, 1)


@pytest.mark.parametrize("has_reconnected", [False, True])
def test_another_scheduler_gets_requests_only_once_ours_has_stopped(
    start, client, rabbit_server, has_reconnected
):
    (daemon := start()).wait_for_log("Ready: 1 workers")
    if has_reconnected:
        rabbit_server.control("close_all_connections", "a test")
        daemon.wait_for_log("Reconnected")
        wait_for(lambda: rabbit_server.queue_state("scheduler") == (0, 1))
    with rabbit_server.connection() as other:
        taken = []
        other.default_channel.basic_consume("scheduler", callback=taken.append, no_ack=True)
        for name in "abcd":
            assert client.select_destinations(spec(**OWNER), [uid(name)])[0][0].host
        daemon.stop()
        client.cast_select_destinations(spec(**OWNER), [uid("e")])
        other.drain_events(timeout=30)
    assert [uid("e") in str(each.body) for each in taken] == [True]


def test_each_write_to_nova_can_be_turned_off(start, deployment, cloud):
    deployment.configure(
        nova_service={"heartbeat": False}, scheduler={"discover_hosts_in_cells_interval": -1}
    )
    before = cloud.api.path.read_bytes(), cloud.cell.path.read_bytes()
    start().wait_for_log("Ready: 1 workers")
    assert (cloud.api.path.read_bytes(), cloud.cell.path.read_bytes()) == before


def test_it_takes_no_request_before_the_first_pass_but_answers_ping(start, cloud, config, rabbit_server):
    os.kill(cloud.placement.pid, signal.SIGSTOP)
    try:
        daemon = start()
        daemon.wait_for_log("Waiting for the sync")
        assert (ping(config)["service"], rabbit_server.queue_state("scheduler")) == ("scheduler", (0, 0))
    finally:
        os.kill(cloud.placement.pid, signal.SIGCONT)
    daemon.wait_for_log("Ready: 1 workers")
    assert (ping(config)["service"], rabbit_server.queue_state("scheduler")) == ("scheduler", (0, 1))
    assert rabbit_server.queue_state("scheduler.test-host.starting") is None


def test_a_shadow_learns_novas_choice_from_placement_and_writes_nothing(start, cloud, config, client):
    cloud.add_host("b")
    cloud.boot("b")
    shadow, store = start("--shadow"), Store(config.settings)
    shadow.wait_for_log("Ready: shadow")
    before = cloud.api.path.read_bytes(), cloud.cell.path.read_bytes()

    def compare(instance, ram=512):
        count = len(read_comparisons(store))
        client.cast_select_destinations(spec(ram=ram, **OWNER), [instance])
        return wait_for(lambda: read_comparisons(store)[count:])[0]

    # Nova's claim has landed, and has been mirrored, before the shadow sees the request.
    first = cloud.allocate(uid("first"), {"a.node": {"VCPU": 1, "MEMORY_MB": 8192}})
    wait_for(lambda: api.dump_fleet(config).nodes[0].report.instances)
    assert (compare(first, 8192).result, read_comparisons(store)[0].serving.node) == ("best", "a.node")
    found = compare(cloud.allocate(uid("second"), {"b.node": SMALL}), 9999)
    assert (found.result, found.rejected_by, "2 lack MEMORY_MB" in found.shadow.reason) == (
        "only_serving",
        "CapacityFilter",
        True,
    )
    assert (cloud.api.path.read_bytes(), cloud.cell.path.read_bytes()) == before
    cloud.api.insert("instance_mappings", instance_uuid=uid("third"), cell_id=1, project_id="p")
    assert compare(uid("third")).result == "only_shadow"
    held = cloud.placement.call("GET", f"/resource_providers/{provider_uuid('b.node')}/allocations")[
        "allocations"
    ]
    assert uid("third") not in held


def test_a_shadows_sync_gives_way_to_one_that_serves(start, deployment):
    deployment.configure(nova_sync={"lease_time": 2})
    shadow = start("--shadow")
    shadow.wait_for_log("Ready: shadow")
    deployment.start("scheduler-nova-sync").wait_for_log("Ready:")
    assert "Giving up the lease" in shadow.log


def test_schedctl_checks_the_files_that_the_daemon_would_read(start, deployment):
    (folder := deployment.folder / ".nova/nova.conf.d").mkdir()
    (folder / "later.conf").write_text("[database]\nconnection =\n")
    home = {**os.environ, "HOME": str(deployment.folder)}
    result = run_command("schedctl", "config", "check", "--nova", env=home)
    assert (result.returncode, "[database] connection is not set" in result.stdout) == (2, True)


def test_a_reader_can_follow_the_page_on_switching(start, deployment, cloud, config, closing):
    def before(command):
        if command.startswith("schedctl shadow"):
            reader.run("scheduler-daemon --nova &")  # in nova-scheduler's stead
            with api.SchedulerClient(config) as client:
                client.select_destinations(spec(**OWNER), [uid("booted")])
            wait_for(lambda: read_comparisons(Store(config.settings)))

    # The reader's own environment lacks Nova's eventlet, which warns when oslo imports it.
    environment = {"HOME": deployment.folder, "PYTHONWARNINGS": "ignore"}
    closing(closed(reader := Reader(deployment.folder, environment)))
    reader.follow("docs/how-to/switch-from-nova-scheduler.md", before)


def test_the_check_warns_of_a_misspelt_section_and_of_a_redis_that_is_not_named(start, deployment):
    text = deployment.config_file.read_text().replace(
        "[store]", "[placment_database]\nconnection = x\n[other]"
    )
    deployment.config_file.write_text(text)
    printed = run_command(
        "schedctl", "config", "check", "--nova", env={**os.environ, "HOME": str(deployment.folder)}
    ).stdout
    assert "did you mean the section [placement_database]?" in printed
    assert "[store] url is not set" in printed
