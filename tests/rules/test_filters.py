"""For each filter: a host that passes, one that does not, and the reason that is given."""

from random import Random
from typing import NamedTuple

import pytest
from msgspec import structs

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine import catalog
from scheduler_daemon.model.request import Retry, SelectCall, TriedNode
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


class Case(NamedTuple):
    rule: str
    reason: str
    good: dict
    bad: dict
    request: dict
    policy: dict


def case(rule, reason, good=(), bad=(), policy=(), **request):
    return Case(rule, reason, dict(good), dict(bad), request, dict(policy))


def running(count=1, resources=(), first=1, **fields):
    return {"instances": [instance(first + n, resources, **fields) for n in range(count)]}


def tagged(*metadata):
    return {"metadata": list(metadata)}


def having(**inventory):
    return {"inventory": inventory}


X86 = {"supported_instances": [["x86_64", "kvm", "hvm"]]}
TENANTS = {"scheduler": {"limit_tenants_to_placement_aggregate": True}}
ISOLATION = {"isolated_hosts": ["good"], "isolated_images": ["secret"]}

# fmt: off
CASES = [
    case("ComputeFilter", "is disabled", bad={"disabled": True}),
    case("ComputeFilter", "is disabled", bad={"traits": ["COMPUTE_STATUS_DISABLED"]}),
    case("ComputeFilter", "is forced down", bad={"forced_down": True}),
    case("ComputeFilter", "is down: its agent is silent", bad={"down": True}),
    case("RequestedHostFilter", "the request names another host or node", availability_zone=":GOOD"),
    case("RequestedHostFilter", "the request names another host or node", destination={"node": "good"}),
    case("IgnoredHostsFilter", "is in the request's ignore_hosts", ignore_hosts=["BAD"]),
    case("CellFilter", f"is in another cell, {uid(2)}", {"cell": uid(1)}, {"cell": uid(2)},
         destination={"cell": {"uuid": uid(1)}}),
    case("AvailabilityZoneFilter", "is in zone nova, not az1", tagged({"availability_zone": "az1"}),
         availability_zone="az1"),
    case("AvailabilityZoneFilter", "is in zone az1, not nova", bad=tagged({"availability_zone": "az1"}),
         availability_zone="nova"),
    case("AvailabilityZoneFilter", "is in zone a, not a,b", tagged({"availability_zone": "a,b"}),
         tagged({"availability_zone": "a"}), availability_zone="a,b"),
    case("TenantAggregateFilter", "is outside the project's aggregates", tagged({"filter_tenant_id2": "p"}),
         tagged({"filter_tenant_id": "p,q", "owner": "p"}), TENANTS, project_id="p"),
    case("IsolatedAggregateFilter", "is kept for requests that require CUSTOM_A",
         bad=tagged({"trait:CUSTOM_A": "required"}),
         policy={"scheduler": {"enable_isolated_aggregate_filtering": True}}),
    case("TraitsFilter", "lacks CUSTOM_A", {"traits": ["CUSTOM_A"]}, specs={"trait:CUSTOM_A": "required"}),
    case("TraitsFilter", "has the forbidden CUSTOM_A", bad={"traits": ["CUSTOM_A"]},
         specs={"trait:CUSTOM_A": "forbidden"}),
    case("CapacityFilter", "has no VGPU", having(VGPU=1), specs={"resources:VGPU": "1"}),
    case("CapacityFilter", "has 1023 MEMORY_MB free, asked 1024", having(MEMORY_MB=1024),
         having(MEMORY_MB={"total": 1024, "reserved": 1})),
    case("CapacityFilter", "gives DISK_GB from 1 to 100 in steps of 4, asked 10",
         bad=having(DISK_GB={"total": 100, "step_size": 4})),
    case("ServerGroupAntiAffinityFilter", "already holds 2 of the anti-affinity group",
         running(1, group=uid(9)), running(2, first=2, group=uid(9)),
         group={"uuid": uid(9), "policy": "anti-affinity", "rules": {"max_server_per_host": 2}}),
    case("ServerGroupAffinityFilter", "the affinity group is on good", running(),
         group={"policy": "affinity", "members": [uid(1)]}),
    case("AggregateInstanceExtraSpecsFilter", "its aggregates give ssd as nothing, asked true",
         tagged({"ssd": "false, true"}), specs={"ssd": "true", "quota:cpu_shares": "2"}),
    case("AggregateInstanceExtraSpecsFilter", "its aggregates give iops as lots, asked >= 5",
         tagged({"iops": "1"}, {"iops": "5"}), tagged({"iops": "lots"}),
         specs={"aggregate_instance_extra_specs:iops": ">= 5"}),
    case("AggregateImagePropertiesIsolation", "is kept for images whose os_distro is windows",
         bad=tagged({"os_distro": "windows"}), properties={"os_distro": "debian"}),
    case("AggregateMultiTenancyIsolation", "is kept for other projects", tagged({"filter_tenant_id": "q, p"}),
         tagged({"filter_tenant_id2": "q"}), project_id="p"),
    case("AggregateTypeAffinityFilter", "is kept for the flavors large",
         tagged({"instance_type": "large,small"}), tagged({"instance_type": "large"})),
    case("ComputeCapabilitiesFilter", "cpu_info:vendor is missing, asked AMD",
         {"cpu_info": {"vendor": "AMD"}}, specs={"capabilities:cpu_info:vendor": "AMD"}),
    case("ComputeCapabilitiesFilter", "power is high, asked <= 5", bad={"stats": {"power": "high"}},
         specs={"power": "<= 5"}),
    case("ImagePropertiesFilter", "does not support x86_64", X86, properties={"architecture": "amd64"}),
    case("ImagePropertiesFilter", "its hypervisor is version 6.2.0, asked >=7.0", X86,
         X86 | {"hypervisor_version": 6002000},
         properties={"img_hv_type": "kvm", "img_hv_requested_version": ">=7.0"}),
    case("ImagePropertiesFilter", "its CPU has 39 address bits, asked 40", X86,
         X86 | {"cpu_info": {"maxphysaddr": {"bits": 39}}},
         properties={"img_hv_type": "kvm", "hw_maxphysaddr_bits": 40}),
    case("SameHostFilter", "holds none of the instances in the hint same_host", running(),
         hints={"same_host": [uid(1), uid(2)]}),
    case("DifferentHostFilter", "holds an instance in the hint different_host", bad=running(),
         hints={"different_host": [uid(1)]}),
    case("SimpleCIDRAffinityFilter", "its address, unknown, is outside 192.0.2.0/24",
         {"host_ip": "192.0.2.9"}, {"host_ip": "unknown"}, hints={"build_near_host_ip": ["192.0.2.1"]}),
    case("SimpleCIDRAffinityFilter", "its address, 192.0.2.9, is outside 2001:db8::/32",
         {"host_ip": "2001:db8::9"}, {"host_ip": "192.0.2.9"},
         hints={"build_near_host_ip": ["2001:db8::1"], "cidr": ["/ffff:ffff::"]}),
    case("JsonFilter", "does not match the hint query", hints={"query": ['["=", "$host", "good"]']}),
    case("IsolatedHostsFilter", "the image runs only on isolated hosts", policy=ISOLATION,
         image={"id": "secret"}),
    case("IsolatedHostsFilter", "is kept for isolated images", policy={"isolated_hosts": ["bad"]}),
    case("NumInstancesFilter", "already runs 2 instances", running(1), running(2, first=2),
         {"max_instances_per_host": 2}),
    case("AggregateNumInstancesFilter", "already runs 1 instances",
         running() | tagged({"max_instances_per_host": "few"}),
         running(first=2) | tagged({"max_instances_per_host": "9"}, {"max_instances_per_host": "1"})),
    case("IoOpsFilter", "already has 8 I/O operations under way", {"num_io_ops": 7}, {"num_io_ops": 8}),
    case("AggregateIoOpsFilter", "already has 8 I/O operations under way",
         {"num_io_ops": 8} | tagged({"max_io_ops_per_host": "9"}), {"num_io_ops": 8}),
    case("MetricsFilter", "does not report b", {"metrics": {"a": 0, "b": 0}}, {"metrics": {"a": 1}},
         {"metrics": {"weight_setting": ["a=1", "b=1"]}}),
    case("TypeAffinityFilter", "runs instances of another flavor", running(flavor="small"),
         running(first=2, flavor="large")),
    case("DiskFilter", "has 9216 MB of disk usable", {"disk_available_least": 10},
         {"disk_available_least": 9}),
    case("AggregateDiskFilter", "has 0 MB of disk usable",
         {"disk_available_least": 0} | tagged({"disk_allocation_ratio": "1.1"}), {"disk_available_least": 0}),
    case("ExactRamFilter", "has 16384 MB of memory free, not exactly 1024", having(MEMORY_MB=1024)),
    case("ExactCoreFilter", "has 16 CPUs free, not exactly 1", running(1, {"VCPU": 15})),
    case("ExactDiskFilter", "has 102400 MB of disk free, not exactly 11264", having(DISK_GB=11),
         flavor={"swap": 1024}),
]
# fmt: on
RATIO_FILTERS = [
    ("RamFilter", "MEMORY_MB", "ram_allocation_ratio", 1024),
    ("CoreFilter", "VCPU", "cpu_allocation_ratio", 1),
    ("DiskFilter", "DISK_GB", "disk_allocation_ratio", 10),
]
PASS_EVERY_HOST = ["AllHostsFilter", "NUMATopologyFilter", "PciPassthroughFilter"]


