"""The agent against libvirt's test driver, which lives inside the process that connects to it."""

import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.model.topology import CellUse, NumaCell
from tests.builders import ROOT, uid
from tests.harness.processes import wait_for

DATA = ROOT / "tests/data/libvirt"
PINNED, STOPPED, NEW = (f"00000000-0000-4000-8000-00000000000{last}" for last in "abc")
GIB_PAGE = 1 << 20
GPUS = "vendor_id: 10de, product_id: 20b5, count: 2"


@pytest.fixture(autouse=True)
def node_file(libvirt, deployment):
    path = Path(shutil.copy(DATA / "node.xml", deployment.folder))
    deployment.configure(
        agent={"libvirt_uri": f"test://{path}"},
        compute={"cpu_shared_set": "0-1,8-9", "cpu_dedicated_set": "2-15,^8-9,^15"},
    )
    return path


@pytest.fixture
def cells(libvirt, monkeypatch):
    monkeypatch.setattr(
        libvirt.virConnect, "getCapabilities", lambda _: (DATA / "capabilities.xml").read_text()
    )


@pytest.fixture
def fail(libvirt):
    def raising(*_):
        raise libvirt.libvirtError("broken on purpose")

    return raising


def domain_xml(body=""):
    return (
        f"<domain type='test'><name>new</name><uuid>{NEW}</uuid><memory unit='MiB'>2048</memory>"
        f"<vcpu>2</vcpu><os><type>hvm</type></os>{body}</domain>"
    )


def add_domain(node_file, body):
    node_file.write_text(node_file.read_text().replace("</node>", f"{domain_xml(body)}</node>"))


def by_uuid(node):
    return {each.uuid: each for each in node.instances}


def stored(config):
    return api.dump_fleet(config).nodes[0].report


def test_the_command_reports_the_host_and_every_domain(deployment, config):
    agent = deployment.start_agent()
    node = stored(config)
    assert [node.inventory[name].total for name in ("VCPU", "PCPU", "MEMORY_MB")] == [4, 11, 65536]
    assert (node.hypervisor_type, node.hypervisor_version) == ("TEST", 2)
    assert ["i686", "test", "hvm"] in node.supported_instances
    assert [(each.uuid, each.flavor, each.resources) for each in node.instances] == [
        (PINNED, "gpu.large", {"VCPU": 1, "PCPU": 4, "MEMORY_MB": 6144, "DISK_GB": 51}),
        (STOPPED, "", {"VCPU": 2, "MEMORY_MB": 1024}),
    ]
    assert agent.stop() == 0


def test_cells_cpu_and_pinning(new_agent, cells):
    node = new_agent().step()
    assert node.numa[1] == NumaCell(
        id=1,
        memory_mb=32768,
        shared_cpus="8-9",
        dedicated_cpus="10-14",
        siblings=["8-9", "10-11", "12-13", "14-15"],
        huge_pages={GIB_PAGE: 8},
        socket=1,
    )
    assert (node.cpu_info["model"], node.cpu_info["vendor"]) == ("Nehalem", "Intel")
    assert {"vmx", "sse4.2"} <= set(node.cpu_info["features"])  # its own, and its model's
    assert node.supported_instances == [["x86_64", "kvm", "hvm"], ["x86_64", "qemu", "hvm"]]
    assert by_uuid(node)[PINNED].numa == [
        CellUse(cell=0, memory_mb=2048, vcpus=1, pinned_cpus="2", page_size=2048),
        CellUse(cell=1, memory_mb=4096, pinned_cpus="10-12", page_size=GIB_PAGE),
    ]
    assert by_uuid(node)[STOPPED].numa == []


@pytest.mark.parametrize(
    ("shared", "dedicated", "totals"),
    [("", "", {"VCPU": 16}), ("0-3", "", {"VCPU": 4}), ("", "4-9", {"PCPU": 6})],
)
def test_cpu_sets(new_agent, cells, shared, dedicated, totals):
    node = new_agent(compute={"cpu_shared_set": shared, "cpu_dedicated_set": dedicated}).step()
    assert {name: each.total for name, each in node.inventory.items() if "CPU" in name} == totals


