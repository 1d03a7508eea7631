"""These checks say what a rejected host is short of. They only explain; the filters decide."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from scheduler_daemon.fit.assignment import provided
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fit.device_requests import DeviceRequest
from scheduler_daemon.fit.devices import Devices, DeviceStock, describe_devices
from scheduler_daemon.fit.guest import Guest
from scheduler_daemon.fit.guest_cells import LARGE_PAGES
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.provider_use import Sharing, unplaced_on_children
from scheduler_daemon.fleet.usage import COMMON_CLASSES, pages_class
from scheduler_daemon.model.layout import Layout, cell_pool, pages_pool, provider_pool
from scheduler_daemon.rules.request import Request

_SMALLEST_HUGE_KB = 2048
_MOST_DEVICE_KINDS = 8


class Shortage(NamedTuple):
    name: str  # a resource class, or the like for devices and pages
    cause: str  # what follows a count of hosts in NoValidHost
    equipped: Mask  # the hosts that have any of it, free or not
    has_room: Mask

    @property
    def reason(self) -> str:
        """This says the same of one host."""
        return self.cause.replace("lack", "lacks", 1)


def shortages(fleet: Fleet, request: Request) -> Iterator[Shortage]:
    """Yield a check of each thing asked for. Scarce things come first, since more memory would not help."""
    demand, guest = request.demand, request.demand.guest or Guest()
    for devices in guest.devices[:_MOST_DEVICE_KINDS]:
        yield _devices(fleet, request, devices)
    yield from (_resource(fleet, request, name) for name in demand.total if name not in COMMON_CLASSES)
    yield from (_pages(fleet, request, size, mb) for size, mb in _huge_pages(guest).items())
    if pinned := _pinned(guest):
        yield _dedicated_cpus(fleet, request, pinned)
    yield from (_resource(fleet, request, name) for name in demand.total if name in COMMON_CLASSES)


def count_by_cause(rejected: Mask, checks: Iterator[tuple[str, Mask]], otherwise: str) -> dict[str, int]:
    """Count each host under the first check that it fails."""
    counts: dict[str, int] = {}
    for cause, passes in checks:
        counts[cause] = counts.get(cause, 0) + int(np.count_nonzero(rejected & ~passes))
        if not (rejected := rejected & passes).any():
            return counts
    return counts | {otherwise: int(np.count_nonzero(rejected))}


def count_by_shortage(fleet: Fleet, request: Request, rejected: Mask, otherwise: str) -> dict[str, int]:
    checks = ((each.cause, each.has_room) for each in shortages(fleet, request))
    return count_by_cause(rejected, checks, otherwise)


def parts_asked(demand: Demand) -> list[str]:
    """Name what an instance needs that no resource class counts."""
    guest = demand.guest or Guest()
    pages = (f"{mb} MB in {_pages_named(size)}" for size, mb in _huge_pages(guest).items())
    return [*map(describe_devices, guest.devices), *pages]


def extra_needed(
    fleet: Fleet, request: Request, resource_class: str, asked: int | None = None
) -> Column | int:
    """Return how much more of a class each host must give: less, where the instance already runs."""
    asked = request.demand.resources.get(resource_class, 0) if asked is None else asked
    if not (held := request.held_already(resource_class)):
        return asked
    needed = np.full(len(fleet), asked)
    for row, amount in held.items():
        needed[row] = max(asked - amount, 0)
    return needed


def node_has_room(fleet: Fleet, request: Request, name: str, asked: int) -> Mask:
    """Return where the node's own inventory can give the amount."""
    pool, needed = fleet.pool(name), extra_needed(fleet, request, name, asked)
    if isinstance(needed, int):
        return pool.has_room_for(asked)
    # Taking nothing more is fine even on a host that is over its limit.
    return np.asarray(((pool.free >= needed) | (needed == 0)) & pool.takes_in_one_piece(asked))


def free_on_children(fleet: Fleet, request: Request, name: str, *, on_one: bool = False) -> Column:
    """Return how much of a class each node's children have free together, or the emptiest alone."""
    table = table_of(fleet)

    def measure(layout: Layout, row: int) -> int:
        used, unplaced, free = table.records[row].parts, unplaced_on_children(table, row, {}), [0]
        for child in (each for each in layout.providers.values() if name in each.inventory):
            pool = provider_pool(child.name, name, shared=False)
            free.append(max(child.inventory[name].limit - used.get(pool, 0) - unplaced[pool], 0))
        return max(free) if on_one else sum(free)

    equipped = table.layouts.map(
        ("on children", name),
        lambda layout: any(name in each.inventory for each in layout.providers.values()),
    )
    return _measured(fleet, request, ("children", name, on_one), equipped, measure)


