"""What the engine keeps from one decision for the next must change no decision."""

import random
from operator import methodcaller

import numpy as np
import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.engine import deciding, planner, score_pruning
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.mirror import Mirror
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.ledger import Claim, InstanceLocations, NodeState
from tests.builders import GB, ROOT, fleet, group, instance, node, spec, uid

POLICIES = [
    {},
    {"ram_weight_multiplier": -1, "cpu_weight_multiplier": -2, "num_instances_weight_multiplier": 1},
    {
        "enabled_filters": "IoOpsFilter,AggregateCoreFilter,NumInstancesFilter,DiskFilter",
        "max_io_ops_per_host": 3,
    },
    {"weigh_by_share": True, "io_ops_weight_multiplier": 0, "host_subset_size": 3},
    {"weight_classes": "RAMWeigher", "shuffle_best_same_weighed_hosts": True},
]
GROUPS = [
    None,
    None,
    group("anti-affinity"),
    api.ServerGroup(policy="anti-affinity", rules=api.GroupRules(max_server_per_host=2)),
    group("soft-anti-affinity"),
    group("soft-affinity"),
]


def random_node(rng, number):
    running = [instance((number, each), rng.randint(1, 3)) for each in range(rng.randrange(3))]
    sizes = {"vcpus": rng.choice([2, 8, 16]), "ram": rng.choice([4, 16]) * GB}
    report = node(
        f"h{number}", *running, **sizes, failed_builds=int(rng.random() < 0.1), cell=uid(number % 2)
    )
    return replace(report, host=f"h{number - 1}") if number % 5 == 4 else report  # some hosts have two nodes


def world(seed):
    rng = random.Random(seed)
    metadata = {"availability_zone": "z", "cpu_allocation_ratio": "2", "ram_weight_multiplier": "3"}
    zone = api.Aggregate(name="z", hosts=[f"h{number}" for number in range(0, 30, 3)], metadata=metadata)
    policy = Policy(api.Config(overrides={"filter_scheduler": POLICIES[seed % len(POLICIES)]}).settings)
    return (
        rng,
        policy,
        OfflineFleet(fleet(*(random_node(rng, number) for number in range(30)), aggregates=[zone])),
    )


def decide(policy, table, call, lost_races=0, now=0):
    inputs = DecisionInputs(api.Context(), np.random.default_rng(0), lost_races=lost_races)
    return deciding.decide(policy, PlanningView(table, InstanceLocations(now=now)), call, inputs)


def outcome(policy, table, call):
    result = decide(policy, table, call)
    return result.selections, result.plan, str(result.failure)


@pytest.mark.parametrize("seed", range(48))
def test_a_batch_is_placed_as_it_would_be_one_instance_at_a_time(seed, monkeypatch):
    rng, policy, offline = world(seed)
    batches = []
    monkeypatch.setattr(
        planner, "Batch", lambda *given, real=planner.Batch: batches.append(1) or real(*given)
    )
    for count in (9, 20, 40, 400):
        zone, members = rng.choice([None, "z"]), rng.choice(GROUPS)
        request = spec(2, rng.choice([1, 2]) * GB, 5, availability_zone=zone, instance_group=members)
        call = api.SelectCall(request, [uid(number) for number in range(count)])
        monkeypatch.setattr(planner, "SMALLEST_BATCH", 2)
        together = outcome(policy, offline.table, call)
        assert batches.pop()
        monkeypatch.setattr(planner, "SMALLEST_BATCH", 10**6)
        assert together == outcome(policy, offline.table, call)
        assert not batches


def test_a_rule_that_guarantees_nothing_is_asked_for_each_instance(monkeypatch):
    monkeypatch.setattr(planner, "Batch", None)
    table = OfflineFleet(
        fleet(*(node(f"h{number}", vcpus=9, ram=99 * GB, disk=999) for number in range(9)))
    ).table
    call = api.SelectCall(spec(instance_group=group("affinity")), [uid(number) for number in range(9)])
    assert {each[0].node for each in decide(Policy(api.Config().settings), table, call).selections} == {"h0"}


@pytest.mark.parametrize("seed", range(4))
def test_cached_columns_follow_every_kind_of_change(seed):
    rng, policy, _ = world(seed)
    if seed >= len(POLICIES):
        policy = Policy(api.Config([ROOT / "etc/policies/dense.conf"]).settings)
    table, changes = Mirror(), []
    for step in range(120):
        for _ in range(rng.choice([1, 1, 6])):
            name, used = f"h{(number := rng.randrange(30))}", {"VCPU": rng.randrange(9), "MEMORY_MB": GB}
            metadata = {"ram_weight_multiplier": str(rng.randrange(3)), "cpu_allocation_ratio": "2"}
            aggregate = api.Aggregate(name=f"a{number % 3}", hosts=[name, "h1"], metadata=metadata)
            change = rng.choice(
                [
                    *[methodcaller("put_node", name, random_node(rng, number).packed_facts())] * 3,
                    *[methodcaller("put_state", name, NodeState(pending=used, up=rng.random() < 0.9))] * 4,
                    methodcaller("put_claim", uid(number), Claim(name, instance(number, 2))),
                    methodcaller("put_aggregate", aggregate.uuid, rng.choice([aggregate, aggregate, None])),
                    methodcaller("remove_node", name),
                ]
            )
            change(table)
            changes.append(change)
        call = api.SelectCall(
            spec(rng.randint(1, 3)), [uid((step, each)) for each in range(rng.choice([1, 3]))]
        )
        fresh = Mirror()
        for change in changes:
            change(fresh)
        assert outcome(policy, table, call) == outcome(policy, fresh, call)
    assert outcome(policy, table, api.SelectCall(spec(), [uid("last")]))[0]


