import pytest
from msgspec.structs import replace

from scheduler_daemon.api import (
    Aggregate,
    Image,
    Inventory,
    NodeEntry,
    NoValidHost,
    RequestSuperseded,
    SchedulerBusy,
)
from scheduler_daemon.store import claims
from scheduler_daemon.store.claims import ClaimRefused
from tests.builders import GB, group, instance, node, spec, uid
from tests.harness.processes import wait_for


def test_a_claim_holds_room_until_it_is_released(ledger):
    ledger.load(node("h1", vcpus=4))
    assert ledger.place(spec(3), "a") == ["h1"]
    with pytest.raises(NoValidHost, match=r"0 of 1 hosts fit: 1 lack VCPU \(asked 2\)\.$"):
        ledger.place(spec(2), "b")
    assert [ledger.release("a"), ledger.release("a")] == [1, 0]
    assert ledger.place(spec(2), "b") == ["h1"]


def test_a_lease_ends_by_itself(new_ledger):
    ledger = new_ledger(scheduler={"claim_ttl": 0.3})
    ledger.load(node("h1"))
    ledger.place(spec(3), "a")
    wait_for(lambda: ledger.used("h1") == 0)
    assert ledger.claims() == {}


def test_a_report_confirms_a_claim_and_the_instance_counts_once(ledger):
    ledger.agent.report(node("h1"))
    ledger.place(spec(3), "a")
    ledger.agent.report(node("h1", instance("other")))
    assert (ledger.used("h1"), ledger.claims()) == (4, {uid("a"): "h1"})
    ledger.agent.report(node("h1", instance("other"), instance("a", 2)))
    assert (ledger.used("h1"), ledger.claims()) == (3, {})


def test_a_request_that_does_not_fit_whole_holds_nothing(ledger):
    ledger.load(node("h1", ram=256 * GB), node("h2", ram=16 * GB))
    assert ledger.place(spec(instance_group=group()), "a", "b") == ["h1", "h2"]
    ledger.release("a", "b")
    with pytest.raises(NoValidHost, match="room for only 2 of the 3 instances"):
        ledger.place(spec(instance_group=group()), "a", "b", "c")
    assert (ledger.claims(), ledger.used("h1"), ledger.used("h2")) == ({}, 0, 0)


def test_a_resize_in_place_holds_the_larger_size_of_each_class(ledger):
    ledger.agent.report(node("h1", instance("a", 6, 4 * GB)))
    assert ledger.place(spec(8, 2 * GB), "a") == ["h1"]
    assert (ledger.used("h1"), ledger.used("h1", "MEMORY_MB")) == (8, 4 * GB)
    ledger.agent.report(node("h1", instance("a", 6, 4 * GB), failed_builds=1))
    assert ledger.claims() == {uid("a"): "h1"}
    ledger.agent.report(node("h1", instance("a", 8, 2 * GB)))
    assert (ledger.claims(), ledger.used("h1"), ledger.used("h1", "MEMORY_MB")) == ({}, 8, 2 * GB)


def test_a_claim_grows_when_its_node_stops_listing_the_instance(ledger):
    ledger.agent.report(node("h1", instance("a", 6)))
    ledger.place(spec(4), "a")
    ledger.agent.report(node("h1"))
    assert ledger.used("h1") == 4


def test_an_instance_deleted_during_its_move_holds_nothing_after_the_lease(ledger):
    for each in (node("h1", instance("a", 2)), node("h2")):
        ledger.agent.report(each)
    ledger.place(spec(2, ignore_hosts=["h1"]), "a")
    assert (ledger.used("h1"), ledger.used("h2")) == (2, 2)
    ledger.agent.report(node("h1"))
    ledger.end_lease("a")
    assert (ledger.used("h1"), ledger.used("h2")) == (0, 0)


def test_a_forced_host_skips_the_filters_but_not_capacity(new_ledger):
    ledger = new_ledger(filter_scheduler={"enabled_filters": "IoOpsFilter", "max_io_ops_per_host": 0})
    ledger.load(node("h1", ram=4 * GB), node("h2"))
    assert ledger.place(spec(ram=4 * GB, force_hosts=["h1"]), "a") == ["h1"]
    with pytest.raises(NoValidHost, match="1 lack MEMORY_MB"):
        ledger.place(spec(ram=4 * GB, force_hosts=["h1"]), "b")


def test_a_rebuild_keeps_a_full_disabled_host_and_claims_nothing(ledger):
    full = node("h1", instance("a", 8), supported_instances=[["x86_64", "kvm", "hvm"]])
    ledger.load(NodeEntry(full, disabled=True), node("h2"))
    rebuild = spec(8, force_hosts=["h1"], scheduler_hints={"_nova_check_type": ["rebuild"]})
    assert ledger.place(replace(rebuild, image=Image(properties={"hw_architecture": "x86_64"})), "a") == [
        "h1"
    ]
    assert (ledger.used("h1"), ledger.claims()) == (8, {})
    with pytest.raises(NoValidHost, match="cannot run the image"):
        ledger.place(replace(rebuild, image=Image(properties={"hw_architecture": "s390x"})), "a")


