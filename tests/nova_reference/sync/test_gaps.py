"""What a long-lived cloud holds besides the tidy cases."""

from uuid import uuid4

import pytest
from nova import objects

from scheduler_daemon.openstack.pacer import Pacer
from scheduler_daemon.store.sync import followed_until
from tests.harness.processes import free_port, wait_for
from tests.harness.relay import Relay
from tests.nova_reference.sync.recorded_cloud import SMALL, cell_uuid, packed, provider_uuid

TPM = "COMPUTE_SECURITY_TPM_"


def test_an_instance_with_no_allocation_keeps_its_group_and_its_pins(cloud, mirror):
    cell = objects.NUMACell(id=0, cpuset=set(), pcpuset={0, 1}, memory=4096, siblings=[], mempages=[])
    cloud.add_host("a", numa_topology=packed(objects.NUMATopology(cells=[cell])))
    guest = objects.InstanceNUMACell(id=0, cpuset=set(), pcpuset={0}, memory=512, cpu_policy="dedicated")
    guest.pin(0, 1)
    server = cloud.boot("a", numa_topology=packed(objects.InstanceNUMATopology(cells=[guest])))
    number = cloud.api.insert("instance_groups", uuid=(group := str(uuid4())))
    cloud.api.insert("instance_group_member", group_id=number, instance_uuid=server)
    cloud.free(server)
    mirror.start()
    held = mirror.instances("a")[server]
    assert (held.resources, held.group, held.numa[0].pinned_cpus) == ({}, group, "1")
    assert "missing allocation" in mirror.deployment.run("schedctl", "audit").stdout
    cloud.cell.update("instances", {"uuid": server}, host=None, node=None)
    wait_for(lambda: not mirror.instances("a"))


@pytest.mark.parametrize("cell", ["one", "two"])
def test_a_stale_row_does_not_hide_a_live_node_of_the_same_name(cloud, mirror, cell):
    cloud.add_cell("two")
    cloud.add_host("a")
    cloud.add_host("renamed", cell, hypervisor_hostname="a.node", uuid=str(uuid4()))
    server = cloud.boot("a")
    mirror.start()
    assert (list(mirror.entries), mirror.held("a"), mirror.entries["a"].down) == (
        ["a"],
        {server: SMALL},
        False,
    )


@pytest.mark.parametrize(
    ("version", "reported", "implied"),
    [
        (66, ["2_0"], ["CRB", "SECRET_SECURITY_USER", "TIS"]),
        (70, ["2_0", "TIS"], ["SECRET_SECURITY_USER"]),
        (66, [], []),
        (74, ["2_0"], []),
    ],
)
def test_an_older_compute_has_the_tpm_traits_that_it_does_not_name(cloud, mirror, version, reported, implied):
    cloud.add_host("a")
    cloud.put("a.node", "traits", [TPM + each for each in reported])
    cloud.cell.update("services", {"host": "a"}, version=version)
    mirror.start()
    assert mirror.node("a").traits == sorted(TPM + each for each in reported + implied)


def test_a_sync_that_has_lost_placement_gives_way_only_to_one_that_has_not(cloud, mirror, closing):
    cloud.add_host("a")
    relay, deployment = closing(Relay(cloud.placement.port)), mirror.deployment
    deployment.configure(nova_sync={"lease_time": 3})
    first = deployment.start(
        "scheduler-nova-sync", env={"OS_PLACEMENT__ENDPOINT_OVERRIDE": f"http://127.0.0.1:{relay.port}"}
    )
    first.wait_for_log("Ready:")
    relay.server_port = free_port()
    mirror.prompt("node:a.node")
    first.wait_for_log("Placement is unavailable")
    cloud.cell.update("services", {"host": "a"}, disabled=True)
    wait_for(lambda: mirror.node("a").traits)
    server, second = cloud.boot("a"), deployment.start("scheduler-nova-sync")
    second.wait_for_log("Ready:")
    assert (mirror.held("a"), "Giving up the lease" in first.log) == ({server: SMALL}, True)
    assert "Standing by" in first.log


def test_a_new_leader_first_reads_only_what_changed_since_the_last(cloud, mirror, monkeypatch):
    for host in ("same", "claimed", "emptied", "disabled"):
        cloud.add_host(host)
    deleted = cloud.boot("emptied")
    mirror.start(DEFAULT={"service_down_time": 6, "report_interval": 1})
    wait_for(lambda: followed_until(mirror.store, cell_uuid("one")))
    mirror.stop()
    booted = cloud.boot("claimed")
    cloud.free(deleted), cloud.cell.update("instances", {"uuid": deleted}, deleted=1)
    cloud.cell.update("services", {"host": "disabled"}, disabled=True)
    monkeypatch.setattr(Pacer, "is_due", False)  # so nothing is read that no request waits for
    path = f"{provider_uuid('same.node')}/allocations"
    reads = cloud.placement.process.log.count(path)
    mirror.start(DEFAULT={"service_down_time": 60})
    assert (mirror.held("claimed"), mirror.held("emptied")) == ({booted: SMALL}, {})
    assert mirror.node("disabled").traits == ["COMPUTE_STATUS_DISABLED"]
    assert cloud.placement.process.log.count(path) == reads


def test_what_an_instance_was_booted_with_is_read_and_follows_a_resize(cloud, mirror):
    def stored(specs):
        flavor = objects.Flavor(name="f", vcpus=1, memory_mb=512, root_gb=0, extra_specs=specs)
        return packed(objects.RequestSpec(flavor=flavor, availability_zone="east", project_id="p"))

    def remembered():
        return {uuid: each.request.flavor.extra_specs for uuid, each in mirror.snapshot.boot_records.items()}

    cloud.add_host("a")
    server, broken = cloud.boot("a"), cloud.boot("a")
    cloud.api.insert("request_specs", instance_uuid=server, spec=stored({"a": "1"}))
    cloud.api.insert("request_specs", instance_uuid=broken, spec="{")
    mirror.start()
    wait_for(lambda: remembered() == {server: {"a": "1"}})
    cloud.api.update("request_specs", {"instance_uuid": server}, spec=stored({"a": "2"}))
    cloud.cell.update("instances", {"uuid": server}, task_state="resize_finish")
    wait_for(lambda: remembered() == {server: {"a": "2"}})
