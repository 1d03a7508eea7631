from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from scheduler_daemon.fit.cell_search import CellSearch
from scheduler_daemon.fit.device_requests import DeviceRequest
from scheduler_daemon.fit.devices import (
    Allocate,
    Devices,
    DeviceStock,
    describe_devices,
    device_use,
    free_by_cell,
)
from scheduler_daemon.fit.guest import Guest
from scheduler_daemon.fit.guest_cells import ANY_PAGES, LARGE_PAGES, SMALL_PAGES, GuestCell
from scheduler_daemon.fit.host_cell import HostCell, host_cells
from scheduler_daemon.fit.providers import Allocation
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.topology import CellUse, DeviceUse

_PAGE_KINDS = {SMALL_PAGES: "small pages", LARGE_PAGES: "huge pages", ANY_PAGES: "pages of one size"}
_THREAD_PHRASES = {"require": " on sibling threads", "isolate": " on cores without threads"}


class GuestPlace(Struct, frozen=True):
    numa: list[CellUse]
    pci_devices: list[DeviceUse]
    limits: dict[str, int]  # the most that each pool it takes from may hold
    allocation: Allocation | None = None  # of the whole instance, if its devices are tracked in Placement


class Misfit(Struct, frozen=True):
    kind: Literal["numa", "pci"]  # pci: the devices are lacking, whichever cells it were given
    reason: str


def place_guest(
    guest: Guest,
    layout: Layout,
    used: Mapping[str, int],
    cpu_ratio: float,
    ram_ratio: float,
    pack: bool,
    allocate: Allocate | None = None,
) -> GuestPlace | Misfit:
    """`used` is by the ledger's pool names. `pack` prefers the fullest cells to the emptiest."""
    stock = DeviceStock(guest.devices, layout, used, allocate) if guest.devices else None
    devices = stock.take() if stock else Devices({})
    if isinstance(devices, DeviceRequest):
        return _lacks_devices(devices)
    numa: list[CellUse] = []
    limits: dict[str, int] = {}
    if guest.cells:
        if len(layout.cells) < len(guest.cells):
            return Misfit("numa", f"has {_counted(len(layout.cells), 'NUMA cell')}, needs {len(guest.cells)}")
        ratios = cpu_ratio, ram_ratio
        search = CellSearch(guest, _in_order(guest, layout, used, pack), used, ratios, stock)
        if not search.run():
            return Misfit("numa", _obstacle(search))
        for wanted, cell, page_size in zip(guest.cells, search.chosen, search.page_sizes, strict=True):
            numa.append(cell.take(wanted, page_size, used, ratios, limits))
        devices = search.devices
    uses = []
    for name, count in devices.counts.items():
        pool = layout.pci_pools[name]
        limits[name] = pool.count
        uses.append(device_use(pool, count))
    return GuestPlace(numa, uses, limits, devices.allocation)


def _in_order(guest: Guest, layout: Layout, used: Mapping[str, int], pack: bool) -> list[HostCell]:
    """Sort by free devices, which draw those who need some and repel the rest; then by CPUs and memory."""
    cells = host_cells(layout)
    if len(cells) == len(guest.cells):
        return cells
    devices = free_by_cell(layout, used)
    device_sign, sign = -1 if guest.devices else 1, 1 if pack else -1
    pins = guest.cells[0].cpu_policy != "shared"

    def rank(cell: HostCell) -> tuple[int, int, int]:
        cpus = cell.dedicated - used.get(cell.pcpus_pool, 0) if pins else -used.get(cell.vcpus_pool, 0)
        # Nova's hosts count reserved memory as free here, and the guess should be the cell that they choose.
        memory_mb = cell.memory_mb + cell.layout.reserved_mb - used.get(cell.memory_pool, 0)
        return device_sign * devices.get(cell.id, 0), sign * cpus, sign * memory_mb

    return sorted(cells, key=rank)


def _obstacle(search: CellSearch) -> str:
    guest = search.guest
    for index, wanted in enumerate(guest.cells):
        if not any(search.fits(index, cell) for cell in search.cells):
            return f"no NUMA cell has {_describe_cell(wanted, search.page_sizes[index])}"
    if search.gave_up:
        return "too many sets of NUMA cells to try for its devices and networks"
    if not (search.networks or guest.devices) or not search.can_match():
        if len({(cell.shared, cell.pinned, cell.memory_mb) for cell in guest.cells}) > 1:
            return f"no {len(guest.cells)} NUMA cells have room for its {len(guest.cells)} unequal cells"
        wanted = guest.cells[-1]
        return (
            f"fewer than {len(guest.cells)} NUMA cells have {_describe_cell(wanted, search.page_sizes[-1])}"
        )
    far = [describe_devices(request) for request in guest.devices[:3]]
    if search.networks:
        far.append("its networks")
    return f"the NUMA cells with room are not near {' and '.join(far)}"


@lru_cache(maxsize=256)
def _lacks_devices(request: DeviceRequest) -> Misfit:
    return Misfit("pci", f"lacks {describe_devices(request)}")


@lru_cache(maxsize=256)
def _describe_cell(cell: GuestCell, page_size: int | None) -> str:
    needs = []
    if dedicated := cell.pinned + cell.emulator:
        needs.append(_counted(dedicated, "free dedicated CPU") + _THREAD_PHRASES.get(cell.thread_policy, ""))
    if cell.shared:
        needs.append(f"room for {_counted(cell.shared, 'shared vCPU')}")
    pages = f" in {_PAGE_KINDS.get(page_size) or _describe_pages(page_size)}" if page_size else ""
    return " and ".join([*needs, f"{cell.memory_mb} MB{pages}"])


def _describe_pages(size_kb: int) -> str:
    unit, name = next(each for each in ((1024**2, "GB"), (1024, "MB"), (1, "KB")) if not size_kb % each[0])
    return f"{size_kb // unit} {name} pages"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
