"""Groups keep their policies while members move and hosts die."""

import pytest

from scheduler_daemon import api
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.formats.fleet_file import checked_fleet
from scheduler_daemon.store import hosts
from scheduler_daemon.store.audit import Audit
from scheduler_daemon.store.claims import ClaimRefused
from tests.builders import GB, group, instance, node, spec, uid

TOGETHER = spec(instance_group=group("affinity"))
RACKED = api.ServerGroup(policy="anti-affinity", uuid=uid("g"), rules=api.GroupRules(spread_by="rack"))
BY_RACK = spec(instance_group=RACKED)


def member(name):
    return instance(name, group="g")


def report(ledger, *nodes):
    for each in nodes:
        ledger.agent.report(each)


def racks(**hosts_by_rack):
    return [
        api.Aggregate(name=rack, metadata={"rack": rack}, hosts=names.split())
        for rack, names in hosts_by_rack.items()
    ]


@pytest.mark.parametrize(
    "asked",
    [
        TOGETHER,
        spec(instance_group=group("affinity", hosts=["old"])),
        spec(instance_group=group("affinity", members=["a"], hosts=["old"])),
        spec(scheduler_hints={"same_host": [uid("a")]}),
    ],
)
@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_new_member_follows_one_that_is_moving(ledger, asked, has_arrived):
    report(ledger, node("old", member("a"), ram=64 * GB), node("new"))
    assert ledger.claim(TOGETHER, "a", "new")
    if has_arrived:
        report(ledger, node("new", member("a")))  # and the old host still lists it
    assert ledger.choices(asked, "b") == [["new"]]


def test_a_list_of_hosts_that_lags_behind_a_finished_move_is_not_followed(ledger):
    ledger.load(node("old", ram=64 * GB), node("new", member("a")))
    assert ledger.choices(spec(instance_group=group("affinity", members=["a"], hosts=["old"])), "b") == [
        ["new"]
    ]


@pytest.mark.parametrize("order", [0, 1])
def test_of_a_move_and_a_new_member_that_race_only_one_holds(ledger, order):
    ledger.load(node("old", member("a")), node("new"))
    plans = [
        ledger.plan(spec(instance_group=group("affinity"), ignore_hosts=["old"]), "a"),
        ledger.plan(TOGETHER, "b"),
    ]
    plans[order]()
    with pytest.raises(ClaimRefused, match="group policy"):
        plans[1 - order]()


@pytest.mark.parametrize("names", [("h1", "h2"), ("h2", "h1")])
def test_a_dump_keeps_which_way_an_instance_is_moving(ledger, names):
    report(ledger, *(node(name, member("a")) for name in names))
    view = OfflineFleet(checked_fleet(ledger.dump())).view()
    assert [each.host for each in view.nodes_of(uid("a"))] == [names[1], names[0]]


@pytest.mark.parametrize("listed", [{}, {"members": ["a", "b"], "hosts": ["dead"]}, {"hosts": ["dead"]}])
@pytest.mark.parametrize("batches", [["a", "b"], ["ab"]])
def test_an_affinity_group_is_evacuated_to_one_host(ledger, batches, listed):
    report(ledger, node("dead", member("a"), member("b")), node("h1"), node("h2"))
    ledger.fall_silent("dead")
    asked = spec(instance_group=group("affinity", **listed))
    with pytest.raises(api.NoValidHost):
        ledger.place(asked, "new")  # the host may yet come back
    chosen = []
    for batch in batches:
        chosen += ledger.place(asked, *batch)
        assert Audit(ledger.store, {}).findings() == []
    assert chosen == ledger.place(asked, "new") * 2 == ["h1", "h1"]


def test_in_a_nova_cloud_the_compute_host_would_refuse_such_an_evacuation(new_ledger):
    ledger = new_ledger(placement={"auth_type": "none"})
    report(ledger, node("dead", member("a"), member("b")), node("h1"))
    ledger.fall_silent("dead")
    with pytest.raises(api.NoValidHost, match="not the affinity group's host"):
        ledger.place(TOGETHER, "a")


def test_pending_claims_do_not_sway_an_affinity_batch_to_a_host_that_is_too_full(ledger):
    ledger.load(node("roomy", vcpus=4), node("tight", vcpus=2))
    assert ledger.claim(spec(), "other", "roomy")
    assert ledger.place(spec(), "alone") == ["tight"]
    ledger.release("alone")
    assert ledger.place(TOGETHER, "a", "b", "c") == ["roomy"] * 3
    with pytest.raises(api.NoValidHost, match="room for only 2 of the 3"):
        ledger.place(spec(instance_group=group("affinity", "another")), "d", "e", "f")


@pytest.mark.parametrize("spare", ["", "d1"])
def test_each_alternate_in_a_spread_batch_can_be_claimed_when_its_instance_alone_falls_back(ledger, spare):
    layout = racks(a="a1 a2", b="b1 b2", c="c1 c2", d=spare)
    ledger.load(*(node(name) for rack in layout for name in rack.hosts), aggregates=layout)
    choices = ledger.choices(BY_RACK, "x", "y", "z")
    assert choices == [[f"{rack}1", f"{rack}2", *spare.split()] for rack in "abc"]
    for name, (primary, *alternates) in zip("xyz", choices, strict=True):
        assert all(ledger.claim(BY_RACK, name, each) for each in (*alternates, primary))


def test_members_that_are_evacuated_together_may_each_stay_in_its_rack(ledger):
    ledger.load(aggregates=racks(a="a1 a2", b="b1 b2"))
    report(ledger, node("a1", member("x")), node("b1", member("y")), node("a2"), node("b2"))
    ledger.fall_silent("a1")
    ledger.fall_silent("b1")
    assert ledger.place(BY_RACK, "x", "y") == ["a2", "b2"]


