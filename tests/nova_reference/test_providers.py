"""Placement's allocation candidates, for the query that Nova makes, beside ours."""

from collections import Counter
from contextlib import nullcontext
from random import Random

import pytest
from nova.scheduler.utils import ResourceRequest

from scheduler_daemon.fit.providers import Supplier, allocate
from scheduler_daemon.fit.request_groups import RequestGroup, numbered_groups_of
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.topology import Inventory
from tests.nova_reference import provider_trees
from tests.nova_reference.nova_side import configured, our_call, request_spec
from tests.nova_reference.placement_side import Placement, Refused, counting_apart, miscounts, query_of

CLOUDS, HOSTS, REQUESTS = 25, 16, 10


def our_candidates(cloud, spec):
    numbered = numbered_groups_of(our_call(spec).spec)
    plain = ResourceRequest.from_request_spec(spec).get_request_group(None)
    traits = frozenset(plain.required_traits), frozenset(plain.forbidden_traits)
    unnumbered = RequestGroup("", tuple(plain.resources.items()), *traits)
    found = {}
    for host, (node, *_) in cloud.trees.items():
        if spec.root_required <= node.traits and not spec.root_forbidden & node.traits:
            result = allocate(unnumbered, numbered, cloud.suppliers(host))
            if not isinstance(result, str):
                found[host] = result.amounts, {key: sorted(names) for key, names in result.mappings.items()}
    return found


def placement_of(cloud):
    return Placement(cloud, provider_trees.CLASSES, provider_trees.TRAITS)


def compare(cloud, placement, spec):
    """What kinds of case it saw, once we agree with Placement."""
    query = query_of(spec)
    try:
        with counting_apart() if miscounts(query) else nullcontext():
            theirs = placement.candidates(query)
    except Refused:
        with pytest.raises(InvalidRequest, match="group_policy"):
            our_candidates(cloud, spec)
        return Counter(refused=1)
    ours = our_candidates(cloud, spec)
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
            placement = placement_of(cloud)
            for _ in range(REQUESTS):
                seen += compare(cloud, placement, provider_trees.request(random))
    print(dict(seen))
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
