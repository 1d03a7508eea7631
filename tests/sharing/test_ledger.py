"""Quotas, reservations and victims in the store, case by case."""

import json
import time

import pytest
from msgspec import structs

from scheduler_daemon import api
from scheduler_daemon.fleet.reserved_rooms import lost_places
from scheduler_daemon.formats.fleet_file import dump_text
from scheduler_daemon.model.sharing import Account
from scheduler_daemon.service.reservation_changes import end_reservation
from scheduler_daemon.store.audit import Audit
from scheduler_daemon.store.backups import missing_from
from scheduler_daemon.store.claims import ClaimRefused
from scheduler_daemon.store.loss import has_lost_data
from scheduler_daemon.store.quotas import read_accounts
from tests.builders import GB, group, instance, node, spec, uid
from tests.harness.processes import wait_for
from tests.store.ledger import Ledger

PINNED = {"hw:cpu_policy": "dedicated"}


def used(ledger, project):
    return read_accounts(ledger.store).get(project, Account()).held.get("VCPU", 0)


def evicted(ledger, request, *names):
    decision = ledger.worker.place(api.Context(), api.SelectCall(request, list(map(uid, names))))
    if decision.failure:
        raise decision.failure
    return [each.evict for each, *_ in decision.selections]


def test_a_move_counts_once_and_keeps_its_project(ledger):
    ledger.agent.report(node("b"))
    ledger.agent.report(node("a"))
    ledger.set_quota("red", VCPU=4)
    assert ledger.place(spec(4, project_id="red"), "x") == ["a"]
    ledger.agent.report(node("a", instance("x", 4)))
    assert ledger.place(spec(4, project_id="admin", ignore_hosts=["a"]), "x") == ["b"]
    ledger.agent.report(node("b", instance("x", 4)))
    assert (used(ledger, "red"), used(ledger, "admin")) == (4, 0)
    ledger.agent.report(node("a"))
    with pytest.raises(api.QuotaExceeded, match="holds 4 VCPU of its quota of 4, and asked for 1 more"):
        ledger.place(spec(5, project_id="admin"), "x")
    ledger.agent.report(node("b"))
    assert used(ledger, "red") == 0


def test_a_batch_past_the_quota_claims_nothing_and_a_repeat_is_not_charged_twice(ledger):
    ledger.load(node("a"))
    ledger.set_quota("red", VCPU=2)
    with pytest.raises(api.QuotaExceeded):
        ledger.place(spec(project_id="red"), "x", "y", "z")
    assert ledger.claims() == {}
    for _ in range(2):
        ledger.place(spec(project_id="red"), "x", "y")
    assert not ledger.claim(spec(project_id="red"), "z", "a")
    assert ledger.claim(spec(project_id="red"), "x", "a")
    assert ledger.place(spec(project_id="red", preemptible=True), "z") == ["a"]


def test_a_repeat_names_the_same_victims_and_a_release_frees_them(ledger):
    ledger.load(node("a"))
    ledger.place(spec(8, preemptible=True), "victim")
    for _ in range(2):
        assert evicted(ledger, spec(2, preempt=True), "x", "y") == [[uid("victim")], []]
    with pytest.raises(api.NoValidHost):
        evicted(ledger, spec(2, preempt=True), "rival")
    ledger.release("x", "y")
    assert evicted(ledger, spec(2, preempt=True), "rival") == [[uid("victim")]]


def test_a_dump_restores_all_of_it(new_ledger):
    ledger, restored = new_ledger(), new_ledger()
    ledger.load(node("a"), node("b"))
    ledger.set_quota("red", VCPU=12)
    ledger.reserve("job", "red", spec(4), 2, until=int(time.time()) + 600)
    ledger.place(spec(8, project_id="blue", preemptible=True), "p", "q")
    assert any(evicted(ledger, spec(4, project_id="red", reservation="job", preempt=True), "x"))
    api.load_fleet(restored.config, dump := ledger.dump())
    assert json.loads(dump_text(restored.dump(), as_json=True)) == json.loads(dump_text(dump, as_json=True))
    assert [restored.used(each) for each in "ab"] == [ledger.used(each) for each in "ab"]
    assert restored.worker.table.victims == ledger.worker.table.victims
    assert used(restored, "red") == 4


def test_only_its_project_draws_on_a_reservation_and_room_returns_to_it(ledger):
    ledger.agent.report(node("a"))
    ledger.reserve("job", "red", spec(4), 2)
    for project in ("red", "blue"):
        with pytest.raises(api.NoValidHost):
            ledger.place(spec(project_id=project), "x")
    with pytest.raises(api.InvalidRequest, match="'blue' has no reservation 'job'"):
        ledger.place(spec(4, project_id="blue", reservation="job"), "x")
    drawing = spec(4, project_id="red", reservation="job")
    ledger.place(drawing, "x", "y")
    ledger.agent.report(node("a", instance("x", 4), instance("y", 4)))
    with pytest.raises(api.NoValidHost, match="has 0 MEMORY_MB left of 2048"):
        ledger.place(drawing, "z")
    ledger.agent.report(node("a", instance("y", 4)))
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(project_id="blue"), "other")
    assert ledger.place(drawing, "z") == ["a"]


