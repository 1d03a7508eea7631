"""Which cells, CPUs and pages an instance gets."""

from collections import Counter

import pytest

from scheduler_daemon.fit.numa import Misfit
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.request import NetworkMetadata
from scheduler_daemon.model.topology import NumaCell, PciPool
from tests.rules.placing import GPU, cases, guest, hw, parts_of, placed

PINNED = hw(cpu_policy="dedicated")
ISOLATE, REQUIRE = PINNED | hw(cpu_thread_policy="isolate"), PINNED | hw(cpu_thread_policy="require")
EMULATOR = hw(emulator_threads_policy="isolate")


def cell(number, **facts):
    """Four shared CPUs, then four dedicated cores of two threads."""
    first = 100 * number
    usual = {
        "memory_mb": 8192,
        "shared_cpus": f"{first + 8}-{first + 11}",
        "dedicated_cpus": f"{first}-{first + 7}",
        "siblings": [f"{cpu},{cpu + 4}" for cpu in range(first, first + 4)],
        "huge_pages": {2048: 1024, 1048576: 2},
    }
    return NumaCell(id=number, **usual | facts)


def pinned(*cpus):
    return {"numa:0:pcpus": len(cpus), **Counter(f"numa:cpu{cpu}" for cpu in cpus)}


ONE, TWO = Layout([cell(0)]), Layout([cell(0), cell(1)])
NO_THREADS, ONE_SET = Layout([cell(0, siblings=[])]), Layout([cell(0, shared_cpus="0-7")])

# vCPUs, extra specs, the node, what is used, and the CPUs that it gets.
PINNINGS = {
    "whole cores first": (4, PINNED, ONE, pinned(0), "1-2,5-6"),
    "then lone threads": (4, PINNED, ONE, pinned(0, 1, 2, 3), "4-7"),
    "then any threads": (5, PINNED, ONE, pinned(0, 1, 2), "3-7"),
    "too few": (4, PINNED, ONE, pinned(0, 1, 2, 3, 4), None),
    "a CPU held twice counts twice": (4, PINNED, ONE, pinned(0, 0, 1, 1, 2), None),
    "a CPU held twice is avoided": (2, PINNED, ONE, pinned(0, 0), "1,5"),
    "held CPUs count without the cell's total": (8, PINNED, ONE, {"numa:cpu3": 1}, None),
    "an emulator thread": (2, PINNED | EMULATOR, ONE, {}, "0-1,4"),
    "none left for the emulator": (8, PINNED | EMULATOR, ONE, {}, None),
    "require": (2, REQUIRE, ONE, pinned(0, 1, 2), "3,7"),
    "require with lone threads": (2, REQUIRE, ONE, pinned(0, 1, 2, 3), None),
    "require without threads": (2, REQUIRE, NO_THREADS, {}, None),
    "isolate without threads": (2, ISOLATE, NO_THREADS, {}, "0-1"),
    "isolate with threads": (2, ISOLATE, ONE, {}, None),
    "isolate idles siblings where all CPUs serve both uses": (2, ISOLATE, ONE_SET, pinned(0), "1-2,5-6"),
    "an isolated emulator gets an idle core": (2, ISOLATE | EMULATOR, ONE_SET, pinned(0), "1-3,5-7"),
    "and never half of one": (3, ISOLATE | EMULATOR, ONE_SET, pinned(0), None),
    "mixed": (4, hw(cpu_policy="mixed", cpu_dedicated_mask="0-1"), ONE, {}, "0,4"),
}


@pytest.mark.parametrize(("vcpus", "specs", "layout", "used", "cpus"), cases(PINNINGS))
def test_pinning(vcpus, specs, layout, used, cpus):
    place = placed(guest(vcpus, extra_specs=specs), layout, used)
    assert (None if isinstance(place, Misfit) else place.numa[0].pinned_cpus) == cpus


# Memory, extra specs, what is used, and the page size that it gets. The ratios are 2.
MEMORY = {
    "large takes the largest": (2048, hw(mem_page_size="large"), {}, 1048576),
    "or the next": (2048, hw(mem_page_size="large"), {"numa:0:pages1048576": 1024}, 2048),
    "whole pages only": (1536, hw(mem_page_size="1GB"), {}, None),
    "large is never small": (3072, hw(mem_page_size="large"), {}, None),
    "any may be small": (3072, hw(mem_page_size="any"), {}, 4),
    "a size that the node lacks": (2048, hw(mem_page_size="16MB"), {}, None),
    "named pages are not oversubscribed": (2048, hw(mem_page_size="small"), {"numa:0:pages4": 3072}, None),
    "nor is a pinned instance's memory": (2048, PINNED, {"numa:0:pages4": 3072}, None),
    "shared memory is": (2048, hw(numa_nodes=1), {"numa:0:pages4": 14336, "numa:0:memory": 14336}, 4),
    "up to the ratio": (2048, hw(numa_nodes=1), {"numa:0:pages4": 14337, "numa:0:memory": 14337}, None),
    "but not against itself": (4097, hw(numa_nodes=1), {}, None),
    "others' oversubscription leaves huge pages free": (
        2048,
        PINNED | hw(mem_page_size="2MB"),
        {"numa:0:pages4": 16384, "numa:0:memory": 16384},
        2048,
    ),
}


