"""Seeded clouds of provider trees, and requests that some of their hosts can serve."""

from typing import NamedTuple

from nova import objects

from scheduler_daemon.fit.providers import Supplier
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.topology import Inventory
from tests.nova_reference.nova_side import request_spec

BANDWIDTH, PACKETS = "NET_BW_EGR_KILOBIT_PER_SEC", "NET_PACKET_RATE_KILOPACKET_PER_SEC"
CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB", "VGPU", "CUSTOM_FPGA", BANDWIDTH, PACKETS)
TRAITS = ("CUSTOM_A", "CUSTOM_B", "STORAGE_DISK_SSD")
DEVICES = [["VGPU"], ["VGPU"], ["VGPU", "CUSTOM_FPGA"], [BANDWIDTH], [BANDWIDTH, PACKETS]]


class Cloud(NamedTuple):
    trees: dict  # each host's suppliers, parents first
    pools: list  # each shared supplier, with its hosts

    def suppliers(self, host):
        return [*self.trees[host], *(shared for shared, hosts in self.pools if host in hosts)]


def uuid_of(host, name):
    """`host` is None for a shared provider."""
    return derived_uuid(f"provider of {host}", name)


def _supplier(random, name, parent, classes, *, shared=False):
    inventory, free = {}, {}
    for each in classes:
        total = random.choice([2, 3, 4, 6]) if each not in ("VCPU", "MEMORY_MB", "DISK_GB") else 12
        odd = {"reserved": 1, "allocation_ratio": 1.5, "min_unit": 2, "max_unit": 2, "step_size": 2}
        units = Inventory(total, **{key: value for key, value in odd.items() if random.random() < 0.08})
        limit = int((units.total - units.reserved) * units.allocation_ratio)
        inventory[each], free[each] = units, limit - random.choice([0, 0, 0, random.randint(0, limit)])
    traits = frozenset(trait for trait in TRAITS if random.random() < 0.45)
    return Supplier(name, parent, inventory, free, traits, shared)


def _tree(random):
    own = ["VCPU", "MEMORY_MB", *["DISK_GB"] * (random.random() < 0.75), *["VGPU"] * (random.random() < 0.15)]
    tree = [_supplier(random, "", None, own)]
    for number in range(random.choice([0, 3, 4, 5, 6, 6, 7, 7])):
        name, parent = f"p{number}", random.choice(["", random.choice(tree).name])
        if number and random.random() < 0.3:
            tree.append(tree[-1]._replace(name=name, parent=random.choice([parent, tree[-1].parent])))
        else:
            classes = random.choice([*DEVICES, *DEVICES, [], ["VCPU"], ["DISK_GB"]])
            tree.append(_supplier(random, name, parent, classes))
    return tree


def cloud(random, hosts):
    trees = {f"host{number}": _tree(random) for number in range(hosts)}
    stock = [["DISK_GB"], ["DISK_GB"], ["DISK_GB", "CUSTOM_FPGA"], [BANDWIDTH]]
    pools = [
        (
            _supplier(random, f"pool{number}", None, random.choice(stock), shared=True),
            random.sample(sorted(trees), random.randint(1, hosts)),
        )
        for number in range(random.choice([0, 1, 2, 2]))
    ]
    return Cloud(trees, pools)


def _traits(random, chance):
    kinds = ["required", "required", "forbidden"]
    return {trait: random.choice(kinds) for trait in TRAITS if random.random() < chance}


def having_traits(traits, kind):
    return {trait for trait in traits if traits[trait] == kind}


def request(random):
    """A RequestSpec of Nova's, with numbered groups from the flavor and from ports."""
    specs = {f"trait:{trait}": kind for trait, kind in _traits(random, 0.08).items()}
    if random.random() < 0.25:
        specs[f"resources:{random.choice(['VGPU', 'VGPU', 'CUSTOM_FPGA', BANDWIDTH])}"] = "1"
    suffixes, ports, group = [], [], None
    for number in range(1, 1 + random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])):
        if not group or random.random() < 0.6:
            classes = random.choice([*DEVICES, ["VGPU"], ["VGPU"], [BANDWIDTH], ["DISK_GB"], ["VCPU"]])
            group = {name: random.choice([1, 1, 1, 1, 2, 2, 3]) for name in classes}, _traits(random, 0.08)
        if random.random() < 0.3:
            suffixes.append(f"port-{number}")
            ports.append(_port(suffixes[-1], *group))
        else:
            suffixes.append(random.choice([f"{number}", f"_gpu{number}"]))
            specs |= {f"resources{suffixes[-1]}:{name}": str(amount) for name, amount in group[0].items()}
            specs |= {f"trait{suffixes[-1]}:{trait}": kind for trait, kind in group[1].items()}
    subtrees = []
    for number in range(random.choice([0, 0, 0, 1, 1, 2]) if suffixes else 0):
        subtrees.append(random.sample(suffixes, min(len(suffixes), random.choice([2, 2, 3]))))
        if len(suffixes) < 4 and random.random() < 0.4:
            subtrees[-1].append(f"_above{number}")
            specs[f"trait_above{number}:{random.choice(TRAITS)}"] = "required"
    if random.random() < 0.9:
        specs["group_policy"] = random.choice(["none", "isolate"])
    root = _traits(random, 0.04)
    params = objects.RequestLevelParams(
        same_subtree=subtrees,
        root_required=having_traits(root, "required"),
        root_forbidden=having_traits(root, "forbidden"),
    )
    flavor = {"vcpus": random.choice([1, 2]), "memory_mb": 2, "root_gb": random.choice([0, 2, 2, 6])}
    return request_spec(specs, flavor=flavor, requested_resources=ports, request_level_params=params)


def _port(suffix, resources, traits):
    port = objects.RequestGroup(
        requester_id=suffix,
        resources=resources,
        required_traits=having_traits(traits, "required"),
        forbidden_traits=having_traits(traits, "forbidden"),
    )
    port.obj_set_defaults(
        "use_same_provider", "aggregates", "forbidden_aggregates", "provider_uuids", "in_tree"
    )
    return port
