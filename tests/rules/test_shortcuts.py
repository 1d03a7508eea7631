"""What the engine keeps from one decision for the next must change no decision."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.engine import decision, leaders
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.filters import resources
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.model.ledger import Claim, NodeState, Whereabouts
from scheduler_daemon.weights import packing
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
    {"enabled_filters": "ExactCoreFilter,TypeAffinityFilter"},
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


def outcome(policy, offline, call):
    given = decision.Circumstances(api.Context(), offline.locate([], None), np.random.default_rng(0))
    result = decision.decide(policy, offline.table, call, given)
    return result.selections, result.plan, str(result.failure)


@pytest.mark.parametrize("seed", range(48))
def test_a_batch_is_placed_as_it_would_be_one_instance_at_a_time(seed, monkeypatch):
    rng, policy, offline = world(seed)
    batches = []
    monkeypatch.setattr(
        decision, "Batch", lambda *given, real=decision.Batch: batches.append(1) or real(*given)
    )
    for count in (9, 20, 40, 400):
        zone, members = rng.choice([None, "z"]), rng.choice(GROUPS)
        request = spec(2, rng.choice([1, 2]) * GB, 5, availability_zone=zone, instance_group=members)
        call = api.SelectCall(request, [uid(number) for number in range(count)])
        monkeypatch.setattr(decision, "SMALLEST_BATCH", 2)
        together = outcome(policy, offline, call)
        monkeypatch.setattr(decision, "SMALLEST_BATCH", 10**6)
        assert together == outcome(policy, offline, call)
    assert batches or "Exact" in str(policy.settings.filter_scheduler.enabled_filters)


@pytest.mark.parametrize("seed", range(8))
def test_kept_columns_follow_every_kind_of_change(seed, monkeypatch):
    rng, policy, offline = world(seed)
    table = offline.table
    if seed >= len(POLICIES):
        policy = Policy(api.Config([ROOT / "etc/policies/dense.conf"]).settings)

    def report(name):
        table.put_node(name, random_node(rng, int(name[1:])).packed_facts())
        table.put_state(
            name, NodeState(reported={"VCPU": rng.randrange(9), "MEMORY_MB": rng.randrange(5) * GB})
        )

    def claim(name):
        table.move_claim(uid(rng.random()), Claim(name, instance("claimed", 2)))

    for _ in range(150):
        for _ in range(rng.choice([1, 1, 6])):
            rng.choice([report, report, claim, claim, table.remove_node])(f"h{rng.randrange(30)}")
        call = api.SelectCall(spec(rng.randint(1, 3)), [uid("new")])
        for module in (resources, packing):
            monkeypatch.setattr(module, "LARGE_FLEET", 0)
        remembered = outcome(policy, offline, call)
        monkeypatch.undo()
        kept, table.kept = table.kept, type(table.kept)()
        assert remembered == outcome(policy, offline, call)
        table.kept = kept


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


@pytest.mark.parametrize("seed", range(18))
def test_scoring_only_the_leaders_decides_as_scoring_every_host_does(seed, monkeypatch):
    rng, policy, _ = world(seed)
    metadata = {"availability_zone": "z", **({"ram_weight_multiplier": "-0.5"} if seed // 6 == 1 else {})}
    zone = api.Aggregate(name="z", hosts=[f"h{number}" for number in range(0, 300, 3)], metadata=metadata)
    offline = OfflineFleet(fleet(*(varied_node(rng, number) for number in range(300)), aggregates=[zone]))
    table, proofs = offline.table, []
    monkeypatch.setattr(leaders, "KEPT_SHARE", rng.choice([0.02, 0.1]))
    monkeypatch.setattr(leaders, "KEPT_AT_EACH_END", rng.choice([2, 8]))
    monkeypatch.setattr(leaders, "USES_BETWEEN_SURVEYS", 30)
    monkeypatch.setattr(leaders, "Leaders", lambda *given: proofs.append(1) or given)

    def decide(call, smallest_fleet, refusals):
        monkeypatch.setattr(leaders, "SMALLEST_FLEET", smallest_fleet)
        where, dice = offline.locate([], None), np.random.default_rng(0)
        given = decision.Circumstances(api.Context(), where, dice, refusals, keep_grounds=True)
        return decision.decide(policy, table, call, given)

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
        quick, whole = decide(call, 0, refusals), decide(call, 10**6, refusals)
        assert (quick.selections, quick.plan, quick.grounds) == (whole.selections, whole.plan, whole.grounds)
        if step % 40 == 20:
            table.remove_node(f"h{rng.randrange(300)}")
        if step % 50 == 49:
            table.put_aggregate(zone.uuid, replace(zone, hosts=rng.sample(zone.hosts, 70)))
        for each in whole.plan.placements if whole.plan else ():
            table.move_claim(each.instance.uuid, Claim(each.node, each.instance))
    assert proofs or "enabled_filters" in POLICIES[seed % len(POLICIES)]  # those may drop every kept host


@pytest.mark.parametrize(
    ("options", "metadata"),
    [({"build_failure_expiry": 600}, {}), ({}, {"num_instances_weight_multiplier": "0"})],
)
def test_leaders_are_found_under_fading_failures_and_idle_multipliers(options, metadata, monkeypatch):
    rng, proofs = random.Random(0), []
    nodes = [node(f"h{number}", ram=(8 + number) * GB, failed_builds=number // 280) for number in range(300)]
    zone = api.Aggregate(name="z", hosts=["h0"], metadata=metadata)
    offline = OfflineFleet(fleet(*rng.sample(nodes, 300), aggregates=[zone]))
    for number in range(280, 300):
        offline.table.put_state(f"h{number}", NodeState(failed_at=1000))
    policy = Policy(api.Config(overrides={"filter_scheduler": options}).settings)
    monkeypatch.setattr(leaders, "SMALLEST_FLEET", 0)
    monkeypatch.setattr(leaders, "KEPT_AT_EACH_END", 2)
    monkeypatch.setattr(leaders, "Leaders", lambda *given: proofs.append(1) or given)
    for clock, best in ((1001, "h279"), (2000, "h299" if options else "h279")):
        given = decision.Circumstances(api.Context(), Whereabouts(now=clock), np.random.default_rng(0))
        call = api.SelectCall(spec(), [uid("new")])
        assert decision.decide(policy, offline.table, call, given).selections[0][0].node == best
        assert proofs.pop()


def test_each_instance_of_a_batch_records_the_hosts_that_were_left_for_it():
    offline = OfflineFleet(fleet(*(node(f"h{number}") for number in range(10))))
    call = api.SelectCall(spec(instance_group=group()), [uid(number) for number in range(9)])
    given = decision.Circumstances(api.Context(), Whereabouts(), np.random.default_rng(0), keep_grounds=True)
    grounds = decision.decide(Policy(api.Config().settings), offline.table, call, given).grounds
    assert [grounds[uuid].funnel[-1][1] for uuid in call.instances] == list(range(10, 1, -1))
