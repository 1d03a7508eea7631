"""Parts of a host's and a guest's XML that bear on what fits. libvirt's test driver parses the guests."""

import re

import psutil
import pytest

from scheduler_daemon import api
from scheduler_daemon.agent.device_xml import parse_parent
from tests.builders import DATA, GB, spec, uid
from tests.rules.placing import hw
from tests.store.ledger import Ledger

CAPABILITIES = (DATA / "libvirt/capabilities.xml").read_text()
SETS = {"cpu_shared_set": "0-1,8-9", "cpu_dedicated_set": "2-7,10-15"}
GUEST = uid("guest")
PFS = "{vendor_id: '8086', product_id: 158b, dev_type: type-PF, count: 2}"
VFS = "vendor_id: '8086', product_id: 154c, dev_type: type-VF, count: 2"


@pytest.fixture
def host(libvirt, deployment, new_agent, monkeypatch):
    """Starts an agent on a host with these domains and devices."""

    def start(*contents, capabilities=CAPABILITIES, parts=None, **sections):
        path = deployment.folder / "node.xml"
        path.write_text(f"<node><memory>67108864</memory>{''.join(contents)}</node>")
        monkeypatch.setattr(libvirt.virConnect, "getCapabilities", lambda _: capabilities)
        deployment.configure(agent={"libvirt_uri": f"test://{path}"}, compute=SETS)
        return new_agent(parts, **sections)

    return start


@pytest.fixture
def ledger(deployment, redis_server):
    return Ledger(redis_server.url, store={"key_prefix": deployment.prefix})


def domain(body="", devices="", name="guest", vcpu="<vcpu>2</vcpu>"):
    return (
        f"<domain type='test'><name>{name}</name><uuid>{uid(name)}</uuid><memory unit='GiB'>2</memory>{vcpu}"
        f"<os><type>hvm</type></os>{body}<devices>{devices}</devices></domain>"
    )


def pins(*cpus):
    each = (f"<vcpupin vcpu='{vcpu}' cpuset='{cpu}'/>" for vcpu, cpu in enumerate(cpus))
    return f"<cputune>{''.join(each)}</cputune>"


def bound(cells):
    return f"<numatune><memory nodeset='{cells}'/></numatune>"


def metadata(specs=""):
    return (
        "<metadata><instance xmlns='http://openstack.org/xmlns/libvirt/nova/1.1'><flavor name='f'>"
        f"<disk>10</disk><extraSpecs>{specs}</extraSpecs></flavor><root type='image'/></instance></metadata>"
    )


def guest_of(node):
    return next(each for each in node.instances if each.uuid == GUEST)


def places(node):
    return [(u.cell, u.memory_mb, u.vcpus, u.pinned_cpus, u.page_size) for u in guest_of(node).numa]


class TestTraits:
    def test_the_host_has_those_of_its_cpu_and_its_hypervisor(self, host):
        text = CAPABILITIES.replace("<feature ", "<maxphysaddr mode='emulate' bits='46'/><feature ", 1)
        assert set(host(capabilities=text).step().traits) >= {
            *("HW_CPU_X86_SSE42", "HW_CPU_X86_INTEL_VMX", "HW_ARCH_X86_64", "COMPUTE_ARCH_X86_64"),
            *("COMPUTE_IMAGE_TYPE_QCOW2", "COMPUTE_ADDRESS_SPACE_EMULATED"),
        }

    def test_another_architecture_has_no_x86_traits(self, host):
        traits = host(capabilities=CAPABILITIES.replace("x86_64", "aarch64")).step().traits
        assert "HW_ARCH_AARCH64" in traits
        assert not [each for each in traits if "X86" in each or "ADDRESS_SPACE" in each]

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({"cpu_model_extra_flags": "-VMX"}, {"SSSE3", "SSE42"}),
            ({"cpu_mode": "custom", "cpu_models": "conroe"}, {"SSSE3"}),
            ({"cpu_mode": "custom", "cpu_models": "Conroe,Haswell"}, {"SSSE3", "SSE42"}),
            (
                {"cpu_mode": "custom", "cpu_model": "Conroe", "cpu_model_extra_flags": "+vmx"},
                {"SSSE3", "VMX"},
            ),
            ({"cpu_mode": "none"}, set()),
        ],
    )
    def test_cpu_traits_are_those_that_guests_get(self, host, options, expected):
        traits = {each.removeprefix("HW_CPU_X86_") for each in host(libvirt=options).step().traits}
        assert traits & {"SSSE3", "SSE42", "VMX", "AVX2"} == expected

    @pytest.mark.parametrize("converts", [True, False])
    def test_a_raw_back_end_takes_qcow2_only_if_it_converts(self, host, converts):
        options = {"DEFAULT": {"force_raw_images": converts}, "agent": {"resources": "DISK_GB=9"}}
        traits = host(libvirt={"images_type": "rbd"}, **options).step().traits
        assert ("COMPUTE_IMAGE_TYPE_QCOW2" in traits) == converts


