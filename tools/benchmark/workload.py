"""A seeded, synthetic fleet and the requests that are sent to it."""

import random
import uuid

from msgspec.structs import replace

from scheduler_daemon import api

ZONES = ("az1", "az2", "az3")
FLAVORS = [
    api.Flavor(name=f"m{vcpus}", vcpus=vcpus, memory_mb=2048 * vcpus, root_gb=20 * vcpus)
    for vcpus in (1, 2, 4, 8)
]
_MODELS = [(64, 262_144, 3600), (96, 393_216, 7200), (128, 524_288, 7200)]
_RACK = 40  # hosts
_GROUP_SHARE = 0.2
_GROUPS = 500


def new_uuid(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def fleet(hosts, instances_each=10):
    rng, entries = random.Random(0), []
    for number in range(hosts):
        vcpus, memory_mb, disk_gb = rng.choice(_MODELS)
        inventory = {
            "VCPU": api.Inventory(vcpus, allocation_ratio=4.0),
            "MEMORY_MB": api.Inventory(memory_mb, reserved=4096),
            "DISK_GB": api.Inventory(disk_gb),
        }
        instances = [
            api.Instance(
                new_uuid(rng), {"VCPU": each.vcpus, "MEMORY_MB": each.memory_mb, "DISK_GB": each.root_gb}
            )
            for each in rng.choices(FLAVORS, k=instances_each)
        ]
        node = api.Node(
            host=f"compute-{number:06}",
            inventory=inventory,
            instances=instances,
            hypervisor_type="QEMU",
            hypervisor_version=rng.choice([7_002_000, 8_002_000]),
            supported_instances=[["x86_64", "kvm", "hvm"]],
        )
        entries.append(api.NodeEntry(node))
    names = [entry.report.host for entry in entries]
    zones = [
        api.Aggregate(name=zone, metadata={"availability_zone": zone}, hosts=names[index :: len(ZONES)])
        for index, zone in enumerate(ZONES)
    ]
    racks = [
        api.Aggregate(
            name=f"rack-{number}", metadata={"rack": f"r{number}"}, hosts=names[first : first + _RACK]
        )
        for number, first in enumerate(range(0, hosts, _RACK))
    ]
    fast_disks = api.Aggregate(name="ssd", metadata={"ssd": "true"}, hosts=rng.sample(names, hosts // 4))
    return api.FleetSnapshot(entries, [*zones, *racks, fast_disks])


def numa_fleet(hosts):
    """Two cells of 24 dedicated CPUs each, of which pinned instances hold anything from none to all."""
    rng, plain, entries = random.Random(0), fleet(hosts), []
    for entry in plain.nodes:
        node, cells, pinned = entry.report, [], []
        for number, first in enumerate((0, 32)):
            cpus = {"shared_cpus": f"{first}-{first + 7}", "dedicated_cpus": f"{first + 8}-{first + 31}"}
            siblings = [f"{cpu}-{cpu + 1}" for cpu in range(first, first + 32, 2)]
            memory_mb = node.inventory["MEMORY_MB"].total // 2
            cells.append(api.NumaCell(id=number, memory_mb=memory_mb, siblings=siblings, **cpus))
            for start in rng.sample(range(first + 8, first + 32, 4), rng.randint(0, 6)):
                size, taken = 1024 * rng.randint(1, 8), rng.randint(2, 4)
                use = api.CellUse(cell=number, memory_mb=size, pinned_cpus=f"{start}-{start + taken - 1}")
                pinned.append(api.Instance(new_uuid(rng), {"PCPU": taken, "MEMORY_MB": size}, numa=[use]))
        inventory = {**node.inventory, "PCPU": api.Inventory(48)}
        entries.append(
            api.NodeEntry(replace(node, inventory=inventory, numa=cells, instances=node.instances + pinned))
        )
    return api.FleetSnapshot(entries, plain.aggregates)


def request(rng):
    """A spec, and the UUID of its one instance."""
    group = None
    if rng.random() < _GROUP_SHARE:
        group = api.ServerGroup(policy="anti-affinity", uuid=str(uuid.UUID(int=rng.randrange(_GROUPS))))
    spec = api.RequestSpec(
        flavor=rng.choice(FLAVORS),
        image=api.Image(name="debian-12", disk_format="qcow2", properties={"hw_architecture": "x86_64"}),
        availability_zone=rng.choice([None, *ZONES]),
        instance_group=group,
        instance_uuid=new_uuid(rng),
        project_id="benchmark",
    )
    return spec, spec.instance_uuid
