"""Generated NUMA hosts, each in Nova's form and ours, and flavors and images to try on them."""

import json
from dataclasses import dataclass

from nova import objects
from nova.pci.stats import PciDeviceStats

from scheduler_daemon.model.layout import Layout, cell_pool, cpu_pool, pages_pool, pci_pool
from scheduler_daemon.model.topology import NumaCell, PciPool, format_cpus

POLICIES = ("required", "legacy", "preferred", "socket")
PHYSNETS = ("red", "blue", "green")
GPU, NIC = {"vendor_id": "10de", "product_id": "20b5"}, {"vendor_id": "8086", "product_id": "154c"}
ALIASES = [
    json.dumps(alias)
    for alias in (
        {"name": "gpu", **GPU},
        {"name": "near-gpu", **GPU, "product_id": "20B5", "numa_policy": "required"},
        {"name": "whole-nic", **NIC, "device_type": "type-PF", "numa_policy": "preferred"},
        {"name": "nic", **NIC, "numa_policy": "socket"},
        {"name": "movable", **NIC, "device_type": "type-VF", "live_migratable": "yes"},
        {"name": "either", **GPU, "device_type": "type-PCI"},
        {"name": "either", **NIC, "device_type": "type-PCI"},
    )
]
ODD_VALUES = {
    "hw:numa_nodes": ["0", "-1", "two", "3", "5", "64", "1.0", "02", "1", "2"],
    "hw:numa_cpus.0": ["0", "0-1", "0-63", "x", "3-1", "0-3,^1"],
    "hw:numa_cpus.1": ["0", "1", "2-3"],
    "hw:numa_mem.0": ["512", "1024", "lots"],
    "hw:cpu_policy": ["shared", "dedicated", "mixed", "pinned", ""],
    "hw:cpu_thread_policy": ["prefer", "isolate", "require", "avoid"],
    "hw:emulator_threads_policy": ["share", "isolate", "apart"],
    "hw:cpu_dedicated_mask": ["0", "^0", "0-63", "0,^0", "x"],
    "hw:cpu_realtime": ["yes", "no"],
    "hw:cpu_realtime_mask": ["^0", "0", "63", "x"],
    "hw:mem_page_size": ["huge", "2 MB", "2mb", "2M", "2MiB", "16Mb", "small", "any", "large"],
    "hw:locked_memory": ["true", "false"],
    "hw:pmem": ["4GB", " , "],
    "hw:pci_numa_affinity_policy": ["required", "socket"],
    "resources:PCPU": ["0", "2", "3", "4", "x"],
    "resources1:PCPU": ["2"],
    "resources:VCPU": ["0", "2"],
    "trait:HW_CPU_HYPERTHREADING": ["required", "forbidden"],
    "pci_passthrough:alias": ["gpu", "gpu:x", "tpu:1", "gpu:1,", "gpu:1:1", " gpu : 1", "", "gpu:0"],
}
ODD_PROPERTIES = {
    "hw_numa_nodes": ["0", "1", "2"],
    "hw_numa_cpus.0": ["0", "0-1"],
    "hw_numa_mem.0": ["1024"],
    "hw_cpu_policy": ["shared", "dedicated", "mixed"],
    "hw_cpu_thread_policy": ["prefer", "isolate", "require"],
    "hw_cpu_realtime_mask": ["^0", "63"],
    "hw_mem_page_size": ["small", "2MB", "huge"],
    "hw_locked_memory": ["true", "false"],
    "hw_pci_numa_affinity_policy": ["required", "preferred"],
    "trait:HW_CPU_HYPERTHREADING": ["required"],
}


@dataclass
class Host:
    layout: Layout
    used: dict
    ratios: tuple
    topology: "objects.NUMATopology"
    devices: PciDeviceStats


