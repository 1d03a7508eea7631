"""The sync while a cell, Placement, Redis or another sync fails."""

import signal
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.openstack.cell_tables import utc_now
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.store.sync import Lease, NotLeading, has_leader
from tests.harness.deployment import write_config
from tests.harness.processes import free_port, wait_for
from tests.nova_reference.sync.recorded_cloud import SMALL


def test_a_cell_that_hangs_goes_down_frees_nothing_and_holds_up_no_other(cloud, mirror):
    two = cloud.add_cell("two")
    cloud.add_host("a"), cloud.add_host("b", "two")
    server = cloud.boot("b", cell="two")
    mirror.start(DEFAULT={"service_down_time": 3, "report_interval": 1})

    def down(*tables):
        for each in tables:
            each.update("services", {}, last_seen_up=utc_now())
        beats = mirror.store.redis.zrange(mirror.store.key("beats"), 0, -1, withscores=True)
        now = 1000 * mirror.store.redis.time()[0]
        return {"a.node", "b.node"} - {name.decode() for name, at in beats if at > now - 3000}

    wait_for(lambda: not down(cloud.cell, two))
    with closing(sqlite3.connect(two.path)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        booted = cloud.boot("a")
        mirror.refresh()
        assert mirror.held("a") == {booted: SMALL}
        wait_for(lambda: down(cloud.cell) == {"b.node"})
        assert mirror.held("b") == {server: SMALL}
    wait_for(lambda: not down(cloud.cell, two))


def test_a_cell_that_cannot_be_reached_at_the_start_is_not_taken_for_empty(cloud, mirror, caplog):
    cloud.add_cell("two"), cloud.add_cell("three")
    cloud.add_host("a"), cloud.add_host("b", "two"), cloud.add_host("c", "three")
    mirror.start()
    mirror.stop()
    closed = f"mysql+pymysql://nova:hunter2@127.0.0.1:{free_port()}/nova"
    for cell, url in (("two", closed), ("three", "nova:hunter2")):
        cloud.api.update("cell_mappings", {"id": cloud.cell_ids[cell]}, database_connection=url)
    mirror.start()
    assert list(mirror.entries) == ["a", "b", "c"]
    wait_for(lambda: "Cannot read the database of the cell" in caplog.text)
    assert ("is not valid" in caplog.text, "hunter2" in caplog.text) == (True, False)


def test_without_placement_nothing_is_freed_and_services_are_still_followed(cloud, mirror, caplog):
    cloud.add_host("a")
    server = cloud.boot("a")
    mirror.start()
    cloud.placement.stop()
    try:
        mirror.prompt("node:a.node")
        wait_for(lambda: "Placement is unavailable" in caplog.text)
        cloud.cell.update("services", {"host": "a"}, disabled=True)
        wait_for(lambda: mirror.node("a").traits)
        assert mirror.held("a") == {server: SMALL}
    finally:
        cloud.placement.start()
    cloud.free(server)
    mirror.refresh()
    assert mirror.held("a") == {server: {}}


def test_the_store_recovers_unaided_from_a_loss(cloud, mirror):
    cloud.add_host("a")
    cloud.api.insert("aggregates", name="edge")
    server = cloud.boot("a")
    mirror.start()
    before, redis = mirror.snapshot, mirror.store.redis
    mirror.store.remember(mirror.store.send(mirror.store.command("catch_up", seen_token=""))[0])
    redis.delete(*redis.keys(mirror.store.key("*")))
    mirror.refresh()  # this client knew the old store, so it would mark the new one as lost
    assert (mirror.snapshot, mirror.held("a")) == (before, {server: SMALL})
    assert redis.hmget(mirror.store.key("meta"), "lost", "refilling") == [None, None]


def test_writes_that_redis_lost_under_the_same_lease_are_made_again(cloud, mirror):
    cloud.add_host("a")
    mirror.start()
    mirror.store.redis.delete(*(mirror.store.key(name) for name in ("nodes", "states", "instances", "uuids")))
    mirror.store.redis.hset(mirror.store.key("meta"), "sync_writes", 0)
    wait_for(lambda: "a" in mirror.entries)


def test_a_copy_without_the_lease_writes_nothing(cloud, mirror):
    cloud.add_host("a")
    cloud.api.insert("aggregates", name="edge")
    mirror.start()
    before, other = mirror.snapshot, Lease(mirror.store)
    cell = mirror.node("a").cell
    for write in (
        other.acquire,
        lambda: other.remove_nodes(cell, ["a.node"]),
        lambda: other.write_aggregates([]),
    ):
        with pytest.raises(NotLeading):
            write()
    other.resign()
    assert (mirror.snapshot, has_leader(mirror.store)) == (before, True)


def test_a_second_command_stands_by_and_takes_over(cloud, mirror):
    cloud.add_host("a")
    mirror.deployment.configure(nova_sync={"lease_time": 2})
    first = mirror.deployment.start("scheduler-nova-sync")
    first.wait_for_log("Ready: mirroring 1 nodes in 1 of 1 cells")
    second = mirror.deployment.start("scheduler-nova-sync")
    second.wait_for_log("Standing by")
    first.signal(signal.SIGSTOP)
    server = cloud.boot("a")
    second.wait_for_log("Ready:")
    assert mirror.held("a") == {server: SMALL}
    first.signal(signal.SIGCONT)
    first.wait_for_log("Standing by")
    assert (first.stop(), second.stop(), has_leader(mirror.store)) == (0, 0, False)


def test_novas_databases_are_opened_read_only(mirror):
    with (
        closing(Databases(mirror.config).api()) as database,
        pytest.raises(SchedulerUnavailable, match="readonly"),
    ):
        database.rows(sa.text("DELETE FROM cell_mappings"))


def test_the_command_refuses_a_config_that_is_not_novas(mirror):
    mirror.deployment.configure(placement={"auth_type": ""})
    result = mirror.deployment.run("scheduler-nova-sync")
    assert (result.returncode, "[placement] auth_type is not set" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("", "connection is not set"),
        ("mysql://nova:hunter2@127.0.0.1:x/", "API database is not valid"),
        ("mysql://nova:a$hunter2@127.0.0.1/", "for a dollar sign"),
    ],
)
def test_a_bad_url_is_refused_and_not_shown(url, complaint, tmp_path):
    path = write_config(tmp_path / "nova.conf", {"api_database": {"connection": url}})
    with pytest.raises(InvalidInput, match=complaint) as refusal:
        Databases(Config([path])).api()
    assert "hunter2" not in str(refusal.value)
