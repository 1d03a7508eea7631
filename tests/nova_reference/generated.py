"""Random hosts and requests, each in Nova's form and in ours."""

import json
from types import SimpleNamespace

from nova import objects
from nova.scheduler.host_manager import HostState

from tests.nova_reference.nova_side import request_spec
from tests.rules.deciding import fleet_of, instance, uid

CELLS = [uid(901), uid(902)]
IMAGES = [uid(801), uid(802)]
METRICS = ["cpu.percent", "cpu.frequency"]
MULTIPLIERS = [
    f"{name}_weight_multiplier"
    for name in (
        *("ram", "cpu", "disk", "io_ops", "num_instances", "hypervisor_version", "pci", "soft_affinity"),
        *("soft_anti_affinity", "build_failure", "cross_cell_move", "image_props"),
    )
]

_METADATA = {
    "ssd": ["true", "false", "true, false", ""],
    "tier": ["gold", "silver,gold", "a b"],
    "iops": ["500", "1000,2000", "1e3"],
    "hw:rng": ["on"],
    "os_distro": ["debian", "ubuntu, debian", "Debian"],
    "hw_boot_menu": ["True", "true"],
    "hw_cpu_cores": ["2", "2,4"],
    "filter_tenant_id": ["alpha", "beta, alpha", ""],
    "filter_tenant_id_2": ["beta", "gamma"],
    "instance_type": ["small", "large, small", "large", ""],
    "max_instances_per_host": ["1", " 3 ", "2.5", "many", "-1", "1,2"],
    "max_io_ops_per_host": ["0", "2", "4.0", "9"],
    **{name: ["-2", "0", "0.5", "1e1", "high"] for name in [*MULTIPLIERS, "metrics_weight_multiplier"]},
}
_AGGREGATE_SPECS = {
    "ssd": ["true", "<or> true <or> false", "", "s!= true"],
    "aggregate_instance_extra_specs:tier": ["gold", "<in> old", "s>= h", "a b", "<all-in> l d"],
    "aggregate_instance_extra_specs:iops": ["= 1000", "<= 600", "== 1000", "!= 500", ">="],
    "aggregate_instance_extra_specs:hw:rng": ["on"],
    "quota:cpu_shares": ["5"],
}
_CAPABILITY_SPECS = {
    "capabilities:cpu_info": ['<in> "aes"', "<in> AMD"],
    "capabilities:cpu_info:vendor": ["AMD", "s< B"],
    "capabilities:cpu_info:vendor:name": ["AMD"],
    "capabilities:cpu_info:features": ["<all-in> aes avx", "<in> avx2"],
    "capabilities:cpu_info:maxphysaddr:bits": ["== 39"],
    "hw:maxphysaddr_bits": ["40", "46"],
    "capabilities:free_ram_mb": [">= 0", "16384"],
    "capabilities:free_disk_mb": ["<= 60000"],
    "capabilities:disk_mb_used": ["0"],
    "capabilities:cpu_allocation_ratio": ["4.0", "4"],
    "capabilities:host": ["<or> h1 <or> h2"],
    "capabilities:hypervisor_hostname": ["<in> 1.example"],
    "capabilities:host_ip": ["<in> 192.0.2."],
    "capabilities:supported_instances": ["<in> aarch64"],
    "capabilities:stats:rack": ["3"],
    "capabilities:power:feeds": ["2"],
    "capabilities:service:disabled": ["False"],
    "capabilities:metrics:cpu.percent": [">= 0"],
    "capabilities:nothing": ["s!= x"],
    "hypervisor_version": [">= 7000000"],
    "num_instances": ["0", "<= 2"],
    "vcpus_used": ["== 0"],
    "rack": ["3", "!= 3"],
    "unknown": ["x"],
}
_PROPERTIES = {
    "os_distro": ["debian", "ubuntu"],
    "hw_boot_menu": ["true", "false"],
    "hw_cpu_cores": ["0", "2", "4"],
    "hw_architecture": ["x86_64", "amd64", "aarch64", "i386"],
    "img_hv_type": ["kvm", "QEMU", "xapi"],
    "hw_vm_mode": ["hvm", "baremetal", "pv"],
    "img_hv_requested_version": [">=7.0", ">6.0,<8.0", "!=8.2.0"],
}
_NUMBERS = {
    "$free_ram_mb": [0, 8192, 16384.0],
    "$free_disk_mb": [51200, 102400],
    "$vcpus_used": [0, 2, True],
    "$num_instances": [0, 1, 2],
    "$cpu_allocation_ratio": [1, 4],
    "$hypervisor_version": [6002000, 8002000],
    "$service.disabled": [False, 1],
}
_TEXTS = {
    "$host": ["h1", "h2", "h10", ""],
    "$hypervisor_hostname": ["h1.example.org", "h3"],
    "$hypervisor_type": ["QEMU", "ironic"],
    "$stats.rack": ["3", "4"],
    "$stats.nothing": ["3"],
    "$service.host": ["h1"],
    "$service.binary": ["nova-compute"],
}