def test_the_filter_and_the_claim_use_an_aggregates_ratio(new_ledger):
    ledger = new_ledger(filter_scheduler={"enabled_filters": "AggregateCoreFilter"})
    dense = Aggregate(name="dense", hosts=["h1"], metadata={"cpu_allocation_ratio": "4.0"})
    ledger.load(node("h1", vcpus=8, ram=100 * GB), aggregates=[dense])
    assert [ledger.place(spec(), number) for number in range(32)] == [["h1"]] * 32
    with pytest.raises(NoValidHost):
        ledger.place(spec(), 33)


class TestRepeats:
    @pytest.fixture(autouse=True)
    def two_hosts(self, ledger):
        for name in ("h1", "h2"):
            ledger.agent.report(node(name))

    def test_the_same_request_gets_the_same_hosts_and_a_fresh_lease(self, ledger):
        first = ledger.place(spec(8), "a", "b")
        soon = ledger.store.redis.time()[0] * 1000 + 60_000
        ledger.store.redis.zadd(ledger.store.key("leases"), {uid("a"): soon})
        assert ledger.place(spec(8), "a", "b", worker=ledger.new_worker()) == first
        assert (ledger.used("h1"), ledger.used("h2")) == (8, 8)
        assert ledger.store.redis.zscore(ledger.store.key("leases"), uid("a")) > soon

    def test_a_repeat_still_gets_alternates(self, ledger):
        assert ledger.choices(spec(), "a") == ledger.choices(spec(), "a") == [["h1", "h2"]]

    def test_two_workers_that_plan_the_same_request_make_one_claim(self, ledger):
        late = ledger.plan(spec(), "a")
        ledger.place(spec(4), "other")
        assert ledger.place(spec(), "a") == ["h2"]
        with pytest.raises(ClaimRefused, match="repeated"):
            late()
        assert ledger.claims()[uid("a")] == "h2"

    def test_a_repeat_leaves_a_node_that_has_gone_down(self, ledger):
        assert ledger.place(spec(), "a", request_id="r") == ["h1"]
        ledger.fall_silent("h1")
        assert (
            ledger.place(spec(), "a", request_id="r") == ledger.place(spec(), "a", request_id="r") == ["h2"]
        )
        assert ledger.used("h1") == 0

    def test_after_the_build_it_names_the_node_and_claims_nothing(self, ledger):
        ledger.place(spec(8), "a", "b", request_id="first")
        ledger.place(spec(8), "a", "b", request_id="second")
        ledger.agent.report(node("h1", instance("a", 8)))
        for request_id in ("first", "second"):
            assert ledger.place(spec(8), "a", "b", request_id=request_id) == ["h1", "h2"]
        assert ledger.claims() == {uid("b"): "h2"}

    def test_after_a_later_request_it_is_superseded(self, ledger):
        ledger.place(spec(), "a", request_id="r")
        ledger.place(spec(ignore_hosts=["h1"]), "a")
        with pytest.raises(RequestSuperseded, match=uid("a")):
            ledger.place(spec(), "a", request_id="r")
        assert ledger.claims() == {uid("a"): "h2"}

    def test_after_a_release_it_is_placed_again(self, ledger):
        ledger.place(spec(), "a", request_id="r")
        ledger.release("a")
        assert ledger.place(spec(), "a", request_id="r") == ["h1"]

    def test_a_different_request_can_use_the_room_of_the_claim_it_replaces(self, ledger):
        ledger.place(spec(6, force_hosts=["h1"]), "a")
        assert ledger.place(spec(8, force_hosts=["h1"]), "a") == ["h1"]
        assert ledger.used("h1") == 8

    def test_a_different_request_that_fails_leaves_the_old_claim(self, ledger):
        ledger.place(spec(6), "a")
        with pytest.raises(NoValidHost):
            ledger.place(spec(9), "a")
        assert (ledger.claims(), ledger.used("h1")) == ({uid("a"): "h1"}, 6)


class TestAlternates:
    def test_they_are_not_held_and_can_be_lost(self, ledger):
        ledger.load(*(node(name, vcpus=1) for name in ("h1", "h2", "h3")))
        assert ledger.choices(spec(), "a") == [["h1", "h2", "h3"]]
        assert ledger.place(spec(), "b") + ledger.place(spec(), "c") == ["h2", "h3"]
        assert not ledger.claim(spec(), "a", "h2")
        assert not ledger.claim(spec(), "a", "h3")
        assert ledger.claims()[uid("a")] == "h1"
        ledger.release("a")
        assert uid("a") not in ledger.claims()

    def test_claiming_one_moves_the_claim(self, ledger):
        ledger.load(node("h1"), node("h2"))
        ledger.place(spec(2), "a")
        assert ledger.claim(spec(2), "a", "h2")
        assert ledger.claim(spec(2), "a", "h2")
        assert (ledger.used("h1"), ledger.used("h2")) == (0, 2)

    def test_claiming_one_obeys_the_group_and_the_zone(self, ledger):
        zone = Aggregate(name="z", hosts=["h1", "h2"], metadata={"availability_zone": "z"})
        ledger.load(node("h1"), node("h2", instance("b", group="g")), node("h3"), aggregates=[zone])
        asked = spec(instance_group=group(), availability_zone="z")
        assert [ledger.claim(asked, "a", name) for name in ("h2", "h3", "h1")] == [False, False, True]

    def test_they_come_from_the_primarys_cell(self, ledger):
        ledger.load(node("h1", ram=64 * GB), node("h2", ram=32 * GB, cell=uid("other")), node("h3"))
        assert ledger.choices(spec(), "a") == [["h1", "h3"]]