def test_a_reservation_that_does_not_all_fit_holds_nothing(ledger):
    ledger.load(node("a"), node("b"))
    with pytest.raises(api.NoValidHost, match="only 2 of the 3"):
        ledger.reserve("job", "red", spec(instance_group=api.ServerGroup(policy="anti-affinity")), 3)
    assert (ledger.dump().reservations, ledger.used("a")) == ([], 0)


def test_places_are_found_again_by_the_requests_rules_or_shown_as_lost(ledger):
    for name in "ab":
        ledger.agent.report(node(name))
    ledger.reserve("job", "red", spec(2, instance_group=api.ServerGroup(policy="anti-affinity")), 2)
    ledger.fall_silent("a")
    ledger.keep_reservations()
    assert ledger.places("job") == ["b"]
    ledger.worker.keep_up()
    assert lost_places(ledger.worker.table) == {"job": 1}
    ledger.agent.report(node("c"))
    ledger.keep_reservations()
    assert ledger.places("job") == ["b", "c"]


def test_a_place_leaves_a_node_that_fills_up_unasked_and_follows_its_instance(ledger):
    ledger.agent.report(node("a"))
    ledger.reserve("job", "red", spec(4), 1)
    ledger.agent.report(node("b"))
    ledger.agent.report(node("a", instance("stray", 6)))
    ledger.keep_reservations()
    assert ledger.places("job") == ["b"]
    ledger.agent.report(node("c"))
    ledger.place(spec(4, project_id="red", reservation="job", ignore_hosts=["b"]), "x")
    ledger.keep_reservations()
    assert (ledger.places("job"), ledger.used("b"), ledger.used("c")) == (["c"], 0, 4)


def test_a_reservation_ends_on_time_and_its_instance_can_still_move(ledger):
    ledger.agent.report(node("a"))
    ledger.reserve("job", "red", spec(4), 2, until=int(time.time()) + 2)
    ledger.place(drawing := spec(4, project_id="red", reservation="job"), "x")
    ledger.agent.report(node("a", instance("x", 4)))
    wait_for(lambda: ledger.keep_reservations() or ledger.used("a") == 4)
    ledger.agent.report(node("b"))
    assert ledger.place(structs.replace(drawing, ignore_hosts=["a"]), "x") == ["b"]


def test_reserved_cells_and_shared_disk_are_held(ledger):
    cells = [
        api.NumaCell(id=each, dedicated_cpus=f"{4 * each}-{4 * each + 3}", memory_mb=4 * GB)
        for each in range(2)
    ]
    inventory = {"PCPU": api.Inventory(8), "MEMORY_MB": api.Inventory(8 * GB)}
    ceph = api.Provider(name="ceph", inventory={"DISK_GB": api.Inventory(100)})
    ledger.load(
        node("a", inventory=inventory, numa=cells),
        aggregates=[api.Aggregate(name="all", hosts=["a"], providers=[ceph])],
    )
    ledger.reserve("job", "red", spec(3, disk=80, extra_specs=PINNED), 1)
    for too_much in (
        spec(1, disk=30, extra_specs=PINNED),
        spec(1, disk=30, extra_specs=PINNED, preemptible=True),
    ):
        with pytest.raises(api.NoValidHost):
            ledger.place(too_much, "other")
    ledger.place(spec(3, extra_specs=PINNED), "first")
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(2, extra_specs=PINNED), "second")
    assert ledger.place(spec(3, disk=80, extra_specs=PINNED, project_id="red", reservation="job"), "x") == [
        "a"
    ]
    assert Audit(ledger.store, {}).findings() == []


def test_within_takes_a_rack_that_holds_the_batch_and_a_rival_cannot_start_another(ledger):
    hosts = {"small": ["big"], "large": ["a", "b", "c"]}
    racks = [api.Aggregate(name=name, hosts=each, metadata={"rack": name}) for name, each in hosts.items()]
    ledger.load(node("big", ram=64 * GB), *map(node, "abc"), node("no rack", ram=99 * GB), aggregates=racks)
    racked = structs.replace(group("affinity"), rules=api.GroupRules(within="rack"))
    rival = ledger.plan(spec(1, instance_group=racked), "rival")
    assert {
        each for choices in ledger.choices(spec(8, instance_group=racked), "x", "y") for each in choices
    } == {*"abc"}
    with pytest.raises(ClaimRefused, match="group policy"):
        rival()
    assert ledger.choices(spec(1, instance_group=racked), "later") == [["c"]]


def test_the_audit_repairs_an_account(ledger):
    ledger.load(node("a"))
    ledger.place(spec(2, project_id="red"), "x")
    ledger.store.redis.hset(ledger.store.key("accounts"), "red", '{"held": {"VCPU": 7}}')
    audit = Audit(ledger.store, {})
    assert [each.subject for each in audit.findings()] == ["red"]
    audit.repair()
    assert used(ledger, "red") == 2


