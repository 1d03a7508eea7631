"""Which PCI pools an instance's devices come from."""

import pytest

from scheduler_daemon.fit.numa import Misfit
from scheduler_daemon.model.layout import Layout, pci_pool
from scheduler_daemon.model.topology import NumaCell, PciPool
from tests.rules.placing import GPU, cases, guest, hw, parts_of, placed

# Only cell 0 has CPUs, so an instance with a topology goes there. Cell 1 shares its socket.
CELLS = [
    NumaCell(id=0, memory_mb=8192, shared_cpus="0-7", socket=0),
    NumaCell(id=1, memory_mb=8192, socket=0),
    NumaCell(id=2, memory_mb=8192, socket=1),
]


def pool(count=1, **facts):
    return PciPool(**GPU, count=count, **facts)


def gpus(count, **specs):
    return guest(extra_specs={"pci_passthrough:alias": f"gpu:{count}"} | hw(**specs))


@pytest.mark.parametrize(
    ("policy", "reachable"),
    [("required", [0]), ("legacy", [0, None]), ("socket", [0, 1]), ("preferred", [0, 1, 2, None])],
)
@pytest.mark.parametrize("home", [0, 1, 2, None])
def test_how_far_each_policy_reaches(policy, reachable, home):
    place = placed(
        gpus(1, numa_nodes=1, pci_numa_affinity_policy=policy), Layout(CELLS, [pool(numa_node=home)])
    )
    if home in reachable:
        assert [use.numa_node for use in place.pci_devices] == [home]
    else:
        assert place == Misfit("numa", "the NUMA cells with room are not near 1 free PCI device (gpu)")


@pytest.mark.parametrize(("count", "homes"), [(1, {0}), (2, {0, None}), (3, {0, None, 2})])
def test_near_devices_go_first(count, homes):
    layout = Layout(CELLS, [pool(numa_node=2), pool(), pool(numa_node=0)])
    place = placed(gpus(count, numa_nodes=1, pci_numa_affinity_policy="preferred"), layout)
    assert {use.numa_node for use in place.pci_devices} == homes


def test_without_a_topology_any_cell_will_do():
    place = placed(gpus(1, pci_numa_affinity_policy="required"), Layout(CELLS, [pool(numa_node=2)]))
    assert (place.numa, len(place.pci_devices)) == ([], 1)


RED = {"physical_network": "red"}
MATCHES = {
    "IDs in any case": ([{"vendor_id": "10DE"}], pool(), True),
    "another product": ([{"product_id": "0001"}], pool(), False),
    "either kind": ([{"product_id": "0001"}, GPU], pool(), True),
    "a tag": ([RED], pool(tags=RED), True),
    "a tag that it lacks": ([RED], pool(), False),
    "no physical network": ([{"physical_network": None}], pool(), True),
    "no physical network, but it has one": ([{"physical_network": None}], pool(tags=RED), False),
    "a physical function unasked": ([GPU], pool(dev_type="type-PF"), False),
    "a physical function": ([{"dev_type": "type-PF"}], pool(dev_type="type-PF"), True),
    "vDPA unasked": ([GPU], pool(dev_type="vdpa"), False),
    "remote-managed unasked": ([GPU], pool(tags={"remote_managed": "true"}), False),
    "remote-managed": ([{"remote_managed": "True"}], pool(tags={"remote_managed": "true"}), True),
    "an ordinary port": ([RED | {"remote_managed": "False"}], pool(dev_type="type-VF", tags=RED), True),
    "an earlier scheduling's providers": ([GPU | {"rp_uuids": "gone"}], pool(), True),
}


@pytest.mark.parametrize(("kinds", "offered", "fits"), cases(MATCHES))
def test_matching(kinds, offered, fits):
    place = placed(guest(pci_requests=[{"count": 1, "spec": kinds}]), Layout([], [offered]))
    assert isinstance(place, Misfit) != fits


def test_requests_share_the_free_devices_and_plain_pools_go_first():
    tagged, plain = pool(2, tags=RED), pool(3)
    layout, wanted = Layout([], [tagged, plain]), guest(extra_specs={"pci_passthrough:alias": "gpu:1,gpu:2"})
    place = placed(wanted, layout, {pci_pool(plain): 1})
    assert parts_of(place, layout) == {pci_pool(plain): 2, pci_pool(tagged): 1}
    assert place.limits == {pci_pool(plain): 3, pci_pool(tagged): 2}
    assert placed(wanted, layout, {pci_pool(plain): 3}) == Misfit("pci", "lacks 2 free PCI devices (gpu)")


def test_an_overbooked_pool_takes_nothing_from_another():
    over, other = pool(numa_node=0), pool(numa_node=1)
    layout = Layout(CELLS, [over, other])
    assert parts_of(placed(gpus(1), layout, {pci_pool(over): 3}), layout) == {pci_pool(other): 1}


def test_missing_devices_are_blamed_before_missing_cells():
    assert placed(gpus(1, numa_nodes=2), Layout()).kind == "pci"


def test_an_instance_without_devices_keeps_away_from_them():
    cells = [NumaCell(id=n, memory_mb=8192, shared_cpus=f"{4 * n}-{4 * n + 3}") for n in range(2)]
    place = placed(guest(extra_specs=hw(numa_nodes=1)), Layout(cells, [pool(numa_node=0)]))
    assert place.numa[0].cell == 1