def _resource(fleet: Fleet, request: Request, name: str) -> Shortage:
    demand, table = request.demand, table_of(fleet)
    groups = (
        [demand.resources, *(dict(each.resources) for each in demand.numbered.groups)]
        if demand.numbered
        else [demand.resources]
    )
    largest, total = max(group.get(name, 0) for group in groups), demand.total[name]
    equipped, has_room = fleet.pool(name).total > 0, node_has_room(fleet, request, name, largest)
    free = np.maximum(fleet.pool(name).free, 0)
    if (elsewhere := provided(fleet, name)) is not None:
        equipped = equipped | elsewhere
        has_room = has_room | (free_on_children(fleet, request, name, on_one=True) >= largest)
    if total > largest:
        free = free + free_on_children(fleet, request, name)
        has_room = has_room & ((free >= total) | _own_nodes(fleet, request))
    if elsewhere is not None:
        has_room = has_room | (elsewhere & _own_nodes(fleet, request))
        if shared := Sharing.of(table).pools.get(name):
            has_room = has_room | shared.hosts_with_room(table, largest)
    if demand.without_pcpu and name in ("VCPU", "PCPU"):
        has_pcpu = fleet.pool("PCPU").total > 0
        as_vcpus = node_has_room(fleet, request, "VCPU", demand.without_pcpu["VCPU"])
        equipped, has_room = equipped | ~has_pcpu, np.where(has_pcpu, has_room, as_vcpus)
    return Shortage(name, f"lack {name} (asked {total})", equipped, has_room)


def _devices(fleet: Fleet, request: Request, devices: DeviceRequest) -> Shortage:
    table = table_of(fleet)

    def can_give(layout: Layout, used: Mapping[str, int]) -> bool:
        return bool(layout.pci_pools) and isinstance(DeviceStock((devices,), layout, used).take(), Devices)

    equipped = table.layouts.map(("has devices", devices), lambda layout: can_give(layout, {}))
    fits = _measured(
        fleet, request, devices, equipped, lambda layout, row: can_give(layout, table.records[row].parts)
    )
    # A port's request is not named, since its tags describe the operator's networks.
    asked = f"{devices.count} of {devices.alias}" if devices.alias else devices.count
    return Shortage(
        f"PCI:{devices.alias}" if devices.alias else "PCI",
        f"lack free PCI devices (asked {asked})",
        equipped,
        (fits > 0) | (equipped & _own_nodes(fleet, request)),
    )


def _pages(fleet: Fleet, request: Request, wanted: int, memory_mb: int) -> Shortage:
    def pools(layout: Layout) -> dict[str, int]:
        return {
            pages_pool(cell.id, size): cell.pages_mb[size]
            for cell in layout.cells
            for size in cell.huge_sizes
            if wanted in (size, LARGE_PAGES)
        }

    name = "HUGE_PAGES" if wanted == LARGE_PAGES else pages_class(wanted)
    cause = f"lack free {_pages_named(wanted)} (asked {memory_mb} MB)"
    return _in_cells(fleet, request, name, cause, pools, memory_mb)


def _dedicated_cpus(fleet: Fleet, request: Request, count: int) -> Shortage:
    def pools(layout: Layout) -> dict[str, int]:
        return {cell_pool(cell.id, "pcpus"): len(cell.dedicated_cpus) for cell in layout.cells}

    return _in_cells(fleet, request, "PCPU", f"lack free dedicated CPUs (asked {count})", pools, count)


def _in_cells(
    fleet: Fleet,
    request: Request,
    name: str,
    cause: str,
    pools: Callable[[Layout], dict[str, int]],
    asked: int,
) -> Shortage:
    table = table_of(fleet)

    def measure(layout: Layout, row: int) -> int:
        used = table.records[row].parts
        return sum(max(most - used.get(pool, 0), 0) for pool, most in pools(layout).items())

    equipped = table.layouts.map(("in cells", name), lambda layout: any(pools(layout).values()))
    free = _measured(fleet, request, ("cells", name), equipped, measure)
    return Shortage(name, cause, equipped, (free >= asked) | (equipped & _own_nodes(fleet, request)))


def _measured(
    fleet: Fleet, request: Request, key: Hashable, hosts: Mask, measure: Callable[[Layout, int], int]
) -> Column:
    """Return a number for each of `hosts` and 0 for the others, measuring only those that have changed."""
    table = table_of(fleet)

    def formula(at: Rows | slice) -> Column:
        rows = np.arange(len(hosts))[at]
        values = np.zeros(len(rows), np.int64)
        for index in hosts[at].nonzero()[0].tolist():
            request.check_deadline()
            values[index] = measure(table.layouts[rows.item(index)], rows.item(index))
        return values

    return table.cache.column(("shortage", key), formula)


def _own_nodes(fleet: Fleet, request: Request) -> Mask:
    """There the parts that the instance holds count as free, which only the filters' searches work out."""
    return fleet.mask_of(request.own_holdings())


def _huge_pages(guest: Guest) -> dict[int, int]:
    memory_mb: dict[int, int] = {}  # by size
    for cell in guest.cells:
        if (size := cell.page_size) and (size == LARGE_PAGES or size >= _SMALLEST_HUGE_KB):
            memory_mb[size] = memory_mb.get(size, 0) + cell.memory_mb
    return memory_mb


def _pinned(guest: Guest) -> int:
    return sum(cell.pinned + cell.emulator for cell in guest.cells)


def _pages_named(size: int) -> str:
    return "huge pages" if size == LARGE_PAGES else f"{pages_class(size).partition(':')[2]} huge pages"
