"""How hosts are scored, and how the best is picked."""

from random import Random

import numpy as np
import pytest

from scheduler_daemon import api
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine import catalog
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.model.context import Context
from tests.builders import ROOT
from tests.rules.deciding import (
    call_of,
    decision_of,
    fleet_of,
    instance,
    policy_of,
    primaries_of,
    reasons_of,
    uid,
    weights_of,
)

GB = 1024


def each_with(field, *values):
    return [{field: value} for value in values]


def sized(resource, *totals):
    return [{"inventory": {resource: total}} for total in totals]


def running(*counts, **fields):
    return [
        {"instances": [instance(100 * host + n, **fields) for n in range(count)]}
        for host, count in enumerate(counts)
    ]


def devices(*counts):
    return [{"pci_pools": [{"vendor_id": "10de", "product_id": "20b5", "count": n}]} for n in counts]


def named(hosts):
    return {f"h{number}": host for number, host in enumerate(hosts)}


def weights(hosts, request=(), **policy):
    found = weights_of(decision_of(named(hosts), request, **policy))
    return [found[name] for name in sorted(found)]


MEMBERS = running(1, 2, 3, group=uid(9))
DEBIAN = {"os_distro": "debian"}
MOVE = {"destination": {"cell": {"uuid": uid(1)}, "allow_cross_cell_move": True}}
RATIO = {"total": 4, "allocation_ratio": 4}

# The multiplier's name less its suffix, the hosts, the request, and the weights with a multiplier of 1.
CASES = {
    "RAMWeigher": ("ram", sized("MEMORY_MB", 2 * GB, 4 * GB, 8 * GB), {}, [0.25, 0.5, 1]),
    "CPUWeigher": ("cpu", sized("VCPU", 4, 8, RATIO), {}, [0.25, 0.5, 1]),
    "DiskWeigher": ("disk", each_with("disk_available_least", -5, 50, 500), {}, [0, 0.5, 1]),
    "IoOpsWeigher": ("io_ops", each_with("num_io_ops", 1, 2, 4), {}, [0.25, 0.5, 1]),
    "NumInstancesWeigher": ("num_instances", running(1, 2, 3), {}, [0, 0.5, 1]),
    "HypervisorVersionWeigher": (
        "hypervisor_version",
        each_with("hypervisor_version", None, 4, 8),
        {},
        [0, 0.5, 1],
    ),
    "BuildFailureWeigher": ("build_failure", each_with("failed_builds", 1, 2, 3), {}, [0, -0.5, -1]),
    "PCIWeigher": ("pci", devices(500, 99, 0), {}, [0, 0, 1]),
    "CrossCellWeigher": ("cross_cell_move", each_with("cell", uid(2), uid(3), uid(1)), MOVE, [0, 0, 1]),
    "ServerGroupSoftAffinityWeigher": (
        "soft_affinity",
        MEMBERS,
        {"group": {"uuid": uid(9), "policy": "soft-affinity"}},
        [0, 0.5, 1],
    ),
    "ServerGroupSoftAntiAffinityWeigher": (
        "soft_anti_affinity",
        MEMBERS[::-1],
        {"group": {"uuid": uid(9), "policy": "soft-anti-affinity"}},
        [0, 0.5, 1],
    ),
    "ImagePropertiesWeigher": (
        "image_props",
        running(0, 1, 2, image_properties=DEBIAN),
        {"properties": DEBIAN},
        [0, 0.5, 1],
    ),
    "PackingWeigher": ("packing", [{}, {}, {"inventory": {"VCPU": 16, "DISK_GB": 160}}], {}, [0, 0, 1]),
    "ScarceResourceWeigher": (
        "scarce_resource",
        [{"inventory": {"VGPU": 8, "FPGA": 1}}, {"inventory": {"VGPU": 8}}, {}],
        {},
        [0, 0.5, 1],
    ),
    "RAMStackWeigher": ("ram_stack", sized("MEMORY_MB", 8 * GB, 6 * GB, 4 * GB), {}, [0, 0.5, 1]),
}


def test_no_built_in_weigher_goes_untested():
    assert {*CASES, "MetricsWeigher"} >= catalog.WEIGHERS.keys()


@pytest.mark.parametrize("name", CASES)
def test_scores_are_scaled_and_then_multiplied(name):
    option, hosts, request, expected = CASES[name]
    found = weights(hosts, request, weighers=[name], **{f"{option}_weight_multiplier": 2})
    assert found == [2 * weight for weight in expected]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("values", "multiplier"), [(["7", "3"], 3), (["0"], 0), (["3", "high"], 1), (["nan"], 1)]
)
def test_the_smallest_multiplier_of_a_hosts_aggregates_wins_unless_one_is_bad(name, values, multiplier):
    option, (*others, last), request, expected = CASES[name]
    key = f"{option}_weight_multiplier"
    hosts = [*others, last | {"metadata": [{key: value} for value in values]}]

    found = weights(hosts, request, weighers=[name], **{key: 1})

    assert found == [*expected[:-1], expected[-1] * multiplier]


def test_a_lone_host_is_not_weighed():
    assert weights([{}], weighers=["RAMWeigher"]) == [0]


def test_metrics_are_summed_by_ratio_and_a_missing_one_has_a_set_weight():
    hosts = each_with("metrics", {"a": 1}, {"a": 10, "b": 5}, {"a": 10, "b": 0})
    hosts[2]["metadata"] = {"metrics_weight_multiplier": "3"}
    options = {"weight_setting": ["a=1", "b=-2"], "required": False, "weight_of_unavailable": -10}
    assert weights(hosts, weighers=["MetricsWeigher"], metrics=options) == [0, 0.5, 3]


