"""How the sync learns of changes."""

from datetime import timedelta
from uuid import uuid4

import pytest

from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.node import Aggregate, Instance
from scheduler_daemon.openstack import cell_sync, sync
from scheduler_daemon.openstack.cell_tables import utc_now
from scheduler_daemon.store.aggregates import put_novas_aggregates
from scheduler_daemon.store.changes import PendingClaim, make_change
from scheduler_daemon.store.refresh_requests import request_refresh
from tests.harness.processes import wait_for
from tests.nova_reference.sync.recorded_cloud import SMALL, cell_uuid, provider_uuid

DISABLED = ["COMPUTE_STATUS_DISABLED"]


def test_services_and_cells_are_followed_unprompted(cloud, mirror):
    cloud.add_host("a"), cloud.add_host("b")
    mirror.start()

    def becomes(expected):
        wait_for(lambda: [(each.report.traits, each.down) for each in mirror.entries.values()] == expected)

    for columns, state in (
        ({"disabled": True}, (DISABLED, False)),
        ({"disabled": False, "forced_down": True}, ([], True)),
        ({"forced_down": False}, ([], False)),
        ({"last_seen_up": utc_now() - timedelta(seconds=61)}, ([], True)),
        ({"last_seen_up": utc_now()}, ([], False)),
    ):
        cloud.cell.update("services", {"host": "a"}, **columns)
        becomes([state, ([], False)])
    cloud.api.update("cell_mappings", {"uuid": cell_uuid("one")}, disabled=True)
    becomes([([*DISABLED, "CUSTOM_CELL_DISABLED"], False)] * 2)


def test_the_aggregates_are_novas_and_no_others(cloud, mirror):
    cloud.add_host("a")
    mirror.start()
    number = cloud.api.insert("aggregates", name="edge", uuid=(uuid := str(uuid4())))
    cloud.api.insert("aggregate_metadata", aggregate_id=number, key="availability_zone", value="z")
    cloud.api.insert("aggregate_hosts", aggregate_id=number, host="a")
    novas = [Aggregate(name="edge", uuid=uuid, metadata={"availability_zone": "z"}, hosts=["a"])]
    wait_for(lambda: mirror.snapshot.aggregates == novas)
    put_novas_aggregates(mirror.store, [Aggregate(name="stray"), Aggregate(name="edge")])
    wait_for(lambda: mirror.snapshot.aggregates == novas)
    cloud.api.delete("aggregates", id=number)
    wait_for(lambda: not mirror.snapshot.aggregates)


def test_a_host_whose_service_was_made_again_takes_only_moves_until_it_is_mapped(cloud, mirror):
    cloud.cell.insert("services", host="a", binary="nova-compute", deleted=1)
    cloud.add_host("a", mapped=False)
    mirror.start()
    assert "CUSTOM_CELL_DISABLED" in mirror.node("a").traits
    cloud.api.insert("host_mappings", host="a", cell_id=cloud.cell_ids["one"])
    wait_for(lambda: not mirror.node("a").traits)


def test_hosts_come_and_go_also_while_no_sync_runs(cloud, mirror):
    cloud.add_host("a"), cloud.add_host("b")
    mirror.start(nova_sync={"placement_interval": 0.2})
    cloud.add_host("c")
    wait_for(lambda: "c" in mirror.entries and mirror.node("c").inventory)
    cloud.api.delete("host_mappings", host="a")
    wait_for(lambda: list(mirror.entries) == ["b", "c"])
    mirror.stop()
    cloud.cell.update("compute_nodes", {"host": "b"}, deleted=1)
    mirror.start()
    assert list(mirror.entries) == ["c"]


@pytest.mark.parametrize("subject", ["node:a.node", "host:a"])
def test_a_prompt_has_the_node_read_again(cloud, mirror, subject):
    cloud.add_host("a")
    mirror.start()
    server = cloud.boot("a")
    mirror.prompt(subject)
    wait_for(lambda: mirror.held("a") == {server: SMALL})


