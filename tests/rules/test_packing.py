"""PackingWeigher, and the ready policy that uses it."""

from random import Random

import pytest

from scheduler_daemon import api
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine.policy import Policy
from tests.builders import GB, ROOT
from tests.rules.deciding import call_of, fleet_of, instance, policy_of, primaries_of, uid, weights_of

PACKING = policy_of(weighers=["PackingWeigher"])
SPREAD = policy_of(weighers=["all_weighers"])
STACK = policy_of(weighers=["RAMWeigher", "CPUWeigher"], ram_weight_multiplier=-1, cpu_weight_multiplier=-1)


@pytest.fixture(scope="module")
def dense():
    return Policy(api.Config([str(ROOT / "etc" / "policies" / "dense.conf")]).settings)


def holding(vcpus, ram_gb, disk_gb=0, number=0, group=None, **fields):
    """A host with this much in use. Unless `inventory` says otherwise, it has 16 vCPUs, 16 GB and 100 GB."""
    resources = {"VCPU": vcpus, "MEMORY_MB": ram_gb * GB, "DISK_GB": disk_gb}
    return {"instances": [instance(number, resources, group=group)], **fields}


def decided(hosts, vcpus=1, ram_gb=1, disk_gb=0, policy=PACKING, **request):
    flavor = {"vcpus": vcpus, "memory_mb": ram_gb * GB, "root_gb": disk_gb}
    return explain(policy, fleet_of(hosts), call_of(flavor=flavor, **request))


def chosen(*arguments, **named):
    (node,) = primaries_of(decided(*arguments, **named))
    return node


def test_it_is_off_unless_it_is_listed():
    assert "PackingWeigher" not in [each.name for each in SPREAD.weighers]


@pytest.mark.parametrize(
    ("vcpus", "ram_gb", "expected"), [(1, 5, "spare-ram"), (5, 1, "spare-cpu"), (2, 2, "even")]
)
def test_an_instance_goes_where_it_leaves_the_free_shares_level(vcpus, ram_gb, expected):
    hosts = {"spare-ram": holding(8, 4), "spare-cpu": holding(4, 8), "even": holding(6, 6)}
    assert chosen(hosts, vcpus, ram_gb) == expected


def test_of_level_hosts_the_fuller_wins():
    hosts = {"a-empty": {}, "b-half": holding(8, 8), "c-nearly-full": holding(14, 14)}
    assert weights_of(decided(hosts)) == pytest.approx({"a-empty": 0, "b-half": 8 / 14, "c-nearly-full": 1})


def test_an_empty_host_is_opened_before_memory_is_stranded():
    hosts = {"empty": {}, "last-vcpu": holding(15, 8), "other": holding(8, 16)}
    assert chosen(hosts) == "empty"


@pytest.mark.parametrize(("elsewhere", "expected"), [((1, 16), "strands-cpu"), ((16, 1), "strands-ram")])
def test_what_the_fleet_has_plenty_of_is_stranded_first(elsewhere, expected):
    hosts = {"strands-cpu": holding(7, 15), "strands-ram": holding(15, 7), "full": holding(*elsewhere)}
    assert chosen(hosts) == expected


def test_with_cpu_to_spare_it_packs_by_memory():
    inventory = {"VCPU": {"total": 16, "allocation_ratio": 16}}
    hosts = {f"h{used}": holding(used, used, inventory=inventory) for used in (2, 4, 8, 9)}
    assert [*weights_of(decided(hosts))] == ["h9", "h8", "h4", "h2"]


def test_shares_are_of_the_limit_after_reserve_and_ratio():
    inventory = {
        "VCPU": {"total": 6, "reserved": 2, "allocation_ratio": 4},
        "MEMORY_MB": {"total": 20 * GB, "reserved": 4 * GB},
    }
    hosts = {"plain": holding(8, 6), "same": holding(8, 6, inventory=inventory), "other": holding(1, 9)}
    assert weights_of(decided(hosts)) == {"plain": 1, "same": 1, "other": 0}


