from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, fromstring

from scheduler_daemon.model.topology import SMALL_PAGE_KB, DeviceUse, parse_cpus

_NOVA_NAMESPACES = "{http://openstack.org/xmlns/libvirt/nova/"  # a version follows


@dataclass(frozen=True)
class GuestCell:
    vcpus: frozenset[int]
    memory_mb: int
    host_cells: frozenset[int]  # those that its memory is bound to, if any
    page_size: int | None  # None: huge, of the host's default size


@dataclass(frozen=True)
class Domain:
    memory_mb: int
    pins: list[frozenset[int]]  # for each vCPU, the host CPUs that it may use; empty for any
    helper_pins: list[frozenset[int]] = field(default_factory=list)  # of its emulator and I/O threads
    cells: list[GuestCell] | None = None  # None, here and below: not known
    devices: list[DeviceUse] | None = None
    disk_gb: int | None = None
    flavor: str = ""
    mediated_devices: int = 0
    unnamed_functions: int = 0  # virtual functions that it has through macvtap or vDPA, with no PCI address
    device_names: list[str] = field(default_factory=list)  # as libvirt's node devices
    disk_targets: list[str] = field(default_factory=list)  # of disks that are files


def parse_domain(xml: str) -> Domain:
    """libvirt writes every size in KiB, whatever unit the domain was defined in."""
    root = fromstring(xml)
    count, memory_mb = int(root.findtext("vcpu", "")), _mb(root.findtext("memory", ""))
    pins = {int(pin.attrib["vcpu"]): _set(pin, "cpuset") for pin in root.iterfind("cputune/vcpupin")}
    helpers = [*root.iterfind("cputune/emulatorpin"), *root.iterfind("cputune/iothreadpin")]
    addresses = [
        *root.iterfind("devices/hostdev[@type='pci']/source/address"),
        *root.iterfind("devices/interface[@type='hostdev']/source/address[@type='pci']"),
    ]
    flavor, disk_gb = _nova_flavor(root)
    return Domain(
        memory_mb,
        [pins.get(vcpu) or _set(root.find("vcpu"), "cpuset") for vcpu in range(count)],
        [_set(pin, "cpuset") for pin in helpers],
        _cells(root, count, memory_mb),
        disk_gb=disk_gb,
        flavor=flavor,
        mediated_devices=len(root.findall("devices/hostdev[@type='mdev']")),
        unnamed_functions=len(root.findall("devices/interface[@type='direct']/source[@mode='passthrough']"))
        + len(root.findall("devices/interface[@type='vdpa']")),
        device_names=sorted(set(map(_device_name, addresses))),
        disk_targets=[
            target.attrib["dev"]
            for target in root.iterfind("devices/disk[@type='file'][@device='disk']/target")
        ],
    )


def parse_device(xml: str) -> DeviceUse:
    root = fromstring(xml)
    vendor, product = (root.findall(f"capability/{key}")[0].attrib["id"] for key in ("vendor", "product"))
    roles = {each.get("type") for each in root.iterfind("capability/capability")}
    cell = root.find("capability/numa[@node]")
    kind = "VF" if "phys_function" in roles else "PF" if "virt_functions" in roles else "PCI"
    return DeviceUse(
        vendor_id=f"{int(vendor, 16):04x}",
        product_id=f"{int(product, 16):04x}",
        dev_type=f"type-{kind}",
        numa_node=None if cell is None else int(cell.attrib["node"]),
    )


def _cells(root: Element, vcpus: int, memory_mb: int) -> list[GuestCell]:
    stated = {
        int(cell.attrib["id"]): (_set(cell, "cpus"), _mb(cell.attrib["memory"]))
        for cell in root.iterfind("cpu/numa/cell")
    }
    return [
        GuestCell(
            cpus,
            memory,
            _set(root.find(f"numatune/memnode[@cellid='{number}']"), "nodeset")
            or _set(root.find("numatune/memory"), "nodeset"),
            _page_size(root, number),
        )
        for number, (cpus, memory) in (stated or {0: (frozenset(range(vcpus)), memory_mb)}).items()
    ]


def _page_size(root: Element, guest_cell: int) -> int | None:
    pages = root.findall("memoryBacking/hugepages/page")
    if not pages and root.find("memoryBacking/hugepages") is not None:
        return None
    own = [page for page in pages if guest_cell in _set(page, "nodeset")]
    chosen = own or [page for page in pages if "nodeset" not in page.attrib]
    return int(chosen[0].attrib["size"]) if chosen else SMALL_PAGE_KB


def _nova_flavor(root: Element) -> tuple[str, int | None]:
    for instance in root.iterfind("metadata/{*}instance"):
        if instance.tag.startswith(_NOVA_NAMESPACES) and (flavor := instance.find("{*}flavor")) is not None:
            sizes = [flavor.findtext(f"{{*}}{key}", "0").strip() for key in ("disk", "ephemeral", "swap")]
            name = flavor.get("name", "")[:255]
            if not all(size.isdecimal() and len(size) < 9 for size in sizes):
                return name, None  # libvirt does not check metadata
            disk, ephemeral, swap_mb = map(int, sizes)
            on_volume = instance.find("{*}root[@type='image']") is None
            return name, (0 if on_volume else disk) + ephemeral + -(-swap_mb // 1024)
    return "", None


def _device_name(address: Element) -> str:
    numbers = (int(address.get(key, "0"), 16) for key in ("domain", "bus", "slot", "function"))
    return "pci_{:04x}_{:02x}_{:02x}_{:x}".format(*numbers)


def _set(element: Element | None, attribute: str) -> frozenset[int]:
    return parse_cpus("" if element is None else element.get(attribute, ""))


def _mb(kib: str) -> int:
    return -(-int(kib) // 1024)