def some(random, choices, most):
    """Up to `most` of the keys, each with one of its values."""
    keys = random.sample(list(choices), random.randint(0, most))
    return {key: random.choice(choices[key]) for key in keys}


def _host(random, number):
    sizes = ({"VCPU": 2, "MEMORY_MB": random.choice([2048, 8192]), "DISK_GB": 20} for _ in range(3))
    instances = [
        instance(number * 10 + index, size, image_properties=some(random, {"os_distro": ["debian", "x"]}, 1))
        for index, size in enumerate(sizes)
    ]
    platforms = [["x86_64", "kvm", "hvm"], ["aarch64", "qemu", "hvm"], ["i686", "xen", "xen"]]
    return {
        "node": f"h{number}.example.org",
        "cell": random.choice(CELLS),
        "inventory": {
            "VCPU": {
                "total": 16,
                "reserved": random.choice([0, 2]),
                "allocation_ratio": random.choice([1, 4]),
            },
            "MEMORY_MB": {"total": random.choice([8192, 16384]), "reserved": 0, "allocation_ratio": 4},
            "DISK_GB": {"total": 100, "reserved": random.choice([0, 10])},
        },
        "disk_available_least": random.choice([None, -5, 50, 500]),
        "host_ip": random.choice([f"192.0.2.{number * 20}", "198.51.100.1", f"2001:db8:{number}::1"]),
        "hypervisor_type": random.choice(["QEMU", "ironic"]),
        "hypervisor_version": random.choice([0, 6002000, 7000000, 8002000]),
        "cpu_info": {
            "vendor": random.choice(["AMD", "Intel"]),
            "features": random.sample(["aes", "avx", "avx2"], 2),
            **some(random, {"maxphysaddr": [{"bits": 39}, {"bits": 46}]}, 1),
        },
        "supported_instances": random.sample(platforms, random.randint(0, 2)),
        "num_io_ops": random.randint(0, 4),
        "failed_builds": random.choice([0, 0, 3]),
        "stats": some(random, {"rack": ["3", "4"], "power": ['{"feeds": 2}', "mains"]}, 2),
        "metrics": some(random, dict.fromkeys(METRICS, range(100)), 2),
        "pci_pools": [{"vendor_id": "10de", "product_id": "20b5", "count": random.choice([0, 2, 99, 150])}],
        "instances": instances[: random.randint(0, 3)],
        "metadata": [some(random, _METADATA, 12) for _ in range(random.randint(0, 2))],
    }


