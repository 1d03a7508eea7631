"""Nova records an instance's flavor in its domain. libvirt does not check this text."""

import re
from collections import Counter
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from scheduler_daemon.fit.features import pmem_resources

_NOVA_NAMESPACES = "{http://openstack.org/xmlns/libvirt/nova/"  # a version follows


@dataclass(frozen=True)
class NovaFlavor:
    name: str = ""
    disk_gb: int | None = None
    custom_resources: Counter[str] = field(default_factory=Counter)


def nova_flavor(domain: Element) -> NovaFlavor | None:
    for instance in domain.iterfind("metadata/{*}instance"):
        if instance.tag.startswith(_NOVA_NAMESPACES) and (flavor := instance.find("{*}flavor")) is not None:
            on_volume = instance.find("{*}root[@type='image']") is None
            return NovaFlavor(
                flavor.get("name", "")[:255], _disk_gb(flavor, on_volume), _custom_resources(flavor)
            )
    return None


def _disk_gb(flavor: Element, on_volume: bool) -> int | None:
    sizes = [flavor.findtext(f"{{*}}{key}", "0").strip() for key in ("disk", "ephemeral", "swap")]
    if not all(map(_is_amount, sizes)):
        return None
    disk, ephemeral, swap_mb = map(int, sizes)
    return (0 if on_volume else disk) + ephemeral + -(-swap_mb // 1024)


def _custom_resources(flavor: Element) -> Counter[str]:
    specs = {each.get("name", ""): each.text or "" for each in flavor.iterfind("{*}extraSpecs/{*}extraSpec")}
    found = pmem_resources(specs)
    for key, value in specs.items():
        if (match := re.fullmatch(r"resources[\w-]*:(CUSTOM_\w+)", key)) and _is_amount(value.strip()):
            found[match[1]] += int(value)
    return found


def _is_amount(text: str) -> bool:
    return text.isdecimal() and len(text) < 9
