"""Cells, devices and providers in the ledger."""

import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.api import CellUse, DeviceUse, Inventory, NumaCell, PciPool, Provider
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.formats.fleet_file import fleet_file_data
from scheduler_daemon.store.audit import Audit
from scheduler_daemon.store.claims import ClaimRefused
from tests.builders import GB, node, spec, uid

CELLS = [
    NumaCell(id=0, memory_mb=8 * GB, shared_cpus="0-1", dedicated_cpus="2-5", huge_pages={GB * GB: 4}),
    NumaCell(id=1, memory_mb=8 * GB, shared_cpus="6-7", dedicated_cpus="8-9"),
]
GPU = {"vendor_id": "10de", "product_id": "20b5"}
CHILDREN = [
    Provider(name=f"gpu{number}", inventory={"VGPU": Inventory(2)}, traits=[f"CUSTOM_G{number}"])
    for number in (0, 1)
]
CEPH = api.Aggregate(
    name="ceph", hosts=["h1", "h2"], providers=[Provider(name="pool", inventory={"DISK_GB": Inventory(100)})]
)
PINNED = {"hw:cpu_policy": "dedicated"}
WITH_GPU = {"pci_requests": [{"count": 1, "spec": [GPU]}]}


def rich(name, *instances):
    inventory = {
        "VCPU": Inventory(4, allocation_ratio=8.0),
        "PCPU": Inventory(6),
        "MEMORY_MB": Inventory(16 * GB),
    }
    pools = [PciPool(**GPU, count=3, numa_node=1)]
    return node(name, *instances, inventory=inventory, numa=CELLS, pci_pools=pools, providers=CHILDREN)


@pytest.fixture
def parts(ledger, monkeypatch):
    monkeypatch.setattr("scheduler_daemon.store.audit._SECOND_LOOK_SECONDS", 0)
    ledger.load(rich("h1"), aggregates=[CEPH])
    yield ledger
    assert [each for each in Audit(ledger.store, {}).findings() if each.subject != CEPH.name] == []


def held(ledger, name):
    listed = (each for entry in ledger.dump().nodes for each in (*entry.report.instances, *entry.pending))
    return next(each for each in listed if each.uuid == uid(name))