@pytest.mark.parametrize(
    ("shared", "message"), [("0-2", "both hold 2"), ("17", "lacks 17"), ("a", "expected"), ("^1", "no CPU")]
)
def test_a_bad_cpu_set_is_named(new_agent, cells, shared, message):
    with pytest.raises(api.InvalidInput, match=f"cpu_shared_set.*{message}"):
        new_agent(compute={"cpu_shared_set": shared})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<numatune><memory nodeset='1'/></numatune>", [(1, 2048, 2, "", 4)]),
        ("<numatune><memory nodeset='0-1'/></numatune>", [(0, 1024, 1, "", 4), (1, 1024, 1, "", 4)]),
        ("<cputune><vcpupin vcpu='0' cpuset='4-5'/></cputune>", [(0, 2048, 1, "4-5", 4)]),
        ("<cputune><emulatorpin cpuset='13'/></cputune>", [(1, 0, 0, "13", 4)]),
        (
            "<memoryBacking><hugepages><page size='1' unit='G'/></hugepages></memoryBacking>",
            [(1, 2048, 2, "", GIB_PAGE)],
        ),
        (
            "<memoryBacking><hugepages/></memoryBacking><numatune><memory nodeset='0'/></numatune>",
            [(0, 2048, 2, "", 2048)],
        ),
    ],
)
def test_domains_written_by_hand(new_agent, cells, node_file, body, expected):
    add_domain(node_file, body)
    uses = by_uuid(new_agent().step())[NEW].numa
    assert [(use.cell, use.memory_mb, use.vcpus, use.pinned_cpus, use.page_size) for use in uses] == expected


def test_a_root_volume_takes_no_local_disk(new_agent, node_file):
    node_file.write_text(node_file.read_text().replace('type="image"', 'type="volume"'))
    assert by_uuid(new_agent().step())[PINNED].resources["DISK_GB"] == 11


def test_disks_and_vgpus_without_metadata(new_agent, node_file, libvirt, monkeypatch, fail):
    add_domain(
        node_file,
        "<devices><disk type='file'><source file='/a'/><target dev='vda'/></disk>"
        f"<hostdev mode='subsystem' type='mdev' model='vfio-pci'>"
        f"<source><address uuid='{uid('m')}'/></source></hostdev></devices>",
    )
    agent = new_agent(agent={"resources": "VGPU=4"})
    expected = {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 1024, "VGPU": 1}  # the driver's disks are 1 TiB
    assert by_uuid(agent.step())[NEW].resources == expected
    monkeypatch.setattr(libvirt.virDomain, "blockInfo", fail)
    assert by_uuid(agent.step())[NEW].resources == expected


@pytest.mark.parametrize(
    ("pools", "expected"),
    [
        (f"{{{GPUS}, numa_node: 0}}, {{{GPUS}, numa_node: 1}}", [("10de", 1, 1)]),
        (
            f"{{{GPUS}}}, {{vendor_id: '8086', product_id: 154c, count: 8}}",
            [("10de", None, 1), ("8086", None, 1)],
        ),
        (f"{{{GPUS}, numa_node: 0}}", []),
        (f"{{{GPUS}, tags: {{a: b}}}}, {{{GPUS}, tags: {{a: c}}}}", None),
    ],
)
def test_hostdevs_are_matched_to_pools(new_agent, cells, pools, expected):
    instances = by_uuid(new_agent(f"pci_pools: [{pools}]").step())
    uses = instances[PINNED].pci_devices
    assert (uses and [(use.vendor_id, use.numa_node, use.count) for use in uses]) == expected
    assert instances[STOPPED].pci_devices == []


def test_a_device_that_cannot_be_looked_up_stays_held(new_agent, libvirt, monkeypatch, fail):
    agent = new_agent(f"pci_pools: [{{{GPUS}}}]")
    monkeypatch.setattr(libvirt.virConnect, "nodeDeviceLookupByName", fail)
    assert [use.vendor_id for use in by_uuid(agent.step())[PINNED].pci_devices] == ["10de"]


def test_files_add_to_domains_and_list_what_is_not_yet_defined(new_agent, write_file):
    write_file(PINNED, f"group: {uid('g')}")
    write_file(STOPPED, "flavor: small\nresources: {PCPU: 9, DISK_GB: 5, CUSTOM_KEY: 1}")
    write_file(NEW, "resources: {VCPU: 3}")
    write_file(uid("sizeless"), f"group: {uid('g')}")
    instances = by_uuid(new_agent().step())
    assert instances.keys() == {PINNED, STOPPED, NEW}
    assert (instances[PINNED].group, instances[PINNED].flavor) == (uid("g"), "gpu.large")
    assert instances[STOPPED].flavor == "small"
    assert instances[STOPPED].resources == {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 5, "CUSTOM_KEY": 1}


