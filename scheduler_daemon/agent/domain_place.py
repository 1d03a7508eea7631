"""A domain's place among cells and PCI pools is None where libvirt does not tell."""

from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from scheduler_daemon.agent.domain_xml import Domain
from scheduler_daemon.model.layout import CellLayout, Layout
from scheduler_daemon.model.topology import SMALL_PAGE_KB, CellUse, DeviceUse, format_cpus

_USUAL_HUGE_PAGE_KB = 2048


def held_cpus(pins: Iterable[frozenset[int]], dedicated: frozenset[int]) -> frozenset[int]:
    """A thread that can run only on dedicated CPUs holds them all."""
    return frozenset(cpu for pin in pins if pin <= dedicated for cpu in pin)


def cell_uses(domain: Domain, layout: Layout, dedicated: frozenset[int]) -> list[CellUse] | None:
    if not layout.cells:
        return []
    if domain.cells is None:
        return None
    memory: Counter[tuple[int, int]] = Counter()  # by host cell and page size
    vcpus: Counter[int] = Counter()
    for guest in domain.cells:
        pins = [pin for vcpu, pin in enumerate(domain.pins) if vcpu in guest.vcpus]
        held = held_cpus(pins, dedicated)
        homes = [cell for cell in layout.cells if cell.id in guest.host_cells]
        homes = homes or [cell for cell in layout.cells if cell.dedicated_cpus & held]
        if not homes and guest.page_size != SMALL_PAGE_KB:
            homes = [cell for cell in layout.cells if _page_size(cell, guest.page_size) in cell.pages_mb]
            if not homes:
                return None
        floating = sum(not held_cpus([pin], dedicated) for pin in pins)
        for index, cell in enumerate(homes):
            memory[cell.id, _page_size(cell, guest.page_size)] += _share(guest.memory_mb, index, len(homes))
            vcpus[cell.id] += _share(floating, index, len(homes))
    held = held_cpus([*domain.pins, *domain.helper_pins], dedicated)
    uses = []
    for cell in layout.cells:
        pinned = format_cpus(held & cell.dedicated_cpus)
        sizes = sorted(size for home, size in memory if home == cell.id)
        for size in sizes or ([SMALL_PAGE_KB] if pinned else []):
            uses.append(
                CellUse(
                    cell=cell.id,
                    memory_mb=memory[cell.id, size],
                    vcpus=vcpus.pop(cell.id, 0),
                    pinned_cpus=pinned,
                    page_size=size,
                )
            )
            pinned = ""
    return uses


def device_uses(domain: Domain, layout: Layout) -> list[DeviceUse] | None:
    """A device of no pool is not the scheduler's to count."""
    if not layout.pci_pools:
        return []
    if domain.devices is None:
        return None
    counts: Counter[str] = Counter()
    for device in domain.devices:
        pools = {
            name: pool
            for name, pool in layout.pci_pools.items()
            if (pool.vendor_id.lower(), pool.product_id.lower()) == (device.vendor_id, device.product_id)
            and (None in (pool.numa_node, device.numa_node) or pool.numa_node == device.numa_node)
        }
        for key in ("dev_type", "numa_node"):
            same = {name: pool for name, pool in pools.items() if getattr(pool, key) == getattr(device, key)}
            pools = same or pools
        if len(pools) > 1:
            return None
        counts.update(pools.keys())
    if domain.unnamed_functions:
        functions = [name for name, pool in layout.pci_pools.items() if pool.dev_type in ("type-VF", "vdpa")]
        if len(functions) > 1:
            return None
        counts.update(functions * domain.unnamed_functions)
    return [
        structs.replace(DeviceUse(**structs.asdict(layout.pci_pools[name])), count=count)
        for name, count in sorted(counts.items())
    ]


def _page_size(cell: CellLayout, stated: int | None) -> int:
    return stated or min(cell.pages_mb.keys() - {SMALL_PAGE_KB}, default=_USUAL_HUGE_PAGE_KB)


def _share(amount: int, index: int, ways: int) -> int:
    return amount // ways + (index < amount % ways)