class TestCells:
    def test_memory_is_not_counted_in_a_cell_that_has_none(self, host):
        empty = re.sub(r'(<cell id="1">).*?(<cpus)', r"\1<memory>0</memory>\2", CAPABILITIES, flags=re.DOTALL)
        assert places(host(domain(bound("0-1")), capabilities=empty).step()) == [(0, 2048, 2, "", 4)]
        pinned = host(domain(pins(10, 11)), capabilities=empty).step()
        assert places(pinned) == [(0, 2048, 0, "", 4), (1, 0, 0, "10-11", 4)]

    def test_vcpus_are_counted_where_they_run(self, host, schedctl):
        no_cpus = "<cell id='252'><memory>8388608</memory><cpus num='0'/></cell></cells>"
        agent = host(
            domain(bound(252) + pins("8-9", "8-9")), capabilities=CAPABILITIES.replace("</cells>", no_cpus)
        )
        assert places(agent.step()) == [(1, 0, 2, "", 4), (252, 2048, 0, "", 4)]
        schedctl("audit")

    def test_a_guest_may_name_the_ordinary_page(self, host):
        text = re.sub(r'size="4">(\d+)', lambda m: f'size="64">{int(m[1]) // 16}', CAPABILITIES)
        backing = "<memoryBacking><hugepages><page size='64'/></hugepages></memoryBacking>"
        assert places(host(domain(backing + bound(1)), capabilities=text).step()) == [(1, 2048, 2, "", 4)]

    @pytest.mark.parametrize(
        ("model", "source", "total", "expected"),
        [
            ("dimm", "", 3072, [(0, 3072, 2, "", 4)]),
            ("dimm", "<nodemask>1</nodemask><pagesize unit='G'>1</pagesize>", 3072,
             [(0, 2048, 2, "", 4), (1, 1024, 0, "", 1048576)]),
            ("nvdimm", "<path>/dev/dax0.0</path>", 2048, [(0, 2048, 2, "", 4)]),
        ],
    )  # fmt: skip
    def test_memory_modules(self, host, model, source, total, expected):
        body = "<maxMemory slots='2' unit='GiB'>64</maxMemory>" + bound(0)
        body += "<cpu><numa><cell id='0' cpus='0-1' memory='2' unit='GiB'/></numa></cpu>"
        target = "<target><size unit='GiB'>1</size><node>0</node></target>"
        text = domain(body, f"<memory model='{model}'><source>{source}</source>{target}</memory>")
        node = host(text.replace("GiB'>2</memory>", "GiB'>3</memory>")).step()
        assert (guest_of(node).resources["MEMORY_MB"], places(node)) == (total, expected)

    def test_a_guest_counts_at_what_it_can_take_without_asking(self, host):
        text = domain("<currentMemory unit='GiB'>1</currentMemory>", vcpu="<vcpu current='1'>4</vcpu>")
        assert guest_of(host(text).step()).resources == {"VCPU": 4, "MEMORY_MB": 2048}

    def test_powered_down_cpus_that_no_cell_lists_are_not_offered(self, host):
        text = re.sub(r'<cpu id="[67]"[^>]*>', "", CAPABILITIES)
        node = host(capabilities=text, libvirt={"cpu_power_management": True}).step()
        assert (node.inventory["PCPU"], node.numa[0].dedicated_cpus) == (api.Inventory(12, 2), "2-5")