def host(random):
    count, threads = random.choice([1, 2, 2, 2, 3, 4, 4]), random.choice([1, 1, 2, 2, 4])
    load, has_sockets, one_set = (
        random.choice([0, 0.2, 0.5, 0.9]),
        random.random() < 0.9,
        random.random() < 0.15,
    )
    used = {}
    cells = [
        _cell(random, number, threads, load, number // 2 if has_sockets else None, one_set, used)
        for number in range(count)
    ]
    layout = Layout([ours for ours, _ in cells], [_pool(random, count) for _ in range(random.randint(0, 12))])
    topology = objects.NUMATopology(cells=[theirs for _, theirs in cells])
    pools = []
    for pool in layout.pci_pools.values():
        used[pci_pool(pool)] = taken = random.randint(0, round(pool.count * load))
        # A Nova host adds this tag to every network device that has none.
        tags = {} if pool.dev_type == "type-PCI" else {"remote_managed": "false"}
        pools.append(
            objects.PciDevicePool(
                vendor_id=pool.vendor_id,
                product_id=pool.product_id,
                numa_node=pool.numa_node,
                count=pool.count - taken,
                tags={**tags, **pool.tags, "dev_type": pool.dev_type},
            )
        )
    devices = PciDeviceStats(topology, [pool for pool in pools if pool.count])
    return Host(
        layout, used, (random.choice([1.0, 1.5, 4.0]), random.choice([0.9, 1.0, 1.5])), topology, devices
    )


def _cell(random, number, threads, load, socket, one_set, used):
    cores = [
        {100 * number + core + 20 * thread for thread in range(threads)}
        for core in range(random.randint(4, 9))
    ]
    border = random.choice([0, 1, 2, 2, 3, 4])
    shared, dedicated = set().union(*cores[:border]), set().union(*cores[border:])
    if one_set:
        shared = dedicated = shared | dedicated
    pinned = {cpu for cpu in sorted(dedicated) if random.random() < load * 0.8}
    huge = {size: count for size, count in ((2048, 2048), (1048576, 4)) if random.random() < 0.75}
    memory_mb = random.choice([10240, 12288, 16384])
    totals = {4: memory_mb - 4096 * len(huge)} | dict.fromkeys(huge, 4096)
    held = {
        size: 1024 * random.randint(0, round(mb / 1024 * load * (1.5 if size == 4 else 1)))
        for size, mb in totals.items()
    }
    vcpus = random.randint(0, round(2 * len(shared) * load))
    network = {
        "physnets": [name for name in PHYSNETS if random.random() < 0.3],
        "tunneled": random.random() < 0.3,
    }
    used |= {pages_pool(number, size): mb for size, mb in held.items()} | dict.fromkeys(
        map(cpu_pool, pinned), 1
    )
    for what, amount in {"memory": sum(held.values()), "vcpus": vcpus, "pcpus": len(pinned)}.items():
        used[cell_pool(number, what)] = amount
    ours = NumaCell(
        id=number,
        memory_mb=memory_mb,
        shared_cpus=format_cpus(shared),
        dedicated_cpus=format_cpus(dedicated),
        siblings=[format_cpus(core) for core in cores],
        huge_pages=huge,
        socket=socket,
        **network,
    )
    theirs = objects.NUMACell(
        id=number,
        memory=memory_mb,
        memory_usage=sum(held.values()),
        cpuset=shared,
        pcpuset=dedicated,
        cpu_usage=vcpus,
        pinned_cpus=pinned,
        siblings=cores,
        socket=socket,
        mempages=[
            objects.NUMAPagesTopology(
                size_kb=size, total=mb * 1024 // size, used=held[size] * 1024 // size, reserved=0
            )
            for size, mb in totals.items()
        ],
        network_metadata=objects.NetworkMetadata(
            physnets=set(network["physnets"]), tunneled=network["tunneled"]
        ),
    )
    return ours, theirs


def _pool(random, cells):
    place = {"numa_node": random.choice([None, *range(cells), *range(cells)]), "count": random.randint(1, 3)}
    if random.random() < 0.35:
        return PciPool(**GPU, **place, dev_type=random.choice(["type-PCI"] * 5 + ["type-PF"]))
    options = {
        "physical_network": (0.8, "Red"),
        "live_migratable": (0.5, "true"),
        "remote_managed": (0.15, "true"),
    }
    tags = {key: value for key, (share, value) in options.items() if random.random() < share}
    dev_type = random.choice(["type-VF"] * 4 + ["type-PF", "type-PF", "vdpa", "type-PCI"])
    return PciPool(**NIC, **place, dev_type=dev_type, tags=tags)


def sound_request(random):
    """The flavor's sizes and extra specs, and the image's properties."""
    count = random.choice([1, 1, 1, 2, 2, 3])
    cpus, memories = [random.randint(1, 4)] * count, [random.choice([512, 1024, 1024, 2048, 3072])] * count
    topology, specs, properties = {"numa_nodes": str(count)}, {}, {}
    if random.random() < 0.3:
        cpus, memories = (
            [random.randint(1, 5) for _ in cpus],
            [random.choice([1024, 2048, 4096]) for _ in cpus],
        )
        for cell in range(count):
            topology[f"numa_cpus.{cell}"] = f"{sum(cpus[:cell])}-{sum(cpus[: cell + 1]) - 1}"
            topology[f"numa_mem.{cell}"] = str(memories[cell])
    elif count == 1 and random.random() < 0.6:
        topology = {}
    if random.random() < 0.2:
        properties |= {f"hw_{key}": value for key, value in topology.items()}
    else:
        specs |= {f"hw:{key}": value for key, value in topology.items()}
    _add_pinning(random, sum(cpus), specs, properties)
    if random.random() < 0.45:
        specs["hw:mem_page_size"] = size = random.choice(
            ["small", "large", "any", "2MB", "1GB", "2048", "4", "16MB"]
        )
        if size in ("large", "any") and random.random() < 0.2:
            properties["hw_mem_page_size"] = random.choice(["2MB", "small"])
    if random.random() < 0.4:
        names = random.choices(
            ["gpu", "near-gpu", "whole-nic", "nic", "movable", "either"], k=random.choice([1, 1, 2])
        )
        specs["pci_passthrough:alias"] = ",".join(f"{name}:{random.choice([1, 1, 2, 3])}" for name in names)
        if random.random() < 0.5:
            specs["hw:pci_numa_affinity_policy"] = random.choice(POLICIES)
    return {"vcpus": sum(cpus), "memory_mb": sum(memories)}, specs, properties


def _add_pinning(random, vcpus, specs, properties):
    how = random.choice(["shared"] * 3 + ["flavor", "flavor", "image", "resources", "mask", "realtime"])
    if how == "shared" or (how in ("mask", "realtime") and vcpus == 1):
        return
    if emulator := random.choice([None, None, "share", "isolate"]):
        specs["hw:emulator_threads_policy"] = emulator
    if threads := random.choice([None, None, "prefer", "isolate", "require"]):
        specs["hw:cpu_thread_policy"] = threads
    mask = random.choice(["^0", "0", format_cpus(random.sample(range(vcpus), vcpus // 2))])
    specs |= {
        "flavor": {"hw:cpu_policy": "dedicated"},
        "image": {},
        "resources": {"resources:PCPU": str(vcpus + (emulator == "isolate"))},
        "mask": {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": mask},
        "realtime": {"hw:cpu_policy": "mixed", "hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": mask},
    }[how]
    if how == "image":
        properties["hw_cpu_policy"] = "dedicated"


def doubtful_request(random):
    sizes, specs, properties = sound_request(random)
    for _ in range(random.choice([1, 1, 2])):
        target, values = random.choice(
            [(specs, ODD_VALUES), (specs, ODD_VALUES), (properties, ODD_PROPERTIES)]
        )
        key = random.choice(list(values))
        target[key] = random.choice(values[key])
    if specs and random.random() < 0.2:
        del specs[random.choice(list(specs))]
    return sizes, specs, properties


def port_request(random):
    """What Nova adds for an SR-IOV port."""
    tags = {"physical_network": "red", "remote_managed": str(random.random() < 0.15)}
    tags |= random.choice([{}, {}, {}, {"dev_type": "type-PF"}, {"dev_type": "vdpa"}])
    return objects.InstancePCIRequest(
        count=1, spec=[tags], alias_name=None, numa_policy=random.choice([None, *POLICIES])
    )
