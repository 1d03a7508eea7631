"""The choice of victims, against brute force and in the cases that sums alone get wrong."""

import itertools
import random

import pytest
from msgspec import structs

from scheduler_daemon import api
from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from tests.builders import GB, fleet, group, instance, node, spec, uid

POLICY = Policy(api.Config().settings)
CLASSES = ("MEMORY_MB", "VCPU")


def lent(name, vcpus=1, ram=GB, **fields):
    return structs.replace(instance(name, vcpus, ram), preemptible=True, **fields)


def decided(snapshot, request, count=1, policy=POLICY):
    return explain(
        policy, OfflineFleet(snapshot), api.SelectCall(request, [uid(f"new{each}") for each in range(count)])
    )


def victims(decision):
    assert not decision.failure, decision.failure
    return sorted(victim for each, *_ in decision.selections for victim in each.evict)


def cost(instances):
    return len(instances), *(sum(each.resources[name] for each in instances) for name in CLASSES)


def room(host, asked, gone, most):
    staying = [each for each in host.instances if each not in gone]
    free = {
        name: host.inventory[name].total - sum(each.resources[name] for each in staying) for name in CLASSES
    }
    return min(most, *(free[name] // asked[name] for name in CLASSES))


def random_host(draw, name):
    instances, vcpus, ram = [], 8, 8
    while vcpus and ram and len(instances) < 4:
        size = draw.randint(1, min(vcpus, 4)), draw.randint(1, min(ram, 4))
        vcpus, ram = vcpus - size[0], ram - size[1]
        instances.append(
            (lent if draw.random() < 0.75 else instance)(f"{name}{len(instances)}", size[0], size[1] * GB)
        )
    return node(name, *instances)


@pytest.mark.parametrize("kind", ["one", "batch", "anti-affinity", "affinity", "within"])
def test_victims_match_brute_force(kind):
    draw, evicting = random.Random(kind), 0
    racks = [api.Aggregate(name=name, hosts=[*name], metadata={"rack": name}) for name in ("ab", "c")]
    domains = {"affinity": ["a", "b", "c"], "within": ["ab", "c"]}.get(kind, ["abc"])
    server_group = {"affinity": group("affinity"), "anti-affinity": group()}.get(kind)
    if kind == "within":
        server_group = structs.replace(group("affinity"), rules=api.GroupRules(within="rack"))
    for _ in range(60):
        hosts, count = [random_host(draw, name) for name in "abc"], 1 if kind == "one" else draw.randint(2, 4)
        asked = {"VCPU": draw.randint(1, 8 // count + 1), "MEMORY_MB": draw.randint(1, 8 // count + 1) * GB}
        spare = {each.uuid: each for host in hosts for each in host.instances if each.preemptible}
        most = 1 if kind == "anti-affinity" else count
        enough = [
            cost(gone)
            for size in range(len(spare) + 1)
            for gone in itertools.combinations(spare.values(), size)
            if any(
                sum(room(host, asked, gone, most) for host in hosts if host.host in domain) >= count
                for domain in domains
            )
        ]
        request = spec(*asked.values(), preempt=True, instance_group=server_group)
        decision = decided(fleet(*hosts, aggregates=racks), request, count)
        if not enough:
            assert isinstance(decision.failure, api.NoValidHost)
        elif not (kind == "affinity" and min(enough)[0] == 0):  # there Nova keeps the first instance's host
            assert cost([spare[each] for each in victims(decision)]) == min(enough), (hosts, asked, count)
            evicting += min(enough)[0] > 0
    assert evicting > 15


def test_a_request_without_preempt_evicts_nobody():
    assert isinstance(decided(fleet(node("a", lent("x", 8))), spec()).failure, api.NoValidHost)


def test_the_victim_is_the_one_that_holds_the_device():
    pool = api.PciPool(vendor_id="10de", product_id="20b5", count=1)
    holder = lent("holder", 4, pci_devices=[api.DeviceUse(vendor_id="10de", product_id="20b5")])
    other = lent("other", pci_devices=[api.DeviceUse(vendor_id="8086", product_id="1572")])
    host = node(
        "a",
        holder,
        other,
        lent("small"),
        pci_pools=[pool, structs.replace(pool, vendor_id="8086", product_id="1572")],
    )
    alias = '{"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}'
    policy = Policy(api.Config(overrides={"pci": {"alias": [alias]}}).settings)
    request = spec(extra_specs={"pci_passthrough:alias": "gpu:1"}, preempt=True)
    assert victims(decided(fleet(host), request, policy=policy)) == [uid("holder")]


def test_a_filter_that_counts_instances_gets_one_victim():
    options = {"enabled_filters": ["NumInstancesFilter"], "max_instances_per_host": 2}
    policy = Policy(api.Config(overrides={"filter_scheduler": options}).settings)
    snapshot = fleet(node("a", lent("large", 2), lent("small")))
    assert victims(decided(snapshot, spec(preempt=True), policy=policy)) == [uid("small")]


def test_a_member_of_the_requests_own_group_stays():
    snapshot = fleet(node("a", lent("member", 2, group=uid("g")), lent("other", 6)))
    assert victims(decided(snapshot, spec(2, preempt=True, instance_group=group("affinity")))) == [
        uid("other")
    ]


def test_hosts_that_the_request_cannot_use_lose_nobody():
    hosts = [node(f"h{each}", lent(each, 8)) for each in range(8)]
    snapshot = fleet(*hosts, node("ssd", lent("x", 4), lent("y", 4), traits=["CUSTOM_SSD"]))
    request = spec(8, extra_specs={"trait:CUSTOM_SSD": "required"}, preempt=True)
    assert victims(decided(snapshot, request)) == sorted([uid("x"), uid("y")])


def test_a_batch_on_child_providers_evicts_the_one_that_makes_room_for_both():
    def holder(name, gpu, count):
        return api.Instance(uid(name), {"VGPU": count}, allocations={gpu: {"VGPU": count}}, preemptible=True)

    gpus = [
        api.Provider(name=name, inventory={"VGPU": api.Inventory(size)})
        for name, size in (("x", 2), ("y", 2), ("z", 4))
    ]
    snapshot = fleet(node("a", holder("x", "x", 1), holder("y", "y", 1), holder("z", "z", 4), providers=gpus))
    assert victims(decided(snapshot, spec(extra_specs={"resources:VGPU": "2"}, preempt=True), 2)) == [
        uid("z")
    ]


def test_a_large_batch_evicts_no_more_than_it_needs():
    hosts = [
        node(f"h{each}", *(lent((each, part), 8 // (1 + each % 2)) for part in range(1 + each % 2)))
        for each in range(60)
    ]
    assert len(victims(decided(fleet(*hosts), spec(4, preempt=True), 70))) == 30 + 10


def test_capacity_within_a_rack_is_that_of_the_roomiest():
    racks = [api.Aggregate(name=name, hosts=[*name], metadata={"rack": name}) for name in ("a", "bc")]
    view = OfflineFleet(fleet(node("a", ram=64 * GB), node("b"), node("c"), aggregates=racks)).view()
    racked = structs.replace(group("affinity"), rules=api.GroupRules(within="rack"))
    assert room_for(POLICY, view, spec(8, instance_group=racked)).fits == 2