class TestVcpuPinSet:
    @pytest.fixture
    def older(self, host):
        options = {"DEFAULT": {"vcpu_pin_set": "2-7"}, "compute": dict.fromkeys(SETS, "")}
        return lambda *domains: host(*domains, **options).step()

    def test_its_cpus_can_be_pinned_once(self, older, ledger):
        node = older(domain(pins(2, 3)), domain(name="floating", vcpu="<vcpu cpuset='2-7'>2</vcpu>"))
        assert ("PCPU" in node.inventory, guest_of(node).resources["VCPU"]) == (False, 2)
        assert ledger.place(spec(4, extra_specs=hw(cpu_policy="dedicated")), "fits")
        with pytest.raises(api.NoValidHost):
            ledger.place(spec(1, extra_specs=hw(cpu_policy="dedicated")), "does not")

    def test_a_guest_that_may_be_isolated_holds_its_cores(self, older):
        assert places(older(domain(pins(2, 4))))[0][3] == "2-5"
        assert places(older(domain(pins(2, 4)), domain(pins(3, 6), name="other")))[0][3] == "2,4"


class TestResources:
    def test_a_claims_other_classes_outlive_it(self, host, ledger):
        options = {"agent": {"resources": "CUSTOM_LICENCE=1", "node": "rack:1"}}
        licensed = spec(2, 2 * GB, extra_specs={"resources:CUSTOM_LICENCE": "1"})
        host(**options).step()
        ledger.place(licensed, "guest")
        for _ in ("appears", "restart"):
            assert guest_of(host(domain(), **options).step()).resources["CUSTOM_LICENCE"] == 1
        assert not ledger.claims()
        with pytest.raises(api.NoValidHost):
            ledger.place(licensed, "second")
        host(**options).step()
        assert ledger.place(licensed, "second")

    def test_classes_in_novas_metadata_and_memory_encryption(self, host):
        specs = {"hw:pmem": "4GB", "resources1:CUSTOM_KEY": 2, "resources:CUSTOM_ELSEWHERE": 1}
        body = metadata(
            "".join(f"<extraSpec name='{key}'>{value}</extraSpec>" for key, value in specs.items())
        )
        body += "<launchSecurity type='sev'><policy>0x3</policy></launchSecurity>"
        held = {"CUSTOM_PMEM_NAMESPACE_4GB": 1, "CUSTOM_KEY": 2, "MEM_ENCRYPTION_CONTEXT": 1}
        node = host(domain(body), agent={"resources": ",".join(f"{name}=4" for name in held)}).step()
        assert guest_of(node).resources == {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 10, **held}

    @pytest.mark.parametrize(("stated", "disk_gb"), [("", None), ("DISK_GB=4000", 1024)])
    def test_a_block_device_counts_unless_the_disk_is_a_file_system(self, host, stated, disk_gb):
        disk = "<disk type='block'><source dev='/dev/vg/guest'/><target dev='vda'/></disk>"
        node = host(domain(devices=disk), agent={"resources": stated}).step()
        assert guest_of(node).resources.get("DISK_GB") == disk_gb

    def test_a_disk_that_cannot_be_measured_keeps_its_claims_size(self, host, ledger, libvirt, monkeypatch):
        def fail(*_):
            raise libvirt.libvirtError("broken on purpose")

        host(agent={"resources": "DISK_GB=100"}).step()
        ledger.place(spec(2, 2 * GB, disk=40), "guest")
        monkeypatch.setattr(libvirt.virDomain, "blockInfo", fail)
        disk = "<disk type='file'><source file='/a'/><target dev='vda'/></disk>"
        assert guest_of(host(domain(devices=disk)).step()).resources["DISK_GB"] == 40

    def test_a_thin_disks_growth_is_not_available(self, host, tmp_path, monkeypatch):
        usage = psutil.disk_usage("/")._replace(total=100 << 30, free=50 << 30)
        monkeypatch.setattr(psutil, "disk_usage", lambda _: usage)
        (path := tmp_path / "disk").touch()
        disk = f"<disk type='file'><source file='{path}'/><target dev='vda'/></disk>"
        assert host(domain(metadata(), disk)).step().disk_available_least == 40


def address(bus, function):
    return f"<address domain='0' bus='{bus}' slot='0' function='{function}'/>"


def card(bus, functions=(1, 2)):
    """A physical function, its virtual ones, and for each of those a network interface."""

    def device(function, product, role):
        return (
            f"<device><name>pci_0000_0{bus}_00_{function}</name><capability type='pci'><domain>0</domain>"
            f"<bus>{bus}</bus><slot>0</slot><function>{function}</function><vendor id='0x8086'/>"
            f"<product id='0x{product}'/>{role}</capability></device>"
        )

    addresses = "".join(address(bus, each) for each in functions)
    text = device(0, "158b", f"<capability type='virt_functions' maxCount='8'>{addresses}</capability>")
    for each in functions:
        text += device(each, "154c", f"<capability type='phys_function'>{address(bus, 0)}</capability>")
        text += (
            f"<device><name>net_{bus}{each}</name><parent>pci_0000_0{bus}_00_{each}</parent>"
            f"<capability type='net'><interface>ens{bus}{each}</interface></capability></device>"
        )
    return text