class TestStalePlans:
    """The script's own checks, on plans that another worker has overtaken."""

    def test_a_changed_node_that_still_has_room_takes_the_claim(self, ledger):
        ledger.agent.report(node("h1"))
        stale = ledger.plan(spec(4), "a")
        ledger.agent.report(node("h1", instance("b", 4), metrics={"cpu.percent": 50}))
        stale()
        assert ledger.used("h1") == 8

    def test_one_full_node_refuses_the_whole_plan(self, ledger):
        ledger.load(node("h1"), node("h2"))
        stale = ledger.plan(spec(8), "a", "b")
        ledger.place(spec(force_hosts=["h2"]), "c")
        with pytest.raises(ClaimRefused, match=r"lacks VCPU \('h2'\)"):
            stale()
        assert (ledger.claims(), ledger.used("h1")) == ({uid("c"): "h2"}, 0)

    @pytest.mark.parametrize(
        ("change", "why"),
        [
            (lambda ledger: ledger.agent.report(node("h1", vcpus=2)), "node changed"),
            (lambda ledger: ledger.agent.report(node("h1", traits=["CUSTOM_X"])), "node changed"),
            (lambda ledger: ledger.agent.remove("h1"), "not in service"),
            (lambda ledger: ledger.fall_silent("h1"), "not in service"),
            (lambda ledger: ledger.load(NodeEntry(node("h1"), disabled=True)), "not in service"),
            (
                lambda ledger: ledger.load(aggregates=[Aggregate(name="x", hosts=["h1"])]),
                "aggregates changed",
            ),
        ],
    )
    def test_what_the_plan_assumed_is_checked(self, ledger, change, why):
        for name in ("h1", "h2"):
            ledger.agent.report(node(name))
        stale = ledger.plan(spec(), "a")
        change(ledger)
        with pytest.raises(ClaimRefused, match=why):
            stale()

    def test_the_instance_limit_holds_in_the_claim(self, new_ledger):
        ledger = new_ledger(
            filter_scheduler={"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 1}
        )
        ledger.load(node("h1"))
        stale = ledger.plan(spec(), "a")
        ledger.place(spec(), "b")
        with pytest.raises(ClaimRefused, match="lacks instances"):
            stale()

    def test_a_refused_worker_plans_again(self, ledger, monkeypatch):
        ledger.load(node("h1", vcpus=1), node("h2", vcpus=1))
        rival, real_claim = ledger.plan(spec(), "b"), claims.claim

        def overtaken_once(*arguments):
            monkeypatch.undo()
            rival()
            real_claim(*arguments)

        monkeypatch.setattr(claims, "claim", overtaken_once)
        assert ledger.place(spec(), "a") == ["h2"]

    def test_losing_until_the_deadline_is_busy_and_not_no_valid_host(self, new_ledger, monkeypatch):
        ledger = new_ledger(scheduler={"request_deadline": 0.2})
        ledger.load(node("h1"))
        real_claim = claims.claim

        def always_overtaken(*arguments):
            ledger.load(aggregates=[Aggregate(name="x", metadata={"n": str(next(numbers))})])
            real_claim(*arguments)

        numbers = iter(range(10_000))
        monkeypatch.setattr(claims, "claim", always_overtaken)
        with pytest.raises(SchedulerBusy):
            ledger.place(spec(), "a")
        assert ledger.claims() == {}


@pytest.mark.parametrize(
    ("inventory", "fits", "does_not"),
    [
        (Inventory(10, reserved=3, allocation_ratio=1.5, max_unit=100), 10, 11),
        (Inventory(10, allocation_ratio=4), 10, 11),
        (Inventory(10, min_unit=4), 4, 3),
        (Inventory(10, step_size=3), 9, 8),
        (Inventory(2**31 - 1), 2**31 - 1, None),
    ],
)
def test_any_resource_class_fits_by_its_inventory(ledger, inventory, fits, does_not):
    ledger.load(replace(node("h1"), inventory={**node("h1").inventory, "CUSTOM_X": inventory}), node("h2"))
    if does_not:
        with pytest.raises(NoValidHost, match="2 lack CUSTOM_X"):
            ledger.place(spec(extra_specs={"resources:CUSTOM_X": str(does_not)}), "a")
    assert ledger.place(spec(extra_specs={"resources:CUSTOM_X": str(fits)}), "a") == ["h1"]
    assert ledger.used("h1", "CUSTOM_X") == fits