@pytest.mark.parametrize(("ram", "specs", "used", "size"), cases(MEMORY))
def test_memory(ram, specs, used, size):
    place = placed(guest(2, ram, specs), ONE, used, ratios=(2.0, 2.0))
    assert (None if isinstance(place, Misfit) else place.numa[0].page_size) == size


@pytest.mark.parametrize(
    ("ram", "specs", "count"),
    [(256, PINNED, 8), (256, hw(numa_nodes=1), 6), (1024, hw(mem_page_size="1GB"), 4)],
    ids=["pinned", "shared", "pages"],
)
def test_a_node_fills_to_exactly_its_room(ram, specs, count):
    wanted, used = guest(2, ram, specs), Counter()
    for _ in range(count):
        used.update(parts_of(placed(wanted, TWO, used, ratios=(1.5, 1.0)), TWO))
    assert placed(wanted, TWO, used, ratios=(1.5, 1.0)).kind == "numa"


@pytest.mark.parametrize(
    ("specs", "used"),
    [
        (hw(numa_nodes=1), {"numa:1:vcpus": 1, "numa:0:memory": 512}),
        (PINNED, {"numa:1:pcpus": 1, "numa:0:memory": 512}),
        (PINNED, {"numa:1:memory": 512}),
    ],
)
def test_packing_takes_the_busier_cell_by_cpus_then_memory(specs, used):
    wanted = guest(2, extra_specs=specs)
    assert [placed(wanted, TWO, used, pack=pack).numa[0].cell for pack in (False, True)] == [0, 1]


def test_an_instance_is_near_each_network_that_has_a_cell():
    layout = Layout([cell(0), cell(1, physnets=["red"]), cell(2, tunneled=True)])
    networks = NetworkMetadata(physnets=["red", "anywhere"], tunneled=True)
    place = placed(guest(extra_specs=hw(numa_nodes=2), network_metadata=networks), layout)
    assert [use.cell for use in place.numa] == [1, 2]
    misfit = placed(guest(extra_specs=hw(numa_nodes=1), network_metadata=networks), layout)
    assert misfit == Misfit("numa", "the NUMA cells with room are not near its networks")


REASONS = {
    "no cells": (PINNED, Layout(), {}, "has 0 NUMA cells, needs 1"),
    "no room": (
        PINNED | hw(mem_page_size="2MB"),
        ONE,
        {"numa:0:pages2048": 2},
        "no NUMA cell has 4 free dedicated CPUs and 2048 MB in 2 MB pages",
    ),
    "room in one": (
        hw(numa_nodes=2),
        TWO,
        {"numa:0:vcpus": 3},
        "fewer than 2 NUMA cells have room for 2 shared vCPUs and 1024 MB",
    ),
}


@pytest.mark.parametrize(("specs", "layout", "used", "reason"), cases(REASONS))
def test_reasons(specs, layout, used, reason):
    assert placed(guest(extra_specs=specs), layout, used) == Misfit("numa", reason)


def test_sixteen_cells_are_matched_and_not_permuted():
    layout = Layout([cell(number, memory_mb=4096 + 16 - number) for number in range(16)])
    split = {f"numa_cpus.{n}": n for n in range(16)} | {f"numa_mem.{n}": n + 1 for n in range(16)}
    wanted = guest(16, 136, PINNED | hw(numa_nodes=16, **split))
    assert [use.cell for use in placed(wanted, layout).numa] == list(reversed(range(16)))
    assert "unequal cells" in placed(wanted, layout, {"numa:7:pages4": 1}).reason


@pytest.mark.parametrize(("gpus", "fits"), [(2, True), (3, False)])
def test_eight_of_sixteen_cells_are_found_near_networks_and_devices(gpus, fits):
    cells = [cell(number, physnets=[f"net{number}"]) for number in range(16)]
    layout = Layout(cells, [PciPool(**GPU, count=1, numa_node=number) for number in range(10)])
    wanted = guest(
        8,
        extra_specs=hw(numa_nodes=8) | {"pci_passthrough:alias": f"gpu:{gpus}"},
        network_metadata=NetworkMetadata(physnets=[f"net{number}" for number in range(10, 16)]),
    )
    place = placed(wanted, layout)
    if fits:
        assert [use.cell for use in place.numa] == [0, 1, *range(10, 16)]
    else:
        assert place.kind == "numa"


def test_a_search_that_cannot_be_pruned_stops_and_says_so():
    layout = Layout([cell(n) for n in range(16)], [PciPool(**GPU, count=1, numa_node=n) for n in range(16)])
    wanted = guest(8, extra_specs=hw(numa_nodes=8) | {"pci_passthrough:alias": "gpu:5,gpu:4"})
    assert placed(wanted, layout).reason.startswith("too many sets of NUMA cells")
