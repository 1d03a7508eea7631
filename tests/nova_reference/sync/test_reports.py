"""What the sync makes of Nova's and Placement's records."""

import json
from uuid import uuid4

import pytest
from nova import objects

from scheduler_daemon.model.topology import CellUse, Inventory, NumaCell
from tests.harness.processes import wait_for
from tests.nova_reference.sync.recorded_cloud import SMALL, cell_uuid, packed, provider_uuid

pytestmark = pytest.mark.parametrize("mirror", ["through the API", "in bulk"], indirect=True)


def test_a_mapped_host_is_reported_with_its_facts_and_instances(cloud, mirror):
    metrics = [
        {"name": "cpu.percent", "value": 0.29, "timestamp": "2026-01-01T00:00:00", "source": "x"},
        {"name": "cpu.frequency", "value": 800, "timestamp": "2026-01-01T00:00:00", "source": "x"},
    ]
    cloud.add_host(
        "a",
        cpu_info='{"vendor": "AMD"}',
        supported_instances='[["x86_64", "kvm", "hvm"]]',
        stats='{"io_workload": "2", "failed_builds": "1"}',
        metrics=json.dumps(metrics),
    )
    cloud.add_host("unmapped", mapped=False)
    cloud.put(
        "a.node", "inventories", {"VCPU": {"total": 8, "reserved": 1, "allocation_ratio": 4.0, "max_unit": 8}}
    )
    cloud.put("a.node", "traits", ["HW_CPU_X86_AVX2"])
    server = cloud.boot("a", {"a.node": {"VCPU": 2}})
    for key, value in {"image_os_distro": "debian", "image_min_ram": "0", "owner": "x"}.items():
        cloud.cell.insert("instance_system_metadata", instance_uuid=server, key=key, value=value)
    mirror.start()
    assert list(mirror.entries) == ["a"]
    node = mirror.node("a")
    assert (node.node, node.uuid, node.cell) == ("a.node", provider_uuid("a.node"), cell_uuid("one"))
    assert (node.inventory, node.traits) == ({"VCPU": Inventory(8, 1, 4.0, max_unit=8)}, ["HW_CPU_X86_AVX2"])
    assert (node.cpu_info, node.supported_instances) == ({"vendor": "AMD"}, [["x86_64", "kvm", "hvm"]])
    assert (node.num_io_ops, node.failed_builds) == (2, 1)
    novas = objects.MonitorMetricList.from_json(json.dumps(metrics))
    assert node.metrics == {each.name: each.value for each in novas}
    (instance,) = node.instances
    assert (instance.uuid, instance.resources, instance.flavor) == (server, {"VCPU": 2}, "m1.small")
    assert instance.image_properties == {"os_distro": "debian"}


def test_a_migrations_allocations_belong_to_its_instance(cloud, mirror):
    cloud.add_host("a"), cloud.add_host("b")
    moving, resizing = cloud.boot("a", {"b.node": SMALL}), cloud.boot("a", {"a.node": {"VCPU": 2}})
    cloud.allocate(cloud.migrate(moving, "a", "b")[0], {"a.node": SMALL})
    cloud.allocate(cloud.migrate(resizing, "a", "a")[0], {"a.node": SMALL})
    stranger = cloud.allocate(str(uuid4()), {"b.node": {"VCPU": 3}})
    mirror.start()
    assert mirror.held("a") == {moving: SMALL, resizing: {"VCPU": 3, "MEMORY_MB": 512}}
    assert mirror.held("b") == {moving: SMALL, stranger: {"VCPU": 3}}


def test_a_member_has_its_group_before_any_cell_has_it_and_until_it_is_deleted(cloud, mirror):
    cloud.add_host("a")
    group, new, deleted = str(uuid4()), cloud.allocate(str(uuid4()), {"a.node": SMALL}), cloud.boot("a")
    number = cloud.api.insert("instance_groups", uuid=group)
    for member in (new, deleted):
        cloud.api.insert("instance_group_member", group_id=number, instance_uuid=member)
    cloud.cell.update("instances", {"uuid": deleted}, deleted=1)
    mirror.start()
    assert {uuid: each.group for uuid, each in mirror.instances("a").items()} == {new: group, deleted: None}


def test_child_and_sharing_providers_keep_their_shares(cloud, mirror):
    for host in "abc":
        cloud.add_host(host)
    cloud.add_provider("card", {}, "a.node")
    cloud.add_provider("gpu", {"VGPU": 4}, "card")
    cloud.add_provider("ceph", {"DISK_GB": 100}, traits=["MISC_SHARES_VIA_AGGREGATE"])
    aggregate = str(uuid4())
    for provider in ("ceph", "card", "b.node"):
        cloud.put(provider, "aggregates", [aggregate])
    shares = {"gpu": {"VGPU": 1}, "ceph": {"DISK_GB": 10}}
    evacuated = cloud.boot("a", {"a.node": SMALL, "b.node": SMALL, **shares})
    mirror.start()
    children = [(each.name, each.parent, each.uuid) for each in mirror.node("a").providers]
    assert children == [("card", "", provider_uuid("card")), ("gpu", "card", provider_uuid("gpu"))]
    assert mirror.instances("a")[evacuated].allocations == shares
    assert (mirror.held("a"), mirror.held("b")) == (
        {evacuated: SMALL | {"VGPU": 1, "DISK_GB": 10}},
        {evacuated: SMALL},
    )
    (made,) = mirror.snapshot.aggregates
    assert (made.hosts, [each.uuid for each in made.providers]) == (("a", "b"), [provider_uuid("ceph")])
    assert mirror.store.scan("shared") == {"shared:ceph:DISK_GB": b"10"}


