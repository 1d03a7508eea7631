"""Placement's allocation candidates, for the query that Nova makes, beside ours."""

from collections import Counter
from contextlib import nullcontext
from random import Random

import pytest
from msgspec.structs import replace

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.fit.providers import Supplier
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.topology import Inventory, Provider
from tests.builders import fleet, uid
from tests.nova_reference import provider_trees
from tests.nova_reference.nova_side import configured, our_call, request_spec
from tests.nova_reference.placement_side import Placement, Refused, counting_apart, miscounts, query_of
from tests.nova_reference.provider_trees import uuid_of
from tests.rules.deciding import policy_of, weights_of

CLOUDS, HOSTS, REQUESTS = 25, 16, 10


def provider_of(host, supplier):
    fields = {"inventory": supplier.inventory, "traits": sorted(supplier.traits)}
    return Provider(
        name=supplier.name, uuid=uuid_of(host, supplier.name), parent=supplier.parent or "", **fields
    )


def user_of(host, supplier):
    """An instance that holds all that is in use of the supplier."""
    used = {name: each.limit - supplier.free[name] for name, each in supplier.inventory.items()}
    used = {name: amount for name, amount in used.items() if amount}
    return Instance(
        uid((host, supplier.name)), used, allocations={supplier.name: used} if supplier.name else None
    )


def fleet_of(cloud):
    nodes = []
    for host, (own, *children) in cloud.trees.items():
        in_use = [own, *children, *(shared for shared, hosts in cloud.pools if host == hosts[0])]
        node = Node(
            host=host,
            uuid=uuid_of(host, ""),
            inventory=own.inventory,
            traits=sorted(own.traits),
            providers=[provider_of(host, each) for each in children],
            instances=[user_of(host, each) for each in in_use],
        )
        nodes.append(node)
    aggregates = [
        Aggregate(name=shared.name, hosts=hosts, providers=[provider_of(None, shared)])
        for shared, hosts in cloud.pools
    ]
    return OfflineFleet(fleet(*nodes, aggregates=aggregates))


def our_candidates(cloud, our_fleet, spec):
    """Each host that passes, with the allocation that it is offered with as primary or alternate."""
    call = replace(our_call(spec), return_objects=True, return_alternates=True)
    decision = explain(policy_of(scheduler={"max_attempts": HOSTS}), our_fleet, call)
    found = {}
    for each in [] if decision.failure else decision.selections[0]:
        names = {
            uuid_of(None if supplier.shared else each.host, supplier.name): supplier.name
            for supplier in cloud.suppliers(each.host)
        }
        amounts = {names[uuid]: given for uuid, given in each.allocations.items()}
        mappings = {suffix: sorted(names[uuid] for uuid in uuids) for suffix, uuids in each.mappings.items()}
        found[each.host] = amounts or {"": each.resources}, mappings or {"": [""]}
    assert found.keys() == weights_of(decision).keys()
    return found


def placement_of(cloud):
    return Placement(cloud, provider_trees.CLASSES, provider_trees.TRAITS)


def compare(cloud, our_fleet, placement, spec):
    """What kinds of case it saw, once we agree with Placement."""
    query = query_of(spec)
    try:
        with counting_apart() if miscounts(query) else nullcontext():
            theirs = placement.candidates(query)
    except Refused:
        with pytest.raises(InvalidRequest, match="group_policy"):
            our_candidates(cloud, our_fleet, spec)
        return Counter(refused=1)
    ours = our_candidates(cloud, our_fleet, spec)
    assert ours.keys() == theirs.keys(), query
    seen = Counter(fit=len(ours), unfit=HOSTS - len(ours), mended=miscounts(query))
    for host, (amounts, mappings) in ours.items():
        assert (amounts, mappings) in theirs[host], query
        seen["shared"] += any(name.startswith("pool") for name in amounts)
        seen["resourceless"] += any(suffix.startswith("_above") for suffix in mappings)
        seen["isolated"] += "isolate" in query and len(mappings) > 2
        seen["subtree"] += any(len(each) > 1 for each in spec.same_subtree)
    return seen


def test_the_same_hosts_are_candidates_and_our_allocation_is_one_of_placements():
    seen = Counter()
    with configured():
        for seed in range(CLOUDS):
            random = Random(seed)
            cloud = provider_trees.cloud(random, HOSTS)
            our_fleet, placement = fleet_of(cloud), placement_of(cloud)
            for _ in range(REQUESTS):
                seen += compare(cloud, our_fleet, placement, provider_trees.request(random))
    assert min(seen["fit"], seen["unfit"]) > CLOUDS * HOSTS * REQUESTS / 5
    assert min(seen[kind] for kind in ("shared", "resourceless", "isolated", "subtree", "refused")) >= 5


def test_placement_miscounts_a_class_that_the_unnumbered_group_shares():
    """When this fails, Placement has been mended and `counting_apart` can go."""
    tree = [
        Supplier(
            name, parent, {key: Inventory(9) for key in keys}, dict.fromkeys(keys, 9), frozenset(), False
        )
        for name, parent, keys in [("", None, ["VCPU"]), ("a", "", ["VGPU"]), ("b", "", ["VGPU"])]
    ]
    cloud = provider_trees.Cloud({"host": tree}, [])
    specs = {"resources:VGPU": "1", "resources1:VGPU": "1", "group_policy": "isolate"}
    with configured():
        query = query_of(request_spec(specs, flavor={"memory_mb": 0, "root_gb": 0}))

    def totals():
        found = placement_of(cloud).candidates(query)["host"]
        return {sum(given.get("VGPU", 0) for given in amounts.values()) for amounts, _ in found}

    assert miscounts(query)
    assert max(totals()) > 2
    with counting_apart():
        assert totals() == {2}
