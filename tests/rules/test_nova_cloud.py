"""Requests and hosts that only a Nova cloud has."""

import pytest

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import UnsupportedRequest
from tests.rules.deciding import call_of, fleet_of, reasons_of, uid, weights_of

THREADS = ["HW_CPU_HYPERTHREADING"]
CELL_DISABLED = ["COMPUTE_STATUS_DISABLED", "CUSTOM_CELL_DISABLED"]


def decide(hosts, call, **sections):
    settings = typed.parse({"placement": {"auth_type": "password"}, **sections}, Settings, source="json")
    return explain(Policy(settings), fleet_of(hosts), call)


def test_isolate_falls_back_to_a_host_with_the_old_cpu_settings():
    cell = {"id": 0, "memory_mb": 8192, "dedicated_cpus": "0-3", "siblings": ["0-1", "2-3"]}
    hosts = {
        "old": {"traits": THREADS, "numa": [cell | {"shared_cpus": "0-3"}]},
        "new": {"traits": THREADS, "numa": [cell], "inventory": {"PCPU": 4}},
    }
    call = call_of({"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "isolate"})
    decision = decide(hosts, call)
    (claim,) = decision.plan.placements
    assert (claim.node, claim.instance.resources["VCPU"], claim.instance.numa[0].pinned_cpus) == (
        "old",
        1,
        "0-1",
    )
    assert reasons_of(decision) == {"new": "TraitsFilter: has the forbidden HW_CPU_HYPERTHREADING"}
    assert decide(hosts, call, workarounds={"disable_fallback_pcpu_query": True}).failure


@pytest.mark.parametrize(
    ("specs", "sent", "expected"),
    [
        (
            {"hw:cpu_policy": "dedicated"},
            {"memory": 512, "pcpuset": [0, 1, 2], "cpu_policy": "dedicated"},
            "PCPU",
        ),
        ({"hw:cpu_policy": "dedicated"}, {"memory": 1024, "cpuset": [0]}, "PCPU"),
        ({}, {"memory": 1024, "pcpuset": [0], "cpu_policy": "dedicated"}, "VCPU"),
        ({}, {"memory": 64, "cpuset": [0, 1]}, "VCPU"),
    ],
)
def test_the_flavor_wins_over_a_stale_topology(specs, sent, expected):
    cell = {"id": 0, "memory_mb": 8192, "dedicated_cpus": "0-3", "shared_cpus": "4-7"}
    decision = decide(
        {"h": {"numa": [cell], "inventory": {"PCPU": 4}}}, call_of(specs, numa_topology={"cells": [sent]})
    )
    assert decision.selections[0][0].resources == {expected: 1, "MEMORY_MB": 1024, "DISK_GB": 10}


@pytest.mark.parametrize("weighers", [["RAMWeigher"], ["PackingWeigher"]])
def test_a_disabled_cell_takes_only_moves_within_it(weighers):
    hosts = {
        "open": {"cell": uid(1), "traits": CELL_DISABLED},
        "also open": {"cell": uid(1), "traits": CELL_DISABLED},
        "disabled": {"cell": uid(1), "traits": CELL_DISABLED[:1]},
        "down": {"cell": uid(1), "traits": CELL_DISABLED, "down": True},
    }
    options, within = {"filter_scheduler": {"weight_classes": weighers}}, {"cell": {"uuid": uid(1)}}
    assert weights_of(decide(hosts, call_of(destination=within), **options)).keys() == {"open", "also open"}
    for fields in ({}, {"destination": within | {"allow_cross_cell_move": True}}):
        assert reasons_of(decide(hosts, call_of(**fields)))["open"].startswith(
            "ComputeFilter: is in a disabled cell"
        )


def test_routed_networks_are_not_ignored_where_neutron_is_not_asked():
    call = call_of(requested_networks=[{"network_id": uid(1)}])
    assert not decide({"h": {}}, call).failure
    with pytest.raises(UnsupportedRequest, match="requested_networks"):
        decide({"h": {}}, call, scheduler={"query_placement_for_routed_network_aggregates": True})