def _host_state(name, host):
    def used(resource):
        return host["inventory"][resource]["reserved"] + sum(
            each["resources"][resource] for each in host["instances"]
        )

    cpu, memory, disk = host["inventory"].values()
    counts = {"num_instances": len(host["instances"]), "io_workload": host["num_io_ops"]}
    pools = [objects.PciDevicePool(**pool, numa_node=0, tags={}) for pool in host["pci_pools"]]
    node = objects.ComputeNode(
        **{key: host[key] for key in ("disk_available_least", "host_ip", "hypervisor_type")},
        uuid=uid(1),
        hypervisor_version=host["hypervisor_version"],
        hypervisor_hostname=host["node"],
        vcpus=cpu["total"],
        vcpus_used=used("VCPU"),
        memory_mb=memory["total"],
        free_ram_mb=memory["total"] - used("MEMORY_MB"),
        local_gb=disk["total"],
        local_gb_used=used("DISK_GB"),
        free_disk_gb=disk["total"] - used("DISK_GB"),
        cpu_allocation_ratio=cpu["allocation_ratio"],
        ram_allocation_ratio=memory["allocation_ratio"],
        disk_allocation_ratio=1,
        cpu_info=json.dumps(host["cpu_info"], sort_keys=True),
        supported_hv_specs=[objects.HVSpec.from_list(each) for each in host["supported_instances"]],
        stats={**host["stats"], **counts, "failed_builds": host["failed_builds"]},
        metrics=None,
        pci_device_pools=objects.PciDevicePoolList(objects=pools),
        numa_topology=None,
        updated_at=None,
    )
    instances = {
        each["uuid"]: objects.Instance(
            uuid=each["uuid"],
            image_ref=IMAGES[0],
            system_metadata={f"image_{key}": value for key, value in each["image_properties"].items()},
        )
        for each in host["instances"]
    }
    aggregates = [objects.Aggregate(metadata=each) for each in host["metadata"]]
    state = HostState(name, host["node"], host["cell"])
    state.update(node, {"host": name, "binary": "nova-compute", "disabled": False}, aggregates, instances)
    metrics = [objects.MonitorMetric(name=key, value=value) for key, value in host["metrics"].items()]
    state.metrics = objects.MonitorMetricList(objects=metrics)
    return state


def both_fleets(random):
    """Every host has room for every request here, so only the rule under test decides."""
    hosts = {f"h{number}": _host(random, number) for number in range(1, 13)}
    return SimpleNamespace(ours=fleet_of(hosts), novas=[_host_state(*each) for each in hosts.items()])


def query(random, depth=3):
    if depth and random.random() < 0.6:
        parts = [query(random, depth - 1) for _ in range(random.randint(0, 3))]
        return [random.choice(["and", "or", "not", "="]), *parts, *random.choice([[], [], ["$stats.rack"]])]
    if random.random() < 0.05:
        return random.choice([[], ["in", "$host_ip", "198.51.100.1"], ["and", "$service", "$cpu_info"]])
    family = random.choice([_NUMBERS, _TEXTS])
    variable = random.choice(list(family))
    others = random.choices(
        [*family[variable] * 4, None, random.choice(list(family))], k=random.randint(0, 3)
    )
    operands = [variable, *others]
    return [random.choice(["=", "<", ">", "<=", ">=", "in"]), *operands[:: random.choice([1, 1, -1])]]


def request(random, fleet, policies=()):
    placed = {uuid: host.host for host in fleet.novas for uuid in host.instances}
    hints = {
        "same_host": random.sample([*placed, uid(7)], random.randint(0, 2)),
        "different_host": random.sample([*placed, uid(7)], random.randint(0, 2)),
        "query": [json.dumps(query(random))],
        **random.choice(
            [
                {},
                {"build_near_host_ip": ["192.0.2.70"]},
                {"build_near_host_ip": ["192.0.2.70"], "cidr": [random.choice(["/26", "/255.255.255.128"])]},
                {"build_near_host_ip": ["2001:db8:2::"], "cidr": [random.choice(["/46", "/ffff:ffff::"])]},
            ]
        ),
    }
    group = None
    if policy := random.choice([None, *policies, *policies]):
        members = random.sample(list(placed), min(random.randint(0, 6), len(placed)))
        group = objects.InstanceGroup(
            uuid=uid(700),
            policy=policy,
            policies=[policy],
            members=members,
            hosts=sorted({placed[member] for member in members}),
            _rules=some(random, {"max_server_per_host": ["1", "2"]}, 1) if policy == "anti-affinity" else {},
        )
    move = objects.Destination(cell=objects.CellMapping(uuid=CELLS[0]), allow_cross_cell_move=True)
    return request_spec(
        some(random, random.choice([_AGGREGATE_SPECS, _CAPABILITY_SPECS]), 2),
        some(random, _PROPERTIES, 4),
        flavor={"name": random.choice(["small", "large", "other"])},
        image={"id": random.choice(IMAGES)},
        project_id=random.choice(["alpha", "beta", "delta"]),
        scheduler_hints=hints,
        instance_group=group,
        requested_destination=random.choice([None, move]),
    )
