"""With pci_in_placement, the providers in the allocation and the devices near the cells must agree."""

import json

import pytest

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import InvalidRequest, UnsupportedRequest
from tests.rules.deciding import call_of, fleet_of, instance, uid

GPU = {"vendor_id": "10de", "product_id": "20b5"}
CLASS = "CUSTOM_PCI_10DE_20B5"
ALIASES = [
    {"name": "gpu", **GPU, "numa_policy": "required"},
    {"name": "fast", "resource_class": CLASS, "traits": "fast"},
    {"name": "nameless"},
]
PINNED = {"hw:cpu_policy": "dedicated"}


def policy(in_nova_cloud=True, in_placement=True):
    sections = {
        "placement": {"auth_type": "password" * in_nova_cloud},
        "filter_scheduler": {"pci_in_placement": in_placement},
        "pci": {"alias": list(map(json.dumps, ALIASES))},
    }
    return Policy(typed.parse(sections, Settings, source="json"))


def host(*instances, cpus=("0-3", "4-7"), counts=(1, 1)):
    """Its first GPU is fast and in cell 0; its second is in cell 1."""
    return {
        "inventory": {"PCPU": 8},
        "numa": [{"id": n, "memory_mb": 8192, "dedicated_cpus": each} for n, each in enumerate(cpus)],
        "providers": [
            {
                "name": f"gpu{n}",
                "uuid": uid(100 + n),
                "inventory": {CLASS: count},
                "traits": ["CUSTOM_FAST"] * (not n),
            }
            for n, count in enumerate(counts)
        ],
        "pci_pools": [
            {**GPU, "count": count, "numa_node": n, "tags": {"rp_uuid": uid(100 + n)}}
            for n, count in enumerate(counts)
        ],
        "instances": list(instances),
    }


def decide(one_host, alias, specs=(), with_policy=None, **fields):
    call = call_of({"pci_passthrough:alias": alias, **dict(specs)}, **fields)
    return explain(with_policy or policy(), fleet_of({"h": one_host}), call)


def places(decision):
    """Return for each instance its cells, its devices' cells, and the providers of its devices."""
    return [
        (
            [each.cell for each in claim.instance.numa or ()],
            sorted(each.numa_node for each in claim.instance.pci_devices),
            sorted(claim.instance.allocations),
        )
        for claim in decision.plan.placements
    ]


def test_the_provider_is_that_of_the_device_near_the_cell():
    assert places(decide(host(cpus=("", "4-7")), "gpu:1", PINNED)) == [([1], [1], ["gpu1"])]


def test_each_instance_of_a_batch_gets_its_own():
    assert sorted(places(decide(host(), "gpu:1", PINNED, count=2))) == [
        ([0], [0], ["gpu0"]),
        ([1], [1], ["gpu1"]),
    ]
    assert decide(host(), "gpu:1", PINNED, count=3).failure


def test_a_plain_request_leaves_the_special_device_to_the_request_that_needs_it():
    decision = decide(host(), "gpu:1,fast:1")
    mappings = decision.selections[0][0].mappings
    assert (mappings["pci0-0"], mappings["pci1-0"]) == ([uid(101)], [uid(100)])


@pytest.mark.parametrize(
    "holding",
    [
        {"resources": {CLASS: 1}, "allocations": {"gpu0": {CLASS: 1}}},
        {"pci_devices": [{**GPU, "numa_node": 0}]},
    ],
    ids=["allocated but not yet claimed on the host", "in use with no allocation"],
)
def test_a_device_that_either_ledger_has_in_use_is_not_offered(holding):
    busy = host(instance(1, **holding))
    assert places(decide(busy, "gpu:1")) == [([], [1], ["gpu1"])]
    assert decide(busy, "fast:1").failure
    assert decide(host(instance(1, **holding), cpus=("0-3", "")), "gpu:1", PINNED).failure


def test_isolated_groups_get_different_providers():
    assert places(decide(host(counts=(2, 1)), "gpu:2"))[0][2] == ["gpu0"]
    assert places(decide(host(counts=(2, 1)), "gpu:2", {"group_policy": "isolate"}))[0][2] == ["gpu0", "gpu1"]


def test_novas_own_groups_are_used_as_they_come():
    request = {"request_id": uid(7), "count": 1, "alias_name": "fast", "spec": [{"resource_class": CLASS}]}
    group = {"requester_id": f"{uid(7)}-0", "resources": {CLASS: 1}, "forbidden_traits": ["CUSTOM_FAST"]}
    decision = decide(host(), "fast:1", pci_requests=[request], requested_resources=[group])
    assert decision.selections[0][0].mappings[f"{uid(7)}-0"] == [uid(101)]
    assert places(decision) == [([], [1], ["gpu1"])]


def test_without_nova_only_an_alias_that_names_a_class_or_traits_needs_providers():
    plain, standalone = {"pci_pools": [{**GPU, "count": 1}]}, policy(in_nova_cloud=False)
    assert not decide(plain, "gpu:1", with_policy=standalone).failure
    assert decide(plain, "fast:1", with_policy=standalone).failure
    assert places(decide(host(), "fast:1", with_policy=standalone)) == [([], [0], ["gpu0"])]
    with pytest.raises(UnsupportedRequest, match="pci_in_placement"):
        decide(host(), "fast:1", with_policy=policy(in_placement=False))


@pytest.mark.parametrize("in_nova_cloud", [True, False])
def test_an_alias_with_only_a_name_fails_only_the_requests_that_use_it(in_nova_cloud):
    rules = policy(in_nova_cloud)
    assert ["alias number 3" in each for each in rules.warnings] == [True]
    assert not decide(host(), "gpu:1", with_policy=rules).failure
    with pytest.raises(InvalidRequest, match=r"nameless.*vendor_id and product_id"):
        decide(host(), "nameless:1", with_policy=rules)
