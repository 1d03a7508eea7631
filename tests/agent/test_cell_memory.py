"""A cell's reserved memory, ordinary page size and offline CPUs."""

import json

import pytest

from scheduler_daemon import api
from scheduler_daemon.fit.numa import Misfit
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.pages import with_pages
from scheduler_daemon.model.topology import NumaCell
from tests.builders import GB, spec, uid
from tests.rules.placing import guest, hw, placed
from tests.store.ledger import Ledger

CELL = {"id": 0, "memory_mb": 8 * GB, "shared_cpus": "0-7", "page_size": 64, "huge_pages": {2048: 1024}}
RESERVING = CELL | {"reserved_memory_mb": GB, "reserved_huge_pages": {2048: 512}}


def fleet_file(folder, cell, *instances):
    host = {
        "host": "a",
        "inventory": {"VCPU": 8, "MEMORY_MB": 64 * GB},
        "numa": [cell],
        "instances": instances,
    }
    (path := folder / "fleet.json").write_text(json.dumps({"hosts": [host]}))
    return path


def on_pages(name, size_kb, memory_mb):
    use = {"cell": 0, "memory_mb": memory_mb, "page_size": size_kb}
    return {"uuid": uid(name), "resources": {"MEMORY_MB": memory_mb}, "numa": [use]}


@pytest.mark.parametrize(("size", "most"), [("small", 5), ("64", 5), ("any", 5), ("large", 1), ("4", 0)])
def test_what_is_reserved_is_not_offered(size, most):
    layout = Layout([NumaCell(**RESERVING)])
    places = [placed(guest(ram=gb * GB, extra_specs=hw(mem_page_size=size)), layout) for gb in range(1, 9)]
    assert sum(not isinstance(place, Misfit) for place in places) == most


def test_ordinary_pages_are_one_pool_under_either_size(redis_server, tmp_path):
    """Release 1 stored every ordinary page as one of 4 KiB."""
    ledger, small = Ledger(redis_server.url), spec(ram=GB, extra_specs=hw(mem_page_size=64))
    path = fleet_file(tmp_path, RESERVING, on_pages("old", 4, 2 * GB), on_pages("new", 64, 2 * GB))
    api.load_fleet(ledger.config, api.read_fleet_file(path))
    assert ledger.place(small, "last") == ["a"]
    with pytest.raises(api.NoValidHost):
        ledger.place(small, "one too many")
    assert ledger.dump().nodes[0].report.numa == [NumaCell(**RESERVING)]


def test_host_show_and_audit_count_what_is_left(schedctl, tmp_path):
    schedctl(
        "fleet", "load", fleet_file(tmp_path, RESERVING, on_pages("a", 64, GB), on_pages("b", 2048, 2 * GB))
    )
    shown = " ".join(schedctl("host", "show", "a", table=True).split())
    assert "Cell 0 64K pages ██░░░░░░░░ 1G/5G" in shown
    assert "Cell 0 reserved memory 2G" in shown
    findings = schedctl("audit", status=1, table=True)
    assert "holds 2048 in numa:0:pages2048, and has room for 1024" in " ".join(findings.split())
    assert "pages64" not in findings


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"page_size": 4096}, "page_size is"),
        ({"page_size": 48}, "page_size is"),
        ({"huge_pages": {64: 1}}, "huge_pages: a size"),
        ({"reserved_memory_mb": 7 * GB}, "more than the 6144 MB"),
        ({"reserved_huge_pages": {2048: 1025}}, "huge_pages has 1024"),
        ({"reserved_huge_pages": {1048576: 1}}, "huge_pages has 0"),
        ({"offline_cpus": "all"}, "expected CPUs"),
    ],
)
def test_a_cell_that_contradicts_itself_is_refused(tmp_path, keys, named):
    with pytest.raises(api.InvalidInput, match=named):
        api.read_fleet_file(fleet_file(tmp_path, CELL | keys))


@pytest.mark.parametrize(
    ("counts", "pages_mb"),
    [
        ({64: 16 * GB, 524288: 2}, {64: GB, 524288: GB}),
        ({4: 256 * GB, 64: 16 * GB}, {4: GB, 64: GB}),  # on ARM, 64 KiB can be a huge page
        ({4: 128 * GB}, {4: GB // 2}),
        ({2048: 512}, {4: GB, 2048: GB}),
    ],
)
def test_counts_of_pages_become_a_cells_memory(counts, pages_mb):
    assert Layout([with_pages(NumaCell(id=0, memory_mb=2 * GB), counts)]).cells[0].pages_mb == pages_mb


@pytest.mark.parametrize(("policy", "key"), [("dedicated", "dedicated_cpus"), ("shared", "shared_cpus")])
def test_offline_cpus_are_not_offered(policy, key):
    layout = Layout([NumaCell(id=0, memory_mb=8 * GB, offline_cpus="0-1", **{key: "0-3"})])
    two, three = (placed(guest(n, extra_specs=hw(cpu_policy=policy, numa_nodes=1)), layout) for n in (2, 3))
    assert two.numa[0].pinned_cpus == ("2-3" if policy == "dedicated" else "")
    assert isinstance(three, Misfit)