REQUESTS = {
    "pinned": (spec(2, extra_specs=PINNED), 3),
    "two cells": (spec(2, extra_specs={**PINNED, "hw:numa_nodes": "2"}), 2),
    "huge pages": (spec(1, 2 * GB, extra_specs={"hw:mem_page_size": "1GB"}), 2),
    "devices": (spec(**WITH_GPU), 3),
    "pinned near a device": (spec(2, extra_specs=PINNED, **WITH_GPU), 1),
    "a child's class": (spec(extra_specs={"resources:VGPU": "1"}), 4),
    "a child's trait": (spec(extra_specs={"resources:VGPU": "1", "trait:CUSTOM_G1": "required"}), 2),
    "two groups": (
        spec(extra_specs={"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"}),
        2,
    ),
    "a shared disk": (spec(disk=30), 3),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_exactly_as_many_fit_as_capacity_says_in_turn_or_at_once(parts, case):
    request, fits = REQUESTS[case]
    offline = OfflineFleet(parts.dump())
    assert room_for(parts.policy, offline.view(None), request).fits == fits
    with pytest.raises(api.NoValidHost):
        parts.place(request, *range(fits + 1))
    parts.place(request, *range(fits))
    parts.release(*range(fits))
    placed = 0
    with suppress(api.NoValidHost):
        while parts.place(request, f"single {placed}"):
            placed += 1
    assert placed == fits


@pytest.mark.parametrize("case", REQUESTS)
def test_a_stale_plan_for_the_last_place_is_refused(parts, case):
    request, fits = REQUESTS[case]
    for number in range(fits - 1):
        parts.place(request, number)
    late = parts.plan(request, "late")
    parts.place(request, "last")
    with pytest.raises(ClaimRefused, match="lacks"):
        late()


def test_a_shared_pool_is_one_pool_for_all_its_hosts(parts):
    parts.load(rich("h2"))
    late = parts.plan(spec(disk=60, force_hosts=["h2"]), "b")
    assert parts.place(spec(disk=60), "a") == ["h1"]
    with pytest.raises(ClaimRefused, match="lacks shared:pool:DISK_GB"):
        late()
    with pytest.raises(api.NoValidHost, match=r"2 lack DISK_GB \(asked 60\)"):
        parts.place(spec(disk=60), "b")
    parts.agent.remove("h1")
    assert parts.place(spec(disk=100), "b") == ["h2"]
    parts.store.redis.hset(parts.store.key("shared"), "shared:pool:DISK_GB", 7)
    audit = Audit(parts.store, {})
    assert [each.detail for each in audit.findings() if each.repairable] == ["is stored as 7, but is 100"]
    audit.repair()


def test_our_guess_stands_until_the_host_says_where_it_put_the_instance(parts, tmp_path):
    parts.place(spec(2, disk=10, extra_specs={**PINNED, "resources:VGPU": "1"}, **WITH_GPU), "a")
    guess = held(parts, "a")
    assert (guess.numa[0].pinned_cpus, guess.resources["PCPU"], sorted(guess.allocations)) == (
        "8-9",
        2,
        ["gpu0", "pool"],
    )
    bare = replace(guess, numa=None, pci_devices=None, allocations=None)
    for metrics in ({}, {"load": 1}):
        parts.agent.report(replace(rich("h1", bare), metrics=metrics))
        assert (parts.claims(), held(parts, "a")) == ({}, guess)
    with pytest.raises(api.NoValidHost):
        parts.place(spec(1, extra_specs=PINNED, **WITH_GPU), "b")
    (tmp_path / "dump.json").write_text(json.dumps(fleet_file_data(parts.dump())))
    assert api.read_fleet_file(tmp_path / "dump.json") == parts.dump()

    real = [CellUse(cell=0, memory_mb=GB, pinned_cpus="4-5")]
    parts.agent.report(rich("h1", replace(bare, numa=real, pci_devices=[])))
    assert held(parts, "a") == replace(guess, numa=real, pci_devices=[])
    parts.place(spec(2, extra_specs=PINNED, pci_requests=[{"count": 3, "spec": [GPU]}]), "b")


def test_a_resize_in_place_may_use_its_own_cpus(parts):
    small = api.Instance(
        uid("a"), {"PCPU": 3, "MEMORY_MB": GB}, numa=[CellUse(cell=0, memory_mb=GB, pinned_cpus="2-4")]
    )
    parts.agent.report(rich("h1", small))
    with pytest.raises(api.NoValidHost):
        parts.place(spec(4, extra_specs=PINNED), "b")
    assert parts.place(spec(4, extra_specs=PINNED), "a") == ["h1"]
    with pytest.raises(api.NoValidHost):
        parts.place(spec(4, extra_specs=PINNED), "b")


def test_a_repeat_and_a_renewal_keep_the_place(parts):
    request = spec(2, disk=10, extra_specs={**PINNED, "resources1:VGPU": "1"})
    call = api.SelectCall(request, [uid("a")])
    first, place = parts.worker.place(api.Context(), call).selections, held(parts, "a")
    assert parts.worker.place(api.Context(), call).selections == first
    assert parts.claim(request, "a", "h1")
    assert held(parts, "a") == place


def test_a_host_without_pcpu_pins_out_of_its_vcpus(ledger):
    ledger.load(node("old", numa=CELLS))
    ledger.place(spec(2, extra_specs=PINNED), "a")
    assert held(ledger, "a").resources == {"VCPU": 2, "MEMORY_MB": GB}


def test_use_reported_on_no_provider_still_counts_against_the_children(ledger):
    ledger.load(rich("h1", api.Instance(uid("old"), {"VGPU": 3})))
    ledger.place(spec(extra_specs={"resources:VGPU": "1"}), "a")
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(extra_specs={"resources:VGPU": "1"}), "b")