@pytest.mark.parametrize("what", ["quota", "reservation"])
def test_losing_it_stops_scheduling_until_it_is_restored(new_redis, what):
    ledger = Ledger(new_redis().url)
    ledger.agent.report(node("a"))
    ledger.set_quota("red", VCPU=1) if what == "quota" else ledger.reserve("job", "red", spec(), 1)
    ledger.worker.keep_up()
    backup = ledger.dump()
    ledger.store.redis.flushall()
    with pytest.raises(api.SchedulerUnavailable, match="lost data"):
        ledger.worker.keep_up()
    assert list(missing_from(structs.replace(backup, quotas={}, reservations=[]), backup))
    api.load_fleet(ledger.config, backup)
    assert not has_lost_data(ledger.store)


def racked_hosts(ledger):
    racks = [
        api.Aggregate(name=name, hosts=[f"{name}1", f"{name}2"], metadata={"rack": name}) for name in "ab"
    ]
    ledger.load(aggregates=racks)
    for name in ("a1", "a2", "b1", "b2"):
        ledger.agent.report(node(name))
    return structs.replace(group("affinity"), rules=api.GroupRules(within="rack"))


def test_a_group_draws_in_the_rack_of_its_places_though_another_is_free(ledger):
    racked = racked_hosts(ledger)
    ledger.reserve("job", "red", spec(8, instance_group=racked), 2)
    ledger.place(spec(8, preemptible=True, ignore_hosts=["b1", "b2"]), "p", "q")
    drawing = spec(8, project_id="red", reservation="job", preempt=True, instance_group=racked)
    assert ledger.place(drawing, "x") + ledger.place(drawing, "y") == ["a1", "a2"]


def test_an_unused_rack_of_places_moves_whole_and_places_make_way_for_members(ledger):
    ledger.reserve("job", "red", spec(8, instance_group=racked_hosts(ledger)), 2)
    ledger.fall_silent("a1")
    ledger.keep_reservations()
    assert ledger.places("job") == ["b1", "b2"]
    ledger.agent.report(node("a1"))
    ledger.reserve("apart", "red", apart := spec(instance_group=group(name="apart")), 1)
    assert ledger.claim(apart, "member", *ledger.places("apart"))
    ledger.keep_reservations()
    assert ledger.places("apart") == ["a2"]


def test_an_instance_on_a_dead_host_can_be_replaced_and_none_can_outgrow_the_reservation(ledger):
    for name in "ab":
        ledger.agent.report(node(name))
    ledger.reserve("job", "red", spec(4), 1)
    ledger.place(drawing := spec(4, project_id="red", reservation="job"), "x")
    ledger.agent.report(node("a", instance("x", 4)))
    with pytest.raises(api.NoValidHost, match="has 0 VCPU left"):
        ledger.place(spec(8), "x")
    ledger.fall_silent("a")
    ledger.keep_reservations()
    assert ledger.place(drawing, "y") == ["b"]
    with pytest.raises(api.NoValidHost, match="left of"):
        ledger.place(drawing, "z")


def test_a_name_that_is_used_again_takes_over_its_instances_or_is_refused(ledger):
    ledger.load(node("a"))
    ledger.reserve("job", "red", spec(4), 1)
    ledger.place(spec(4, project_id="red", reservation="job"), "x")
    end_reservation(ledger.store, "job")
    with pytest.raises(api.InvalidInput, match="choose another name"):
        ledger.reserve("job", "red", spec(2), 1)
    assert len(ledger.reserve("job", "red", spec(4), 2).places) == 2


def test_an_alternate_keeps_the_project_and_a_victim_that_leaves_loses_its_mark(ledger):
    ledger.load(node("a"), node("b"))
    ledger.worker.place(api.Context(project_id="red"), api.SelectCall(spec(2), [uid("x")]))
    assert ledger.claim(spec(2), "x", "b")
    assert used(ledger, "red") == 2
    ledger.place(lent := spec(6, preemptible=True, ignore_hosts=["b"]), "victim")
    assert evicted(ledger, urgent := spec(8, preempt=True), "urgent") == [[uid("victim")]]
    assert ledger.claim(structs.replace(lent, ignore_hosts=[]), "victim", "b")
    assert evicted(ledger, urgent, "urgent") == [[]]


def test_a_load_restores_the_projects_of_instances_that_an_agent_has_reported_first(new_ledger):
    ledger, restored = new_ledger(), new_ledger()
    ledger.agent.report(node("a"))
    ledger.place(spec(4, project_id="red"), "x")
    for each in (ledger, restored):
        each.agent.report(node("a", instance("x", 4)))
    api.load_fleet(restored.config, ledger.dump())
    restored.agent.report(node("a", instance("x", 4), instance("y")))
    assert (used(restored, "red"), Audit(restored.store, {}).findings()) == (4, [])


def test_shared_disk_that_a_preemptible_instance_holds_cannot_be_reserved(ledger):
    ceph = api.Provider(name="ceph", inventory={"DISK_GB": api.Inventory(100)})
    ledger.load(node("a", disk=0), aggregates=[api.Aggregate(name="all", hosts=["a"], providers=[ceph])])
    ledger.place(spec(disk=80, preemptible=True), "p")
    with pytest.raises(api.NoValidHost):
        ledger.reserve("job", "red", spec(disk=80), 1)
