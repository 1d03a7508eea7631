from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, fromstring


class DeviceSource(NamedTuple):
    """A domain names a device by its PCI address, its network interface or its vDPA character device."""

    kind: Literal["pci", "net", "vdpa"]
    name: str


@dataclass(frozen=True)
class Device:
    """A PCI device of the host. One that could not be looked up has no vendor."""

    vendor_id: str = ""
    product_id: str = ""
    dev_type: str = ""
    numa_node: int | None = None
    address: str = ""
    parent_address: str = ""  # of a virtual function's physical function
    related: tuple["Device", ...] = ()  # its physical function, or its virtual ones


def parse_device(xml: str, address: str) -> tuple[Device, list[str]]:
    """Return the device, and the addresses of those related to it."""
    root = fromstring(xml)
    vendor, product = (root.findall(f"capability/{key}")[0].attrib["id"] for key in ("vendor", "product"))
    roles = {
        each.get("type"): list(map(pci_address, each.iterfind("address")))
        for each in root.iterfind("capability/capability")
    }
    cell = root.find("capability/numa[@node]")
    kind = "VF" if "phys_function" in roles else "PF" if "virt_functions" in roles else "PCI"
    parents = roles.get("phys_function", [])
    device = Device(
        vendor_id=f"{int(vendor, 16):04x}",
        product_id=f"{int(product, 16):04x}",
        dev_type=f"type-{kind}",
        numa_node=None if cell is None else int(cell.attrib["node"]),
        address=address,
        parent_address=parents[0] if parents else "",
    )
    return device, parents or roles.get("virt_functions", [])


def parse_parent(xml: str) -> dict[DeviceSource, str]:
    """Return the PCI address under a network interface or a vDPA device, if there is one."""
    root = fromstring(xml)
    bus, *numbers = root.findtext("parent", "").split("_")
    if bus != "pci":
        return {}
    sources = [
        DeviceSource("net", root.findtext("capability[@type='net']/interface", "")),
        DeviceSource("vdpa", root.findtext("capability[@type='vdpa']/chardev", "")),
    ]
    return {source: "{}:{}:{}.{}".format(*numbers) for source in sources if source.name}


def pci_address(address: Element) -> str:
    numbers = (int(address.get(key, "0"), 16) for key in ("domain", "bus", "slot", "function"))
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*numbers)