@pytest.mark.parametrize("given", CASES, ids=lambda given: given.rule)
def test_a_filter_says_why_it_rejects(given):
    hosts = {"good": given.good, "bad": given.bad}

    decision = decision_of(hosts, given.request, filters=[given.rule], **given.policy)

    assert primaries_of(decision) == ["good"]
    assert reasons_of(decision) == {"bad": f"{given.rule}: {given.reason}"}


@pytest.mark.parametrize("given", CASES, ids=lambda given: given.rule)
def test_a_failure_counts_hosts_and_names_none(given):
    decision = decision_of(
        {"good": given.good | {"disabled": True}, "bad": given.bad},
        given.request,
        filters=[given.rule],
        **given.policy,
    )

    assert sum(decision.failure.rejections.values()) == 2
    assert given.rule in decision.failure.rejections
    assert not {"good", "bad"} & {word.strip(".,()") for word in str(decision.failure).split()}


def test_no_built_in_filter_goes_untested():
    ratios = [f"{form}{name}" for name, *_ in RATIO_FILTERS for form in ("", "Aggregate")]
    apart = ["RetryFilter", "RequestedAggregatesFilter", *ratios, *PASS_EVERY_HOST]
    apart += ["ProvidersFilter", "ServerGroupSpreadFilter", "ServerGroupWithinFilter"]  # on the real store
    assert {given.rule for given in CASES} | set(apart) >= catalog.FILTERS.keys()


