import sys

import pytest

from scheduler_daemon import api
from scheduler_daemon.model.topology import CellUse, DeviceUse
from tests.builders import uid

PARTS = """
numa: [{id: 0, memory_mb: 4096, shared_cpus: 0-2, dedicated_cpus: 4-7, siblings: [4-5], physnets: [red]}]
pci_pools: [{vendor_id: 10de, product_id: 20b5, count: 2}]
providers: [{name: gpu0, inventory: {VGPU: 8}}]
"""


def test_stated_parts_and_places_are_reported(new_agent, write_file, config):
    write_file(
        uid("a"),
        "resources: {PCPU: 2, MEMORY_MB: 512, VGPU: 1}\n"
        "numa: [{cell: 0, memory_mb: 512, pinned_cpus: 4-5}]\n"
        "pci_devices: [{vendor_id: 10de, product_id: 20b5}]\n"
        "allocations: {gpu0: {VGPU: 1}}",
    )
    new_agent(PARTS).step()
    node = api.dump_fleet(config).nodes[0].report
    assert (node.inventory["VCPU"].total, node.inventory["PCPU"]) == (3, api.Inventory(4))
    assert (node.numa[0].physnets, node.pci_pools[0].count, node.providers[0].name) == (["red"], 2, "gpu0")
    assert node.traits == ["HW_CPU_HYPERTHREADING"]
    (held,) = node.instances
    assert held.numa == [CellUse(cell=0, memory_mb=512, pinned_cpus="4-5")]
    assert held.pci_devices == [DeviceUse(vendor_id="10de", product_id="20b5")]
    assert held.allocations == {"gpu0": {"VGPU": 1}}


def test_a_place_that_the_node_lacks_is_left_out_and_logged_once(new_agent, write_file, caplog):
    agent = new_agent(PARTS)
    write_file(uid("a"), "resources: {VCPU: 1}\nnuma: [{cell: 7, memory_mb: 1}]\npci_devices: []")
    agent.step()
    assert agent.step().instances == [api.Instance(uid("a"), {"VCPU": 1}, pci_devices=[])]
    assert caplog.text.count("in the NUMA cell 7") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pci_pool: []", "line 1.*did you mean pci_pools"),
        ("numa: [{id: 0, memory_mb: 1}, {id: 0, memory_mb: 1}]", "more than once"),
        ("providers: [{name: a, parent: b}]", "do not lead to the node"),
    ],
)
def test_a_bad_parts_file_is_named(new_agent, text, message):
    with pytest.raises(api.InvalidInput, match=rf"\[agent\] parts_file: .*parts.yaml.*{message}"):
        new_agent(text)


def test_libvirt_without_its_extra_says_what_to_install(new_agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "libvirt", None)
    monkeypatch.delitem(sys.modules, "scheduler_daemon.agent.hypervisor", raising=False)
    with pytest.raises(api.InvalidInput, match=r"scheduler-daemon\[libvirt\]"):
        new_agent(agent={"libvirt_uri": "test:///default"})
