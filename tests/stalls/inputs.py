"""Legal inputs that are hard work, for the tests and for the benchmark."""

import random

from scheduler_daemon import api
from tests.builders import GB, fleet, node, spec, uid


def racks(hosts, size, **sizes):
    names = [f"h{number}" for number in range(hosts)]
    aggregates = [
        api.Aggregate(name=f"r{at}", hosts=names[at : at + size], metadata={"rack": f"r{at}"})
        for at in range(0, hosts, size)
    ]
    return fleet(*(node(name, **sizes) for name in names), aggregates=aggregates)


def spread_by_rack(name="g"):
    rules = api.GroupRules(spread_by="rack")
    return spec(instance_group=api.ServerGroup(policy="anti-affinity", uuid=uid(name), rules=rules))


def unlike_gpu_hosts(hosts):
    """Each has a little more VGPU in all than `gpu_groups` asks for, in eight parts that differ."""
    rng, nodes = random.Random(0), []
    for number in range(hosts):
        sizes = [17] * 8
        for _ in range(12):
            giver, taker = rng.sample(range(8), 2)
            sizes[giver], sizes[taker] = sizes[giver] - 2, sizes[taker] + 2
        gpus = [
            api.Provider(name=f"gpu{at}", inventory={"VGPU": api.Inventory(max(size, 1))})
            for at, size in enumerate(sizes)
        ]
        nodes.append(node(f"h{number}", providers=gpus))
    return fleet(*nodes)


def gpu_groups(amounts=(*[6] * 5, *[8] * 5, *[10] * 5, 12)):
    specs = {f"resources{number}:VGPU": str(amount) for number, amount in enumerate(amounts, 1)}
    return spec(extra_specs=specs | {"group_policy": "none"})


def pooled(hosts, pools):
    """The hosts have disks of their own only if there are no pools."""
    inventory = {"VCPU": api.Inventory(64), "MEMORY_MB": api.Inventory(256 * GB)}
    inventory |= {} if pools else {"DISK_GB": api.Inventory(10_000)}
    names = [f"h{number}" for number in range(hosts)]
    disk = {"DISK_GB": api.Inventory(10_000 * hosts // (pools or 1))}
    aggregates = [
        api.Aggregate(
            name=f"p{at}", hosts=names[at::pools], providers=[api.Provider(name=f"p{at}", inventory=disk)]
        )
        for at in range(pools)
    ]
    return fleet(*(node(name, inventory=inventory) for name in names), aggregates=aggregates)


def large_image():
    return spec(image=api.Image(properties={f"key{number}": "x" * 1000 for number in range(120)}))


def alias_bomb():
    lines = [f"a0: &a0 {'x' * 4000}"]
    lines += (f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]" for level in range(1, 7))
    return "\n".join(lines)