def test_a_loaded_claim_may_not_break_a_spread_by_zone_in_the_default_zone(ledger):
    rules = api.GroupRules(spread_by="availability_zone")
    asked = spec(instance_group=api.ServerGroup(policy="anti-affinity", uuid=uid("g"), rules=rules))
    named = api.Aggregate(name="z", metadata={"availability_zone": "nova"}, hosts=["h2"])
    ledger.load(node("h1"), node("h2"), aggregates=[named])
    assert ledger.place(asked, "a") == ["h1"]
    ledger.load(api.NodeEntry(node("h2"), pending=[member("b")]))
    assert ledger.claims() == {uid("a"): "h1"}


def test_a_forgotten_guest_frees_its_rack_until_its_host_reports_it_again(ledger):
    ledger.load(aggregates=racks(a="dead spare"))
    report(ledger, node("dead", member("gone"), instance("other")), node("spare"))
    hosts.forget(ledger.store, [("dead", uid("gone"))])  # its agent is still alive
    ledger.fall_silent("dead")
    with pytest.raises(api.NoValidHost, match="no rack with room"):
        ledger.place(BY_RACK, "new")
    hosts.forget(ledger.store, [("dead", uid("gone"))])
    assert (ledger.place(BY_RACK, "new"), ledger.used("dead")) == (["spare"], 1)
    assert Audit(ledger.store, {}).findings() == []
    ledger.agent.heartbeat()
    assert ledger.used("dead") == 2


def on_a_pool(ledger, size, *guests):
    inventory = {"VCPU": api.Inventory(8), "MEMORY_MB": api.Inventory(8 * GB)}
    pool = api.Provider(name="pool", inventory={"DISK_GB": api.Inventory(size)})
    shared = api.Aggregate(name="shared", hosts=["h1", "h2"], providers=[pool])
    ledger.load(
        node("h1", *guests, inventory=inventory), node("h2", inventory=inventory), aggregates=[shared]
    )


@pytest.mark.parametrize("allocations", [None, {"pool": {"DISK_GB": 10}}])
@pytest.mark.parametrize("size", [20, 15])
def test_an_instance_may_stay_in_place_though_its_pool_is_full(ledger, allocations, size):
    held = {"VCPU": 1, "MEMORY_MB": GB, "DISK_GB": 10}
    on_a_pool(ledger, size, *(api.Instance(uid(name), held, allocations=allocations) for name in "ab"))
    assert not ledger.claim(spec(disk=11), "a", "h1")
    assert ledger.choices(spec(vcpus=2, disk=10), "a") == [["h1"]]
    assert ledger.claim(spec(disk=10), "b", "h1")
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(disk=1), "new")


@pytest.mark.parametrize("allocations", [None, {"gpu": {"VGPU": 1}}])
def test_an_instance_may_keep_its_share_of_a_child_that_holds_too_much(ledger, allocations):
    held = {"VCPU": 1, "MEMORY_MB": GB, "VGPU": 1}
    guests = [api.Instance(uid(name), held, allocations=allocations) for name in "ab"]
    gpu = api.Provider(name="gpu", inventory={"VGPU": api.Inventory(1)})
    ledger.load(node("h1", *guests, vcpus=1, providers=[gpu]))
    assert ledger.claim(spec(extra_specs={"resources:VGPU": "1"}), "a", "h1")
    assert not ledger.claim(spec(extra_specs={"resources:VGPU": "1"}), "new", "h1")


def test_an_instance_may_keep_its_cell_though_that_holds_too_much(ledger):
    use = [api.CellUse(cell=0, memory_mb=GB, vcpus=1)]
    guests = [api.Instance(uid(name), {"VCPU": 1, "MEMORY_MB": GB}, numa=use) for name in "ab"]
    ledger.load(node("h1", *guests, numa=[api.NumaCell(id=0, memory_mb=8 * GB, shared_cpus="0")]))
    asked = spec(extra_specs={"hw:numa_nodes": "1"})
    assert ledger.claim(asked, "a", "h1")
    assert not ledger.claim(asked, "new", "h1")


def test_a_repeat_leaves_a_host_that_has_reported_itself_disabled(ledger):
    report(ledger, node("h1"), node("h2"))
    assert ledger.place(spec(), "a", request_id="one") == ["h1"]
    report(ledger, node("h1", traits=["COMPUTE_STATUS_DISABLED"]))
    assert not ledger.claim(spec(), "a", "h1")
    assert ledger.place(spec(), "a", request_id="one") == ["h2"]


def test_a_forgotten_copy_that_comes_back_does_not_lead_its_group(ledger):
    report(ledger, node("dead", member("a"), ram=64 * GB), node("h1"))
    ledger.fall_silent("dead")
    report(ledger, node("h1", member("a")))
    hosts.forget(ledger.store, [("dead", uid("a"))])
    ledger.agent.heartbeat()
    assert (ledger.used("dead"), ledger.choices(TOGETHER, "b")) == (1, [["h1"]])


def test_a_large_affinity_batch_that_fits_nowhere_tries_few_hosts(new_ledger, monkeypatch):
    ledger = new_ledger(
        filter_scheduler={"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 100}
    )
    ledger.load(*(node(f"h{number}", vcpus=999, ram=999 * GB) for number in range(20)))
    ledger.place(spec(), "pending")
    chosen, assume = set(), PlanningView.assume
    monkeypatch.setattr(
        PlanningView, "assume", lambda view, claim: (chosen.add(claim.node), assume(view, claim))
    )
    with pytest.raises(api.NoValidHost, match="room for only 100 of the 128"):
        ledger.place(TOGETHER, *range(128))
    assert len(chosen) == 3
