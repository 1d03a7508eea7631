"""Small fleets and requests, named so that a test reads like its story."""

import uuid
from pathlib import Path

from scheduler_daemon.api import (
    Flavor,
    FleetSnapshot,
    GroupRules,
    Instance,
    Inventory,
    Node,
    NodeEntry,
    RequestSpec,
    ServerGroup,
)

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "etc" / "examples"
GB = 1024


def uid(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, str(name)))


def instance(name, vcpus=1, ram=GB, group=None):
    return Instance(uid(name), {"VCPU": vcpus, "MEMORY_MB": ram}, group and uid(group))


def node(name, *instances, vcpus=8, ram=8 * GB, disk=100, **facts):
    inventory = {"VCPU": Inventory(vcpus), "MEMORY_MB": Inventory(ram), "DISK_GB": Inventory(disk)}
    return Node(**{"host": name, "inventory": inventory, "instances": list(instances), **facts})


def fleet(*nodes, aggregates=()):
    entries = [each if isinstance(each, NodeEntry) else NodeEntry(each) for each in nodes]
    return FleetSnapshot(entries, list(aggregates))


def spec(vcpus=1, ram=GB, disk=0, extra_specs=None, **fields):
    flavor = Flavor(name="test", vcpus=vcpus, memory_mb=ram, root_gb=disk, extra_specs=extra_specs or {})
    return RequestSpec(flavor=flavor, **fields)


def group(policy="anti-affinity", name="g", members=(), most=None, hosts=()):
    members = [uid(member) for member in members]
    return ServerGroup(
        policy=policy, uuid=uid(name), members=members, rules=GroupRules(most), hosts=list(hosts)
    )


def claims_in(snapshot):
    """The node of each pending claim."""
    return {each.uuid: entry.report.node for entry in snapshot.nodes for each in entry.pending}