def test_disk_counts_only_for_an_instance_that_needs_it():
    hosts = {"a-short-of-disk": holding(8, 8, 90), "b-level": holding(7, 7, 44)}
    assert chosen(hosts, disk_gb=6) == "b-level"
    assert chosen(hosts, disk_gb=6, boot_from_volume=True) == "a-short-of-disk"


def test_any_class_that_is_asked_for_counts_and_hosts_may_lack_it():
    one, two = ({"inventory": {"VGPU": count}} for count in (1, 2))
    hosts = {"strands-a-gpu": holding(12, 12, **two), "level": holding(12, 12, **one), "no-gpus": {}}
    found = weights_of(decided(hosts, 4, 4, specs={"resources:VGPU": "1"}))
    assert found == {"level": 1, "strands-a-gpu": 0}


def test_a_resize_in_place_is_not_counted_twice():
    hosts = {"own": holding(4, 4, number=1), "other": holding(2, 2, number=2), "empty": {}}
    found = weights_of(decided(hosts, 8, 8, instance_uuids=[uid(1)]))
    assert found == pytest.approx({"other": 1, "own": 0, "empty": 0})


def test_a_batch_fills_one_host_before_the_next():
    assert primaries_of(decided({"a": {}, "b": {}, "c": {}}, 8, 8, count=4)) == ["a", "a", "b", "b"]


def test_the_order_of_the_rows_makes_no_difference():
    random = Random(0)
    hosts = [(f"h{n}", holding(*random.choices(range(15), k=3))) for n in range(30)]
    expected = weights_of(decided(dict(hosts), disk_gb=1))
    random.shuffle(hosts)
    assert weights_of(decided(dict(hosts), disk_gb=1)) == expected


def instances_placed(policy, sizes, host_count):
    hosts = {f"h{number}": {"instances": []} for number in range(host_count)}
    for number, size in enumerate(sizes):
        decision = decided(hosts, *size, policy=policy)
        for node in primaries_of(decision):
            hosts[node]["instances"].append(instance(number, decision.resources))
    return sum(len(host["instances"]) for host in hosts.values())


def test_dense_keeps_room_for_a_large_instance_where_spreading_does_not(dense):
    sizes = [(4, 1)] * 2 + [(1, 4)] * 2 + [(16, 16)]
    assert [instances_placed(policy, sizes, 3) for policy in (dense, SPREAD)] == [5, 4]


def test_dense_does_not_strand_the_memory_that_stacking_does(dense):
    hosts = {"fuller": holding(12, 8), "emptier": holding(4, 10, number=1)}
    assert chosen(hosts, 4, 1, policy=STACK) == "fuller"  # its last vCPUs, with 7 GB free
    assert chosen(hosts, 4, 1, policy=dense) == "emptier"


def with_members(count, first):
    return [instance(first + number, group=uid(99)) for number in range(count)]


@pytest.mark.parametrize(
    ("policy", "members"), [("soft-affinity", (40, 41, 0)), ("soft-anti-affinity", (1, 0, 40))]
)
def test_in_dense_one_member_of_a_soft_group_outweighs_packing(dense, policy, members):
    hosts = {"snug": holding(15, 15), "lopsided": holding(15, 1), "third": holding(1, 1)}
    for number, (host, count) in enumerate(zip(hosts.values(), members, strict=True), 1):
        host["instances"] += with_members(count, 100 * number)
    assert chosen(hosts, policy=dense) == "snug"
    assert chosen(hosts, policy=dense, group={"uuid": uid(99), "policy": policy}) == "lopsided"


def test_in_dense_a_failed_build_outweighs_packing_and_soft_affinity(dense):
    hosts = {
        "snug": holding(15, 15, group=uid(99), failed_builds=1),
        "lopsided": holding(15, 1, number=1),
        "broken": {"failed_builds": 50},
    }
    assert chosen(hosts, policy=dense, group={"uuid": uid(99), "policy": "soft-affinity"}) == "lopsided"


def test_in_dense_a_move_stays_in_its_cell(dense):
    hosts = {"snug": holding(15, 15, cell=uid(2)), "lopsided": holding(15, 1, cell=uid(1))}
    move = {"cell": {"uuid": uid(1)}, "allow_cross_cell_move": True}
    assert chosen(hosts, policy=dense, destination=move) == "lopsided"