def test_a_report_ends_a_written_claim_though_nothing_changed(cloud, mirror):
    cloud.add_host("a")
    mirror.start()
    written, unwritten = str(uuid4()), str(uuid4())
    claims = [PendingClaim(Claim("a.node", Instance(uuid, SMALL)), {}) for uuid in (written, unwritten)]
    make_change(mirror.store, lambda change, _: change.batches[0].claims.extend(claims))
    assert len(mirror.entries["a"].pending) == 2
    request_refresh(mirror.store, ["node:a.node"], {written: "a.node"})
    wait_for(lambda: [each.uuid for each in mirror.entries["a"].pending] == [unwritten])


def test_changes_by_others_are_found_by_generation(cloud, mirror):
    cloud.add_host("a")
    mirror.start(nova_sync={"placement_interval": 0.2})
    stranger = cloud.allocate(str(uuid4()), {"a.node": SMALL})
    cloud.put("a.node", "traits", ["HW_CPU_X86_AVX2"])
    wait_for(lambda: (mirror.held("a"), mirror.node("a").traits) == ({stranger: SMALL}, ["HW_CPU_X86_AVX2"]))


def test_room_that_a_delete_frees_after_its_last_trace_in_nova_is_found(cloud, mirror):
    cloud.add_host("a")
    server = cloud.boot("a")
    mirror.start()
    reads = cloud.placement.process.log.count("/allocations ")
    cloud.cell.update("instances", {"uuid": server}, vm_state="deleted")
    wait_for(lambda: cloud.placement.process.log.count("/allocations ") > reads)
    cloud.free(server)
    wait_for(lambda: not mirror.held("a"))


def test_a_pass_reads_what_may_be_free_and_spares_the_rest(cloud, mirror, monkeypatch):
    monkeypatch.setattr(cell_sync, "_FOLLOW_UPS", 0)
    cloud.add_host("a"), cloud.add_host("b")
    stranger, settled = cloud.allocate(str(uuid4()), {"a.node": SMALL}), cloud.boot("b")
    mirror.start()
    cloud.free(stranger), cloud.free(settled)
    mirror.refresh()
    assert (mirror.held("a"), mirror.held("b")) == ({}, {settled: SMALL})
    monkeypatch.setattr(sync, "_SMALL_CLOUD", 2)
    mirror.refresh()
    assert mirror.held("b") == {settled: {}}


def test_the_sweep_finds_what_left_no_sign(cloud, mirror):
    cloud.add_host("a")
    server = cloud.boot("a")
    mirror.start(nova_sync={"sweep_interval": 0.5})
    cloud.free(server)
    wait_for(lambda: mirror.held("a") == {server: {}})


def test_several_claims_in_one_call_do_not_hide_a_change_of_traits(cloud, mirror, placement):
    cloud.add_host("a")
    cloud.put("a.node", "traits", ["HW_CPU_X86_AVX"])
    mirror.start()
    cloud.put("a.node", "traits", [])
    entry = {"consumer_generation": None, "project_id": "p", "user_id": "u"}
    entry["allocations"] = {provider_uuid("a.node"): {"resources": SMALL}}
    placement.call("POST", "/allocations", {str(uuid4()): entry for _ in range(2)})
    mirror.refresh()
    assert (mirror.node("a").traits, len(mirror.held("a"))) == ([], 2)


@pytest.mark.parametrize("while_away", [False, True])
def test_a_deleted_cell_takes_its_nodes_with_it(cloud, mirror, while_away):
    cloud.add_cell("two"), cloud.add_host("a"), cloud.add_host("b", cell="two")
    mirror.start()
    assert len(mirror.entries) == 2
    if while_away:
        mirror.stop()
    cloud.api.delete("host_mappings", host="b")
    cloud.api.delete("cell_mappings", uuid=cell_uuid("two"))
    if while_away:
        mirror.start()
    wait_for(lambda: [each.report.host for each in mirror.entries.values()] == ["a"])
