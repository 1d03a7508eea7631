from dataclasses import dataclass, field, replace
from xml.etree.ElementTree import Element, fromstring

from scheduler_daemon.agent.device_xml import Device, DeviceSource, pci_address
from scheduler_daemon.agent.nova_metadata import NovaFlavor, nova_flavor
from scheduler_daemon.model.topology import SMALL_PAGE_KB, parse_cpus

_RAM_MODELS = ("dimm", "virtio-mem")  # other memory devices are backed by files or by persistent memory
_ENCRYPTIONS = ("sev", "sev-snp", "tdx")


@dataclass(frozen=True)
class GuestCell:
    vcpus: frozenset[int]
    memory_mb: int
    host_cells: frozenset[int]  # those that its memory is bound to, if any
    page_size: int | None  # None: huge, of the host's default size


@dataclass(frozen=True)
class GuestDisk:
    target: str
    is_file: bool
    path: str  # empty unless the domain names the file
    size: int | None = None  # in bytes; None: not known


@dataclass(frozen=True)
class Domain:
    memory_mb: int
    pins: list[frozenset[int]]  # for each vCPU, the host CPUs that it may use; empty for any
    helper_pins: list[frozenset[int]] = field(default_factory=list)  # of its emulator and I/O threads
    cells: list[GuestCell] | None = None  # None, here and below: not known
    devices: list[Device] | None = None
    flavor: NovaFlavor = field(default_factory=NovaFlavor)
    mediated_devices: int = 0
    is_encrypted: bool = False
    device_sources: list[DeviceSource] = field(default_factory=list)
    disks: list[GuestDisk] = field(default_factory=list)


def parse_domain(xml: str) -> Domain:
    """libvirt writes every size in KiB, whatever unit the domain was defined in."""
    root = fromstring(xml)
    count, flavor = int(root.findtext("vcpu", "")), nova_flavor(root)
    modules = [(each, _mb(each.findtext("target/size", "0"))) for each in root.iterfind("devices/memory")]
    boot_mb = _mb(root.findtext("memory", "")) - sum(size for _, size in modules)
    cells = _cells(root, count, boot_mb)
    modules = [(each, size) for each, size in modules if each.get("model") in _RAM_MODELS]
    pins = {int(pin.attrib["vcpu"]): _set(pin, "cpuset") for pin in root.iterfind("cputune/vcpupin")}
    helpers = [*root.iterfind("cputune/emulatorpin"), *root.iterfind("cputune/iothreadpin")]
    return Domain(
        boot_mb + sum(size for _, size in modules),
        [pins.get(vcpu) or _set(root.find("vcpu"), "cpuset") for vcpu in range(count)],
        [_set(pin, "cpuset") for pin in helpers],
        _with_modules(cells, modules),
        flavor=flavor or NovaFlavor(),
        mediated_devices=len(root.findall("devices/hostdev[@type='mdev']")),
        is_encrypted=any(each.get("type") in _ENCRYPTIONS for each in root.iterfind("launchSecurity")),
        device_sources=_device_sources(root),
        disks=[
            GuestDisk(target.attrib["dev"], disk.get("type") in ("file", "volume"), _file_of(disk))
            for disk in root.iterfind("devices/disk[@device='disk']")
            for target in disk.iterfind("target")
            if not flavor or disk.find("serial") is None  # Nova gives a serial number only to a volume
        ],
    )


def _file_of(disk: Element) -> str:
    return "" if (source := disk.find("source")) is None else source.get("file", "")


def _device_sources(root: Element) -> list[DeviceSource]:
    addresses = [
        *root.iterfind("devices/hostdev[@type='pci']/source/address"),
        *root.iterfind("devices/interface[@type='hostdev']/source/address[@type='pci']"),
        *root.iterfind("devices/disk[@type='nvme']/source[@type='pci']/address"),
    ]
    macvtaps = root.iterfind("devices/interface[@type='direct']/source[@mode='passthrough']")
    vdpas = root.iterfind("devices/interface[@type='vdpa']/source")
    return [
        *(DeviceSource("pci", address) for address in sorted(set(map(pci_address, addresses)))),
        *(DeviceSource("net", source.get("dev", "")) for source in macvtaps),
        *(DeviceSource("vdpa", source.get("dev", "")) for source in vdpas),
    ]


def _cells(root: Element, vcpus: int, memory_mb: int) -> dict[int, GuestCell]:
    stated = {
        int(cell.attrib["id"]): (_set(cell, "cpus"), _mb(cell.attrib["memory"]))
        for cell in root.iterfind("cpu/numa/cell")
    }
    return {
        number: GuestCell(
            cpus,
            memory,
            _set(root.find(f"numatune/memnode[@cellid='{number}']"), "nodeset")
            or _set(root.find("numatune/memory"), "nodeset"),
            _page_size(root, number),
        )
        for number, (cpus, memory) in (stated or {0: (frozenset(range(vcpus)), memory_mb)}).items()
    }


def _with_modules(cells: dict[int, GuestCell], modules: list[tuple[Element, int]]) -> list[GuestCell]:
    """A memory module is backed as its guest cell is, unless it has host cells or pages of its own."""
    cells, apart = dict(cells), []
    for module, size_mb in modules:
        cell = cells[number := int(module.findtext("target/node") or min(cells))]
        host_cells = parse_cpus(module.findtext("source/nodemask", "")) or cell.host_cells
        page_size = int(module.findtext("source/pagesize", "0")) or cell.page_size
        if (host_cells, page_size) == (cell.host_cells, cell.page_size):
            cells[number] = replace(cell, memory_mb=cell.memory_mb + size_mb)
        else:
            apart.append(GuestCell(frozenset(), size_mb, host_cells, page_size))
    return [*cells.values(), *apart]


def _page_size(root: Element, guest_cell: int) -> int | None:
    pages = root.findall("memoryBacking/hugepages/page")
    if not pages and root.find("memoryBacking/hugepages") is not None:
        return None
    own = [page for page in pages if guest_cell in _set(page, "nodeset")]
    chosen = own or [page for page in pages if "nodeset" not in page.attrib]
    return int(chosen[0].attrib["size"]) if chosen else SMALL_PAGE_KB


def _set(element: Element | None, attribute: str) -> frozenset[int]:
    return parse_cpus("" if element is None else element.get(attribute, ""))


def _mb(kib: str) -> int:
    return -(-int(kib) // 1024)
