"""A cloud, and a sync that is ready to mirror it."""

import pytest

from scheduler_daemon.openstack import cell_sync, sync
from tests.harness.deployment import Deployment
from tests.nova_reference.placement_server import PlacementServer
from tests.nova_reference.sync.mirroring import Mirroring
from tests.nova_reference.sync.recorded_cloud import RecordedCloud


@pytest.fixture(scope="package")
def placement(tmp_path_factory):
    yield (server := PlacementServer(tmp_path_factory.mktemp("placement")))
    server.stop()


@pytest.fixture
def cloud(tmp_path, placement):
    yield (cloud := RecordedCloud(tmp_path, placement))
    cloud.close()


@pytest.fixture
def mirror(tmp_path, cloud, redis_server, monkeypatch, request):
    """It takes the cloud for a large one, where a pass does not read everything."""
    monkeypatch.setattr(sync, "_SMALL_CLOUD", 0)
    monkeypatch.setattr(sync, "_CATALOG_SECONDS", 600)
    monkeypatch.setattr(cell_sync, "_MEMBERS_SECONDS", 600)
    mirror = Mirroring(Deployment(tmp_path, redis_server.url), cloud)
    if getattr(request, "param", None) == "in bulk":
        mirror.deployment.configure(placement_database=cloud.placement.database)
    yield mirror
    mirror.stop()
    mirror.deployment.close()
    mirror.store.close()
