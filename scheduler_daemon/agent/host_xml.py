from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

from scheduler_daemon.model.pages import with_pages
from scheduler_daemon.model.topology import NumaCell, format_cpus, parse_cpus


@dataclass(frozen=True)
class Capabilities:
    cpus: frozenset[int]  # those online
    cells: list[NumaCell]  # with every CPU shared, online or not
    cpu_info: dict[str, Any]
    supported_instances: list[list[str]]


def parse_capabilities(xml: str, cpu_count: int, expand: Callable[[str], str]) -> Capabilities:
    """Capabilities name only the features that the CPU's model lacks; `expand` gives its XML with all."""
    root = fromstring(xml)
    cells = [_cell(cell) for cell in root.iterfind("host/topology/cells/cell")]
    cpus = frozenset(
        int(cpu.attrib["id"]) for cpu in root.iterfind("host/topology/cells/cell/cpus/cpu[@siblings]")
    )
    cpu = root.find("host/cpu")
    guests = {
        (arch.attrib["name"], domain.attrib["type"], guest.findtext("os_type") or "hvm")
        for guest in root.iterfind("guest")
        for arch in guest.iterfind("arch")
        for domain in arch.iterfind("domain")
    }
    return Capabilities(
        cpus or frozenset(range(cpu_count)),
        cells,
        {} if cpu is None else _cpu_info(cpu, len(cells), expand),
        [list(guest) for guest in sorted(guests)],
    )


def cpu_features(cpu: Element) -> frozenset[str]:
    required = (each for each in cpu.iterfind("feature") if each.get("policy", "require") == "require")
    return frozenset(each.attrib["name"] for each in required)


def _cell(cell: Element) -> NumaCell:
    online = [cpu for cpu in cell.iterfind("cpus/cpu") if "siblings" in cpu.attrib]
    cores = {parse_cpus(cpu.attrib["siblings"]) for cpu in online}
    sockets = {int(cpu.get("socket_id", -1)) for cpu in online}
    pages = {int(each.attrib["size"]): int(each.text or 0) for each in cell.iterfind("pages")}
    bare = NumaCell(
        id=int(cell.attrib["id"]),
        memory_mb=int(cell.findtext("memory") or 0) // 1024,
        shared_cpus=format_cpus(int(cpu.attrib["id"]) for cpu in cell.iterfind("cpus/cpu")),
        siblings=[format_cpus(core) for core in sorted(cores, key=sorted) if len(core) > 1],
        socket=min(sockets) if len(sockets) == 1 and min(sockets) >= 0 else None,
    )
    return with_pages(bare, {size: count for size, count in pages.items() if count or size == min(pages)})


def _cpu_info(cpu: Element, cells: int, expand: Callable[[str], str]) -> dict[str, Any]:
    info: dict[str, Any] = {key: text for key in ("arch", "model", "vendor") if (text := cpu.findtext(key))}
    forms = [cpu, fromstring(expand(tostring(cpu, "unicode")))] if "model" in info else [cpu]
    info["features"] = sorted(frozenset[str]().union(*map(cpu_features, forms)))
    if (address := cpu.find("maxphysaddr[@bits]")) is not None:
        info["maxphysaddr"] = {"mode": address.get("mode"), "bits": int(address.attrib["bits"])}
    if (topology := cpu.find("topology")) is not None:
        counts = {key: int(topology.get(key, 1)) for key in ("sockets", "cores", "threads")}
        info["topology"] = {"cells": cells or 1, **counts}
    return info
