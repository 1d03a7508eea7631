"""Plugins in Nova's per-host form."""

import copy
import json

import pytest
from oslo_config import cfg

from scheduler_daemon.api import BaseHostFilter, BaseHostWeigher
from scheduler_daemon.filters import nova_helpers
from tests.extending.offline import SMALL, chosen, decide, passed, policy, request, scores


def seen_by_a_filter(call=None, **sections):
    seen = []

    class Spy(BaseHostFilter):
        RUN_ON_REBUILD = True

        def filter_all(self, filter_obj_list, spec_obj):
            seen.append((filter_obj_list, spec_obj))
            return filter_obj_list

    decide(policy(filters=[Spy], **sections), call)
    return seen


def test_a_filter_that_compares_hosts_sees_only_those_that_the_others_pass():
    class OnlyEmptiest(BaseHostFilter):
        def filter_all(self, hosts, spec):
            return [
                max(
                    (each for each in hosts if self._filter_one(each, spec)),
                    key=lambda each: each.free_ram_mb,
                )
            ]

        def host_passes(self, host_state, spec):
            return "retry" not in spec

    class Without(BaseHostFilter):
        def host_passes(self, host_state, spec):
            return host_state.host != "a"

    assert passed(decide(policy(filters=[OnlyEmptiest, Without]))) == "b"


def test_a_weigher_sees_the_earlier_weighers_totals():
    class Undo(BaseHostWeigher):
        def weigh_objects(self, weighed, spec):
            for each in weighed:
                each.weight = -each.weight

    assert chosen(decide(policy(weighers=["RAMWeigher", Undo]))) == "d"


def test_a_host_has_novas_attributes():
    (_, b, *_), _ = seen_by_a_filter()[0]
    assert (b.host, b.nodename, b.hypervisor_hostname) == ("b", "b.example.org", "b.example.org")
    assert (b.free_ram_mb, b.total_usable_ram_mb, b.vcpus_total, b.vcpus_used) == (98304, 98304, 32, 0)
    assert (b.free_disk_mb, b.disk_mb_used, b.total_usable_disk_gb) == (0, 0, 0)
    assert (b.num_instances, b.num_io_ops, b.failed_builds, b.instances, b.limits) == (0, 0, 0, {}, {})
    assert (b.cpu_allocation_ratio, b.ram_allocation_ratio, b.disk_allocation_ratio) == (1, 1, 1)
    assert (b.host_ip, b.hypervisor_type, b.supported_instances, b.stats) == (None, None, [], {})
    assert (b.numa_topology, b.pci_stats.pools, json.loads(b.cpu_info)) == (None, [], {})
    assert {metric.name: metric.value for metric in b.metrics}["power.watts"] == 520
    assert [(each.name, each.metadata["rack"]) for each in b.aggregates] == [("east", "r1")]
    assert b.service["disabled"] is False
    assert type(b.free_ram_mb) is int
    assert copy.deepcopy(b).fleet is b.fleet


def test_a_later_instance_sees_what_an_earlier_one_took():
    seen = []

    class Spy(BaseHostFilter):
        def host_passes(self, host, spec):
            seen.append((spec.instance_uuid, host.free_ram_mb, [*host.instances], spec.instance_group.hosts))
            return True

    call = request(count=2, destination={"host": "a"}, group={"policy": "affinity"})
    decide(policy(filters=[Spy]), call)
    first, second = call.instances
    assert seen[:2] == [(first, 131072, [], []), (second, 131072 - 4096, [first], ["a"])]


def test_a_request_has_novas_attributes_and_the_older_items():
    call = request(
        flavor={**SMALL, "extra_specs": {"acme:tier": "gold"}},
        image={"id": "i", "properties": {"os_distro": "rhel"}},
        group={"policy": "anti-affinity", "rules": {"max_server_per_host": 2}},
        hints={"one": ["x"], "two": ["x", "y"]},
        destination={"host": "b"},
        project_id="p",
        availability_zone="east",
    )
    _, spec = seen_by_a_filter(call)[0]
    assert (spec.memory_mb, spec.vcpus, spec.flavor.name, spec.flavor["swap"]) == (4096, 2, "small", 0)
    assert spec.flavor.extra_specs == {"acme:tier": "gold"}
    assert (spec.image.id, spec.image.properties.os_distro, spec.image.properties.get("x")) == (
        "i",
        "rhel",
        None,
    )
    assert (spec.instance_group.policy, spec.instance_group.rules["max_server_per_host"]) == (
        "anti-affinity",
        2,
    )
    assert (spec.requested_destination.host, spec.requested_destination.aggregates) == ("b", None)
    assert (spec.project_id, spec.context.project_id, spec.availability_zone) == ("p", "p", "east")
    assert (spec.force_hosts, spec.retry, spec.num_instances) == (None, None, 1)
    assert [spec.get_scheduler_hint(name, "-") for name in ("one", "two", "none")] == ["x", ["x", "y"], "-"]
    assert "instance_group" in spec
    assert spec.obj_attr_is_set("flavor")

    assert spec["instance_type"]["memory_mb"] == 4096
    assert spec["request_spec"]["instance_properties"]["uuid"] == call.instances[0]
    assert spec["request_spec"]["image"]["properties"] == {"os_distro": "rhel"}
    assert spec["scheduler_hints"] == {"one": "x", "two": ["x", "y"]}
    assert (spec["context"].project_id, spec["group_policies"]) == ("p", {"anti-affinity"})
    assert spec.get("retry", {}) == {}
    assert spec.setdefault("note", 1) == dict(spec)["note"] == 1