def varied_node(rng, number):
    sizes = {"vcpus": rng.randint(8, 64), "ram": rng.randint(8, 64) * GB, "disk": rng.choice([100, 200, 900])}
    return node(
        f"h{number}",
        **sizes,
        num_io_ops=rng.choice([0] * 30 + [1, 2, rng.randrange(9)]),
        failed_builds=int(rng.random() < 0.01),
        hypervisor_version=rng.choice([7, 8, 8, 9]),
        cell=uid(min(rng.randrange(12), 2)),
    )


@pytest.mark.parametrize("seed", range(8))
def test_scoring_only_the_best_decides_as_scoring_every_host_does(seed, monkeypatch):
    rng, policy, _ = world(seed)
    metadata = {"availability_zone": "z", **({"ram_weight_multiplier": "-0.5"} if seed // 5 == 1 else {})}
    zone = api.Aggregate(name="z", hosts=[f"h{number}" for number in range(0, 300, 3)], metadata=metadata)
    offline = OfflineFleet(fleet(*(varied_node(rng, number) for number in range(300)), aggregates=[zone]))
    table, proofs = offline.table, []
    monkeypatch.setattr(score_pruning, "KEPT_SHARE", rng.choice([0.02, 0.1]))
    monkeypatch.setattr(
        score_pruning,
        "KEPT_AT_EACH_END",
        8 if "enabled_filters" in POLICIES[seed % len(POLICIES)] else rng.choice([2, 8]),
    )
    monkeypatch.setattr(score_pruning, "USES_BETWEEN_SURVEYS", 30)
    monkeypatch.setattr(score_pruning, "BestHosts", lambda *given: proofs.append(1) or given)

    def decide_with(call, smallest_fleet, refusals):
        monkeypatch.setattr(score_pruning, "SMALLEST_FLEET", smallest_fleet)
        return decide(policy, table, call, refusals)

    for step in range(150):
        number = rng.randrange(300)
        table.put_node(f"h{number}", varied_node(rng, number).packed_facts())
        table.put_state(f"h{number}", NodeState(up=rng.random() < 0.8, reported={"VCPU": rng.randrange(9)}))
        request = spec(
            rng.choice([1, 2, 16]),
            rng.choice([1, 4, 24]) * GB,
            availability_zone=rng.choice([None, "z", "nova"]),
            instance_group=rng.choice([None, None, None, group("anti-affinity"), group("soft-affinity")]),
        )
        call = api.SelectCall(request, [uid((step, each)) for each in range(rng.choice([1, 1, 3]))])
        refusals = rng.choice([0, 0, 0, 1, 2])
        quick, whole = decide_with(call, 0, refusals), decide_with(call, 10**6, refusals)
        assert (quick.selections, quick.plan, quick.records) == (whole.selections, whole.plan, whole.records)
        if step % 40 == 20:
            table.remove_node(f"h{rng.randrange(300)}")
        if step % 50 == 49:
            table.put_aggregate(zone.uuid, replace(zone, hosts=rng.sample(zone.hosts, 70)))
        for each in whole.plan.placements if whole.plan else ():
            table.put_state(each.node, NodeState(pending=each.instance.resources, claims=1))
    assert proofs


@pytest.mark.parametrize(
    ("options", "metadata"),
    [({"build_failure_expiry": 600}, {}), ({}, {"num_instances_weight_multiplier": "0"})],
)
def test_scores_are_pruned_under_idle_multipliers_but_not_under_fading_failures(
    options, metadata, monkeypatch
):
    rng, proofs = random.Random(0), []
    nodes = [node(f"h{number}", ram=(8 + number) * GB, failed_builds=number // 280) for number in range(300)]
    zone = api.Aggregate(name="z", hosts=["h0"], metadata=metadata)
    offline = OfflineFleet(fleet(*rng.sample(nodes, 300), aggregates=[zone]))
    for number in range(280, 300):
        offline.table.put_state(f"h{number}", NodeState(failed_at=1000))
    policy = Policy(api.Config(overrides={"filter_scheduler": options}).settings)
    monkeypatch.setattr(score_pruning, "SMALLEST_FLEET", 0)
    monkeypatch.setattr(score_pruning, "KEPT_AT_EACH_END", 2)
    monkeypatch.setattr(score_pruning, "BestHosts", lambda *given: proofs.append(1) or given)
    for clock, best in ((1001, "h279"), (2000, "h299" if options else "h279")):
        assert (
            decide(policy, offline.table, api.SelectCall(spec(), [uid("new")]), now=clock)
            .selections[0][0]
            .node
            == best
        )
        assert bool(proofs) is not bool(options)


def test_each_instance_of_a_batch_records_the_hosts_that_were_left_for_it():
    offline = OfflineFleet(fleet(*(node(f"h{number}") for number in range(10))))
    call = api.SelectCall(spec(instance_group=group()), [uid(number) for number in range(9)])
    records = decide(Policy(api.Config().settings), offline.table, call).records
    assert [records[uuid].funnel[-1][1] for uuid in call.instances] == list(range(10, 1, -1))