def test_lifecycle_events_prompt_a_report(new_agent, libvirt, closing):
    uri = "test:///default"  # the only test host that two connections share
    agent = new_agent(DEFAULT={"report_interval": 3600}, agent={"libvirt_uri": uri})
    assert [cell.id for cell in agent.step().numa] == [0, 1]
    domain = closing(libvirt.open(uri)).defineXML(domain_xml())
    wait_for(lambda: NEW in by_uuid(agent.step()))
    domain.undefine()
    wait_for(lambda: NEW not in by_uuid(agent.step()))


def test_a_lost_connection_frees_nothing_and_comes_back(
    new_agent, config, node_file, libvirt, monkeypatch, fail
):
    agent = new_agent()
    before = agent.step().instances
    away = node_file.rename(node_file.with_name("away.xml"))
    with monkeypatch.context() as patch:
        patch.setattr(libvirt.virConnect, "listAllDomains", fail)
        with pytest.raises(api.SchedulerUnavailable, match="broken on purpose"):
            agent.step()
    with pytest.raises(api.SchedulerUnavailable, match="Cannot read libvirt at test://"):
        agent.step()
    assert stored(config).instances == before
    add_domain(away, "")
    away.rename(node_file)
    agent.step()
    assert by_uuid(stored(config)).keys() == {PINNED, STOPPED, NEW}


def test_an_unreadable_domain_frees_nothing_even_across_a_restart(
    new_agent, cells, node_file, libvirt, monkeypatch, fail
):
    before = by_uuid(new_agent().step())
    add_domain(node_file, "<numatune><memory nodeset='1'/></numatune>")
    with monkeypatch.context() as patch:
        patch.setattr(libvirt.virDomain, "XMLDesc", fail)
        agent = new_agent()
        during = by_uuid(agent.step())
    assert (during[NEW].resources, during[NEW].numa) == ({"VCPU": 2, "MEMORY_MB": 2048}, None)
    assert {uuid: during[uuid] for uuid in before} == before
    assert by_uuid(agent.step())[NEW].numa == [CellUse(cell=1, memory_mb=2048, vcpus=2)]


def test_without_libvirt_it_does_not_take_the_node(deployment, config, node_file):
    node_file.unlink()
    result = deployment.run("scheduler-agent")
    assert (result.returncode, "Cannot read libvirt" in result.stderr) == (3, True)
    assert not api.dump_fleet(config).nodes


def with_cpus_offline(libvirt, monkeypatch, numbers, *, listed):
    text = (DATA / "capabilities.xml").read_text()
    for number in numbers:
        text, count = re.subn(rf"<cpu id=.{number}['\"][^>]*>", f"<cpu id='{number}'/>" * listed, text)
        assert count == 1
    monkeypatch.setattr(libvirt.virConnect, "getCapabilities", lambda _: text)


@pytest.mark.parametrize("listed", [True, False])
def test_cpus_that_go_offline_keep_their_use_and_are_not_offered(
    new_agent, cells, libvirt, monkeypatch, listed
):
    before = (agent := new_agent()).step()
    with_cpus_offline(libvirt, monkeypatch, [2, 3], listed=listed)
    after = agent.step()
    cells = [replace(before.numa[0], offline_cpus="2-3"), before.numa[1]]
    assert (after.numa, after.instances, after.inventory["PCPU"].reserved) == (
        cells,
        before.instances,
        2,
    )


def test_dedicated_cpus_that_are_powered_down_are_offered(new_agent, libvirt, monkeypatch):
    with_cpus_offline(libvirt, monkeypatch, [6, 7], listed=True)
    assert new_agent(libvirt={"cpu_power_management": True}).step().inventory["PCPU"] == api.Inventory(11)


def test_a_virtual_function_that_is_used_through_macvtap_counts(new_agent, node_file):
    interface = "<interface type='direct'><source dev='ens1f0v1' mode='passthrough'/></interface>"
    add_domain(node_file, f"<devices>{interface}</devices>")
    agent = new_agent("pci_pools: [{vendor_id: 8086, product_id: 154c, dev_type: type-VF, count: 2}]")
    assert [(each.product_id, each.count) for each in by_uuid(agent.step())[NEW].pci_devices] == [("154c", 1)]


def test_a_file_without_a_domain_keeps_its_room_when_the_directory_comes_late(
    new_agent, write_file, deployment
):
    write_file(NEW, "resources: {VCPU: 2}")
    new_agent().step()
    shutil.rmtree(deployment.folder / "instances")
    assert by_uuid(new_agent().step()).keys() == {PINNED, STOPPED, NEW}