def hostdev(bus, function):
    return f"<hostdev mode='subsystem' type='pci'><source>{address(bus, function)}</source></hostdev>"


def counts(node):
    return [pool.count for pool in node.pci_pools]


class TestDevices:
    TAGGED = "pci_pools:" + "".join(f"\n- {{{VFS}, tags: {{address: '0000:0{n}:00.0'}}}}" for n in (1, 2))
    ALIKE = f"pci_pools: [{{{VFS}, tags: {{physical_network: a}}}}, {{{VFS}, tags: {{physical_network: b}}}}]"

    @pytest.mark.parametrize(
        "device",
        [
            hostdev(2, 1),
            "<interface type='direct'><source dev='ens21' mode='passthrough'/></interface>",
        ],
        ids=["hostdev", "macvtap"],
    )
    def test_an_address_tells_like_pools_apart(self, host, device):
        node = host(domain(devices=device), card(1), card(2), parts=self.TAGGED).step()
        assert [(use.tags, use.count) for use in guest_of(node).pci_devices] == [
            ({"address": "0000:02:00.0"}, 1)
        ]
        assert counts(node) == [2, 2]

    def test_a_device_that_may_be_in_either_pool_is_offered_by_neither(self, host, write_file, caplog):
        agent = host(domain(devices=hostdev(2, 1)), card(1), card(2), parts=self.ALIKE)
        assert counts(agent.step()) == [1, 1]
        assert "Cannot tell the pools" in caplog.text
        write_file(GUEST, "pci_devices: [{vendor_id: '8086', product_id: 154c, tags: {physical_network: b}}]")
        assert counts(agent.step()) == [2, 2]

    def test_a_vdpa_interface_takes_from_the_vdpa_pool(self, host):
        interface = "<interface type='vdpa'><source dev='/dev/vhost-vdpa-0'/></interface>"
        parts = f"pci_pools: [{{{VFS}}}, {{{VFS.replace('type-VF', 'vdpa')}}}]"
        uses = guest_of(host(domain(devices=interface), parts=parts).step()).pci_devices
        assert [use.dev_type for use in uses] == ["vdpa"]

    def test_a_vdpa_device_leads_to_its_function(self):
        """libvirt's test driver cannot hold such a device."""
        capability = "<capability type='vdpa'><chardev>/dev/vhost-vdpa-0</chardev></capability>"
        found = parse_parent(f"<device><parent>pci_0000_06_00_2</parent>{capability}</device>")
        assert found == {("vdpa", "/dev/vhost-vdpa-0"): "0000:06:00.2"}

    def test_a_claims_guess_is_enough(self, host, deployment, redis_server):
        alias = '{"name": "vf", "vendor_id": "8086", "product_id": "154c"}'
        ledger = Ledger(redis_server.url, store={"key_prefix": deployment.prefix}, pci={"alias": [alias]})
        host(card(1), card(2), parts=self.ALIKE).step()
        ledger.place(spec(2, 2 * GB, extra_specs={"pci_passthrough:alias": "vf:1"}), "guest")
        agent = host(domain(devices=hostdev(2, 1)), card(1), card(2))
        assert counts(agent.step()) == counts(agent.step()) == [2, 2]
        assert guest_of(ledger.dump().nodes[0].report).pci_devices

    def test_a_device_that_libvirt_does_not_know_is_withheld(self, host):
        assert counts(host(domain(devices=hostdev(9, 1)), parts=self.ALIKE).step()) == [1, 1]

    @pytest.mark.parametrize(
        ("taken", "left"), [([1, 2], [1, 2]), ([0], [2, 0])], ids=["virtual", "physical"]
    )
    def test_a_function_in_use_blocks_its_relatives(self, host, taken, left):
        devices = "".join(hostdev(1, each) for each in taken)
        node = host(
            domain(devices=devices), card(1), card(2, ()), parts=f"pci_pools: [{PFS}, {{{VFS}}}]"
        ).step()
        assert counts(node) == left

    def test_virtual_functions_that_vanished_with_their_parent_are_not_offered(self, host):
        node = host(domain(devices=hostdev(1, 0)), card(1, ()), card(2), parts=self.TAGGED).step()
        assert counts(node) == [0, 2]