@pytest.mark.parametrize("name", PASS_EVERY_HOST)
def test_a_plain_request_passes(name):
    assert weights_of(decision_of({"a": {}, "b": {}}, filters=[name])).keys() == {"a", "b"}


@pytest.mark.parametrize(("name", "resource", "key", "size"), RATIO_FILTERS)
@pytest.mark.parametrize(
    ("form", "ratio", "fits"),
    [("", "4.0", 16), ("Aggregate", "4.0", 32), ("Aggregate", "0.5", 4), ("Aggregate", "lots", 16)],
)
def test_filter_and_claim_use_one_ratio(name, resource, key, size, form, ratio, fits):
    plenty = {"VCPU": 999, "MEMORY_MB": 999_999, "DISK_GB": 9999}
    inventory = plenty | {resource: {"total": 8 * size, "allocation_ratio": 2}}
    hosts = {"h": {"inventory": inventory} | tagged({key: ratio})}

    full, over = (decision_of(hosts, {"count": n}, filters=[form + name]) for n in (fits, fits + 1))

    assert [each.limits[resource] for each in full.plan.placements] == [fits * size] * fits
    assert f"1 lack {resource} (asked {size})" in str(over.failure)


def test_a_retry_avoids_the_node_that_failed_and_not_its_siblings():
    fleet = fleet_of({"n1": {"host": "h", "node": "n1"}, "n2": {"host": "h", "node": "n2"}})
    retry = Retry(num_attempts=1, hosts=[TriedNode(host="h", hypervisor_hostname="n1")])
    call = SelectCall(structs.replace(call_of().spec, retry=retry))

    decision = explain(policy_of(["RetryFilter"]), fleet, call)

    assert reasons_of(decision) == {"n1": "RetryFilter: was already tried for this build"}


def test_a_destination_needs_one_aggregate_of_each_item_and_none_that_is_forbidden():
    members = {1: "ac", 2: "bd", 3: "abd", 4: "d"}
    aggregates = [{"name": f"g{n}", "uuid": uid(n), "hosts": list(hosts)} for n, hosts in members.items()]
    destination = {"aggregates": [f"{uid(1)},{uid(2)}", uid(3)], "forbidden_aggregates": [uid(4)]}
    fleet = fleet_of({name: {} for name in "abcd"}, aggregates)

    decision = explain(policy_of(), fleet, call_of(destination=destination))

    reason = "is outside an aggregate that the request requires, or in one that it forbids"
    assert reasons_of(decision) == dict.fromkeys("cd", f"RequestedAggregatesFilter: {reason}")


def test_an_unknown_zone_matches_no_host():
    failure = decision_of({"h": {}}, {"availability_zone": "nowhere"}).failure
    assert str(failure) == "No valid host was found. 0 of 1 hosts fit: 1 outside zone nowhere."


def test_a_forced_host_skips_the_filters_but_a_requested_one_does_not():
    hosts = {"h": {"num_io_ops": 99}}
    assert primaries_of(decision_of(hosts, {"availability_zone": ":h"}, filters=["IoOpsFilter"])) == ["h"]
    assert decision_of(hosts, {"destination": {"host": "h"}}, filters=["IoOpsFilter"]).failure


def test_the_order_of_the_filters_changes_nothing():
    random = Random(0)
    names = [name for name in catalog.FILTERS if not name.startswith("Exact")]
    hosts = {f"h{n}": given.bad | random.choice(CASES).bad for n, given in enumerate(CASES)}
    request = {"project_id": "p", "hints": {"different_host": [uid(2)], "query": ['[">", "$host", "h2"]']}}

    def outcome(count):
        random.shuffle(names)
        decision = decision_of(hosts, request | {"count": count}, filters=names, weighers=["RAMWeigher"])
        return decision.selections, decision.explanation.rejected, str(decision.failure)

    for count in (3, 200):
        first = outcome(count)
        assert bool(first[0]) == (count == 3)
        assert len({each.rejected_by for each in first[1]}) > 5
        assert all(outcome(count) == first for _ in range(4))