def host_topology():
    pages = [
        objects.NUMAPagesTopology(size_kb=size, total=total, used=0, reserved=reserved)
        for size, total, reserved in ((4, 1 << 19, 0), (2048, 1024, 24))
    ]
    cell = objects.NUMACell(
        id=0,
        cpuset={0, 1},
        pcpuset={2, 3, 4, 5},
        memory=4096,
        pinned_cpus=set(),
        siblings=[{0, 1}, {2, 3}, {4, 5}],
        mempages=pages,
        socket=0,
        network_metadata=objects.NetworkMetadata(physnets={"edge"}, tunneled=False),
    )
    return objects.NUMATopology(cells=[cell])._to_json()


def pinned_to(cpu, **fields):
    cell = objects.InstanceNUMACell(
        id=0, cpuset=set(), pcpuset={0}, memory=512, cpu_policy="dedicated", cpu_pinning={0: cpu}, **fields
    )
    return objects.InstanceNUMATopology(cells=[cell])


def test_a_place_among_numa_cells_is_given_once_the_compute_has_claimed(cloud, mirror):
    cloud.add_host("a", numa_topology=host_topology()), cloud.add_host("b", numa_topology=host_topology())
    old = pinned_to(2, pagesize=2048, cpu_thread_policy="isolate")
    server = cloud.boot("a", {"b.node": SMALL}, numa_topology=packed(old))
    migration, number = cloud.migrate(server, "a", "b")
    cloud.allocate(migration, {"a.node": SMALL})
    mirror.start()
    assert mirror.node("a").numa == [
        NumaCell(
            id=0,
            memory_mb=4096,
            shared_cpus="0-1",
            dedicated_cpus="2-5",
            siblings=["0-1", "2-3", "4-5"],
            huge_pages={2048: 1024},
            reserved_huge_pages={2048: 24},
            socket=0,
            physnets=["edge"],
        )
    ]
    on_source = [CellUse(cell=0, memory_mb=512, pinned_cpus="2-3", page_size=2048)]
    assert [mirror.instances(host)[server].numa for host in "ab"] == [on_source, None]

    context = objects.MigrationContext(
        migration_id=number, old_numa_topology=old, new_numa_topology=pinned_to(5)
    )
    cloud.cell.update("instance_extra", {"instance_uuid": server}, migration_context=packed(context))
    cloud.cell.update("instances", {"uuid": server}, host="b", node="b.node")
    wait_for(lambda: mirror.instances("b")[server].numa)
    on_target = [CellUse(cell=0, memory_mb=512, pinned_cpus="5")]
    assert [mirror.instances(host)[server].numa for host in "ab"] == [on_source, on_target]


def test_pci_pools_count_free_devices_and_those_in_use(cloud, mirror):
    kind = {"vendor_id": "8086", "numa_node": 0, "dev_type": "type-VF"}
    free = kind | {"product_id": "1520", "count": 3, "address": "0000:81:00.0", "physical_network": "edge"}
    pools = objects.PciDevicePoolList(objects=[objects.PciDevicePool.from_dict(free)])
    cloud.add_host("a", pci_stats=packed(pools))
    server = cloud.boot("a")
    for product, parent in (("1520", "0000:81:00.0"), ("1521", "0000:82:00.0")):
        device = {"product_id": product, "parent_addr": parent, "address": f"{parent[:-1]}1", "label": "x"}
        owner = {"compute_node_id": cloud.node_ids["a"], "instance_uuid": server, "status": "allocated"}
        cloud.cell.insert("pci_devices", **kind, **device, **owner)
    mirror.start()
    pools = [
        (each.product_id, each.count, each.tags.get("physical_network"))
        for each in mirror.node("a").pci_pools
    ]
    assert pools == [("1520", 4, "edge"), ("1521", 1, None)]
    devices = mirror.instances("a")[server].pci_devices
    assert [(each.product_id, each.dev_type, each.count) for each in devices] == [
        ("1520", "type-VF", 1),
        ("1521", "type-VF", 1),
    ]


def test_a_malformed_row_costs_only_its_own_node(cloud, mirror, caplog):
    cloud.add_host("a", numa_topology="{"), cloud.add_host("b", hypervisor_version=-1), cloud.add_host("c")
    mirror.start()
    assert list(mirror.entries) == ["c"]
    assert [caplog.text.count(f"Cannot report {host}.node") for host in "ab"] == [1, 1]