def test_novas_helpers_and_options_are_there():
    (a, *_), spec = seen_by_a_filter(filter_scheduler={"max_io_ops_per_host": 3})[0]
    assert cfg.CONF.filter_scheduler.max_io_ops_per_host == 3
    assert nova_helpers.aggregate_metadata_get_by_host(a, "licence") == {"licence": {"windows"}}
    assert nova_helpers.get_weight_multiplier(a, "absent", 2.0) == 2.0
    assert nova_helpers.validate_num_values({"3", "2"}) == 2
    assert nova_helpers.parse_options(["a=1", "b=x", "=2"], converter=float) == [("a", 1.0)]
    assert nova_helpers.match("4", ">= 2")
    assert not nova_helpers.instance_uuids_overlap(a, spec.instance_uuid)
    assert not nova_helpers.request_is_rebuild(spec)


@pytest.mark.parametrize(
    ("filter_all", "hosts"),
    [
        (lambda self, hosts, spec: hosts[2:], "cd"),
        (lambda self, hosts, spec: (host for host in reversed(hosts) if host.host < "c"), "ab"),
        (lambda self, hosts, spec: None, ""),
    ],
)
@pytest.mark.parametrize("base", [BaseHostFilter, object])
def test_filter_all(base, filter_all, hosts):
    assert passed(decide(policy(filters=[type("Own", (base,), {"filter_all": filter_all})]))) == hosts


@pytest.mark.parametrize(
    ("attributes", "asked_for"),
    [
        ({}, {0, 1, 2}),
        ({"run_filter_once_per_request": True}, {0}),
        ({"run_filter_for_index": lambda self, index: index != 1}, {0, 2}),
    ],
)
def test_how_often_a_filter_runs(attributes, asked_for):
    call, asked = request(count=3), set()

    def host_passes(self, host, spec):
        asked.add(call.instances.index(spec.instance_uuid))
        host.limits["memory_mb"] = 99
        return host.host == "d"

    own = type("Own", (BaseHostFilter,), {"host_passes": host_passes, **attributes})
    decision = decide(policy(filters=[own]), call)
    assert (chosen(decision), asked) == ("ddd", asked_for)
    assert [choices[0].limits for choices in decision.selections] == [{"memory_mb": 99}] * 3


@pytest.mark.parametrize(("on_rebuild", "hosts"), [(False, "d"), (True, "")])
def test_only_some_filters_run_on_a_rebuild(on_rebuild, hosts):
    never = type("Never", (BaseHostFilter,), {"host_passes": lambda *_: False, "RUN_ON_REBUILD": on_rebuild})
    rebuild = request(availability_zone=":d", hints={"_nova_check_type": ["rebuild"]})
    assert chosen(decide(policy(filters=[never]), rebuild)) == hosts


def quarters(self, host, spec):
    return host.free_ram_mb / 32768  # 4, 3, 2 and 1


def in_sorted_order(self, weighed, spec):
    weighed.sort(key=lambda each: each.obj.free_ram_mb)
    return [0, 1, 2, 3]


def adding_in_place(self, weighed, spec):
    for each in weighed:
        each.weight += each.obj.vcpus_total


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 2 / 3, 1 / 3, 0]),
        ({"minval": 0}, [1, 0.75, 0.5, 0.25]),
        ({"minval": 2, "maxval": 3}, [1, 1, 0, 0]),
        ({"minval": 0, "maxval": 8}, [0.5, 0.375, 0.25, 0.125]),
        ({"_weight_multiplier": lambda self: 3}, [3, 2, 1, 0]),
        ({"weight_multiplier": lambda self: -3}, [-3, -2, -1, 0]),
        ({"weight_multiplier": lambda self, host: 3 if host.host == "b" else 0}, [0, 2, 0, 0]),
        ({"weight_multiplier": 0}, [0, 0, 0, 0]),
        ({"weigh_objects": lambda self, weighed, spec: iter([1, 1, 5, 3])}, [0, 0, 1, 0.5]),
        ({"weigh_objects": in_sorted_order}, [1, 2 / 3, 1 / 3, 0]),
        ({"weigh_objects": adding_in_place}, [32] * 4),
    ],
)
@pytest.mark.parametrize("base", [BaseHostWeigher, object])
def test_a_weighers_scores(base, attributes, expected):
    own = type("Own", (base,), {"_weigh_object": quarters, **attributes})
    assert scores(decide(policy(weighers=[own])), "Own") == pytest.approx(expected)