def test_audit_sees_more_devices_in_use_than_there_are(ledger):
    ledger.load(rich("h1", api.Instance(uid("a"), {}, pci_devices=[DeviceUse(**GPU, count=4)])))
    (finding,) = Audit(ledger.store, {}).findings()
    assert (finding.kind, "holds 4 in pci:10de:20b5" in finding.detail) == ("overcommitted", True)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"numa": [CellUse(cell=7, memory_mb=1)]}, "the NUMA cell 7"),
        ({"pci_devices": [DeviceUse(vendor_id="1", product_id="2")]}, "match 0 of its node's pools"),
        ({"allocations": {"gpu0": {"VGPU": 1}}}, "exceed its VGPU"),
    ],
)
def test_a_place_that_the_node_lacks_is_refused(ledger, place, message):
    with pytest.raises(api.InvalidInput, match=message):
        ledger.agent.report(rich("h1", api.Instance(uid("a"), {}, **place)))


def test_use_reported_on_no_provider_counts_against_the_shared_pool(parts):
    parts.load(rich("h2", api.Instance(uid("old"), {"DISK_GB": 90})))
    late = parts.plan(spec(disk=10), "b")
    assert parts.place(spec(disk=10), "a") == ["h1"]
    with pytest.raises(ClaimRefused):
        late()
    with pytest.raises(api.NoValidHost):
        parts.place(spec(disk=1), "b")


def test_a_child_and_a_shared_provider_may_have_one_name(ledger):
    namesake = Provider(name="pool", inventory={"VGPU": Inventory(1)})
    ledger.load(replace(rich("h1"), providers=[namesake]), aggregates=[CEPH])
    ledger.place(spec(disk=60), "a")
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(disk=60), "b")


def test_a_resize_that_only_adds_a_device_ends_when_the_host_reports_the_device(parts):
    before = api.Instance(uid("a"), {"VCPU": 1, "MEMORY_MB": GB}, pci_devices=[])
    parts.agent.report(rich("h1", before))
    parts.place(spec(**WITH_GPU), "a")
    parts.agent.report(replace(rich("h1", before), metrics={"load": 1}))
    assert parts.claims() == {uid("a"): "h1"}
    parts.agent.report(rich("h1", replace(before, pci_devices=[DeviceUse(**GPU)])))
    assert parts.claims() == {}


def test_a_guess_follows_its_devices_and_ends_with_its_cell_or_its_size(parts):
    request = spec(2, extra_specs=PINNED, pci_requests=[{"count": 3, "spec": [GPU]}])
    parts.place(request, "a")
    bare = api.Instance(uid("a"), {"PCPU": 2, "MEMORY_MB": GB})
    retagged = [PciPool(**GPU, count=3, numa_node=0, tags={"use": "ml"})]
    parts.agent.report(replace(rich("h1", bare), numa=CELLS[:1], pci_pools=retagged))
    assert (held(parts, "a").numa, held(parts, "a").pci_devices[0].numa_node) == (None, 0)
    with pytest.raises(api.NoValidHost):
        parts.place(spec(**WITH_GPU), "b")
    parts.agent.report(rich("h1", replace(bare, numa=[CellUse(cell=0, memory_mb=GB, pinned_cpus="2-3")])))
    parts.agent.report(rich("h1", replace(bare, resources={"VCPU": 1})))
    assert held(parts, "a").numa is None


def test_audit_sees_a_cpu_pinned_twice_or_not_there(ledger):
    places = [[CellUse(cell=0, memory_mb=1, pinned_cpus=cpus)] for cpus in ("2", "2,90")]
    ledger.load(
        rich("h1", *(api.Instance(uid(number), {}, numa=place) for number, place in enumerate(places)))
    )
    assert [each.detail for each in Audit(ledger.store, {}).findings()] == [
        "holds 1 in numa:cpu90, which it lacks",
        "holds 2 in numa:cpu2, and has room for 1",
    ]
