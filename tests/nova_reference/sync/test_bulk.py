"""Reading Placement's database, on SQLite and on PostgreSQL, and the pace of reading its API."""

import shutil
import time
from contextlib import closing
from uuid import uuid4

import pytest
import sqlalchemy as sa
from nova.db.api import models as api_models
from nova.db.main import models as cell_models

from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.host_discovery import HostDiscovery
from scheduler_daemon.openstack.pacer import Pacer
from scheduler_daemon.openstack.service_row import ServiceRow
from tests.conftest import started
from tests.harness.deployment import Deployment
from tests.harness.postgresql import PostgresServer
from tests.harness.processes import free_port, wait_for
from tests.nova_reference.placement_server import PlacementServer
from tests.nova_reference.sync.mirroring import Mirroring
from tests.nova_reference.sync.recorded_cloud import SMALL, RecordedCloud


def test_it_asks_the_api_nothing_of_a_node_and_sees_an_allocation_deleted(cloud, mirror):
    cloud.add_host("a")
    stranger, server = cloud.allocate(str(uuid4()), {"a.node": SMALL}), cloud.boot("a")
    calls = cloud.placement.process.log.count("/resource_providers/")
    mirror.start(placement_database=cloud.placement.database, nova_sync={"placement_interval": 0.2})
    assert mirror.held("a") == {server: SMALL, stranger: SMALL}
    cloud.free(stranger), cloud.free(server)
    wait_for(lambda: mirror.held("a") == {server: {}})
    assert cloud.placement.process.log.count("/resource_providers/") == calls + 1  # to verify the database


@pytest.mark.parametrize(
    "fault", ["not the database that Placement uses now", "Cannot read Placement's database"]
)
def test_a_database_that_is_stale_or_away_gives_way_to_the_api(cloud, mirror, caplog, fault):
    cloud.add_host("a")
    shutil.copy(cloud.placement.folder / "placement.sqlite", stale := cloud.folder / "stale.sqlite")
    server = cloud.boot("a")
    url = f"sqlite:///{stale}" if "uses now" in fault else f"mysql://nova:hunter2@127.0.0.1:{free_port()}/p"
    mirror.start(placement_database={"connection": url})
    assert (mirror.held("a"), fault in caplog.text, "hunter2" in caplog.text) == (
        {server: SMALL},
        True,
        False,
    )


def test_paced_work_keeps_to_its_share_of_the_time(monkeypatch):
    clock, pacer, worked = [1000.0], Pacer(0.1, burst=2), 0.0
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    while clock[0] < 2000:
        if pacer.is_due:
            with pacer.working():
                clock[0], worked = clock[0] + 0.25, worked + 0.25
        clock[0] += 0.05
    assert worked == pytest.approx(0.1 * 1000 + 2, abs=0.5)


def test_every_query_runs_on_postgresql(tmp_path, redis_server, request):
    server = started(PostgresServer)
    request.addfinalizer(server.stop)
    placement = PlacementServer(tmp_path / "placement", server.new_database("placement"))
    request.addfinalizer(placement.stop)
    cloud = RecordedCloud(tmp_path, placement)
    cloud.add_host("a"), cloud.add_host("new", mapped=False)
    cloud.add_provider("ceph", {"DISK_GB": 100}, traits=["MISC_SHARES_VIA_AGGREGATE"])
    for name in ("ceph", "a.node"):
        cloud.put(name, "aggregates", ["11111111-1111-4111-8111-111111111111"])
    cloud.cell.update("services", {"host": "a"}, id=2**30)  # whose square needs more than 32 bits
    instance = cloud.boot("a", {"a.node": SMALL, "ceph": {"DISK_GB": 5}})
    urls = {name: server.new_database(name) for name in ("api", "cell")}
    cloud.api.update("cell_mappings", {"id": cloud.cell_ids["one"]}, database_connection=urls["cell"])
    for source, models, url in (
        (cloud.api, api_models, urls["api"]),
        (cloud.cell, cell_models, urls["cell"]),
    ):
        _copy(source.engine, models.BASE.metadata, url)
    mirror = Mirroring(Deployment(tmp_path, redis_server.url), cloud)
    request.addfinalizer(mirror.stop)
    mirror.start(
        api_database={"connection": urls["api"]},
        database={"connection": urls["cell"]},
        placement_database=placement.database,
    )
    assert mirror.held("a") == {instance: SMALL | {"DISK_GB": 5}}
    assert "GET /resource_providers " not in placement.process.log
    databases = Databases(mirror.config)
    for writer in (ServiceRow(databases.of_the_service_list(), "h", 10, 60), HostDiscovery(databases, 10)):
        with closing(writer):
            writer.step(), writer.step()
    wait_for(lambda: "new" in mirror.entries)
    with closing(databases.api()) as database, pytest.raises(SchedulerUnavailable, match="read-only"):
        database.rows(sa.text("DELETE FROM host_mappings"))


def _copy(source, metadata, url):
    engine = sa.create_engine(url)
    metadata.create_all(engine)
    with source.connect() as old, engine.begin() as new:
        for table in metadata.sorted_tables:
            if rows := old.execute(table.select()).mappings().all():
                new.execute(table.insert(), rows)
                new.execute(sa.text(f"select setval(pg_get_serial_sequence('{table.name}', 'id'), 100)"))
    engine.dispose()