def test_a_host_without_a_required_metric_is_skipped():
    hosts = named(each_with("metrics", {}, {"a": 1}))
    decision = decision_of(hosts, weighers=["MetricsWeigher"], metrics={"weight_setting": ["a=1"]})
    assert reasons_of(decision) == {"h0": "MetricsFilter: does not report a"}


def test_image_properties_count_by_their_ratios():
    properties = [
        {"os_distro": "debian"},
        {"hw_disk_bus": "scsi"},
        {"os_type": "linux", "os_distro": "other"},
    ]
    hosts = [{"instances": [instance(n, image_properties=each)]} for n, each in enumerate(properties)]
    found = weights(
        hosts,
        {"properties": {"os_distro": "debian", "hw_disk_bus": "scsi", "os_type": "linux"}},
        weighers=["ImagePropertiesWeigher"],
        image_props_weight_multiplier=1,
        image_props_weight_setting=["os_distro=3", "hw_disk_bus=-1"],
    )
    assert found == [1, 0, 0.25]


@pytest.mark.parametrize(("multiplier", "expected"), [(1, ["h0", "h0", "h0"]), (-1, ["h0", "h1", "h2"])])
def test_image_properties_of_a_batchs_earlier_instances_count(multiplier, expected):
    policy = {"weighers": ["ImagePropertiesWeigher"], "image_props_weight_multiplier": multiplier}
    decision = decision_of(named([{}] * 3), {"properties": DEBIAN, "count": 3}, **policy)
    assert primaries_of(decision) == expected


STACKING = {
    "weighers": ["RAMStackWeigher"],
    "ram_weight_stack_min": 2 * GB,
    "ram_weight_stack_host_free_ram": 2 * GB,
}


@pytest.mark.parametrize(
    ("policy", "expected"), [(STACKING, ["h0", "h3"]), ({"weighers": ["all_weighers"]}, ["h3"])]
)
def test_stacking_keeps_room_for_the_large_instance(policy, expected):
    hosts, placed = named(sized("MEMORY_MB", 1 * GB, 2 * GB, 1 * GB, 3 * GB)), []
    for number, size in enumerate([1 * GB, 3 * GB]):
        decision = decision_of(hosts, {"flavor": {"memory_mb": size}}, **policy)
        for node in primaries_of(decision):
            hosts[node]["instances"] = [instance(number, decision.resources)]
            placed.append(node)
    assert placed == expected


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("asked", [512, 2 * GB, 2 * GB + 1])
def test_no_host_size_upsets_the_stacking_order(seed, asked):
    sizes = [-GB, 0, 1, GB, 2 * GB - 1, 2 * GB, 2 * GB + 1, 4 * GB, 2**20, 2**31 - 2, 2**31 - 1]
    free = Random(seed).sample(sizes, 6)
    hosts = {
        str(amount): {
            "inventory": {"MEMORY_MB": {"total": max(amount, 4 * GB), "allocation_ratio": 4}},
            "instances": [instance(number, {"MEMORY_MB": max(4 * GB - amount, 0)})],
        }
        for number, amount in enumerate(free)
    }

    found = weights_of(decision_of(hosts, {"flavor": {"memory_mb": asked}}, **STACKING))

    stacked = sorted(amount for amount in free if max(amount, asked) <= 2 * GB)
    assert list(map(int, found)) == stacked + sorted({*free} - {*stacked}, reverse=True)
    assert len({*found.values()}) == len(free)


def test_stacking_is_off_unless_it_is_listed():
    assert "RAMStackWeigher" not in [each.name for each in policy_of(weighers=["all_weighers"]).weighers]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"h1"}),
        ({"shuffle_best_same_weighed_hosts": True}, {"h1", "h2", "h3"}),
        ({"host_subset_size": 2}, {"h1", "h2"}),
        ({"host_subset_size": 2, "shuffle_best_same_weighed_hosts": True}, {"h1", "h2", "h3"}),
        ({"host_subset_size": 4, "shuffle_best_same_weighed_hosts": True}, {"h1", "h2", "h3", "h4"}),
        ({"host_subset_size": 99}, {"h0", "h1", "h2", "h3", "h4"}),
    ],
)
def test_which_hosts_can_be_picked(options, expected):
    fleet = fleet_of(named(sized("MEMORY_MB", 2 * GB, 8 * GB, 8 * GB, 8 * GB, 4 * GB)))
    policy = policy_of(weighers=["RAMWeigher"], **options)
    given = DecisionInputs(Context(), np.random.default_rng(0))

    picked = {primaries_of(decide(policy, fleet.view(), call_of(), given))[0] for _ in range(60)}

    assert picked == expected


def test_pci_devices_are_packed_and_kept_from_instances_that_need_none():
    pool, used = (
        {"vendor_id": "10de", "product_id": "20b5", "count": 4},
        [{"vendor_id": "10de", "product_id": "20b5"}],
    )
    hosts = {
        "empty": {"pci_pools": [pool]},
        "plain": {},
        "used": {"pci_pools": [pool], "instances": [instance(1, pci_devices=used)]},
    }
    alias = '{"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}'
    policy = Policy(
        api.Config([ROOT / "etc/policies/gpu.conf"], overrides={"pci": {"alias": [alias]}}).settings
    )
    for specs, expected in (
        ({"pci_passthrough:alias": "gpu:1"}, ["used"] * 3 + ["empty"]),
        ({}, ["plain"] * 4),
    ):
        assert primaries_of(explain(policy, fleet_of(hosts), call_of(specs, count=4))) == expected
