"""Usage covers all that a request can be refused for: resource classes, PCI devices and huge pages."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from scheduler_daemon.fleet.fleet import Fleet, ratio_keys_of, table_of
from scheduler_daemon.fleet.provider_use import Sharing, unplaced_on_children
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.layout import Layout, capacities_of, cell_pool, pages_pool, provider_pool
from scheduler_daemon.model.topology import Provider

COMMON_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")

Holding = tuple[str, int, int]  # a class, how much of it is used, and its capacity


@dataclass(frozen=True)
class Usage:
    capacity: int
    used: int

    @property
    def share(self) -> float:
        return self.used / max(self.capacity, 1)


def added_up(holdings: Iterable[Holding]) -> dict[str, Usage]:
    """Return the sums by class, the three common ones first."""
    sums = defaultdict[str, list[int]](lambda: [0, 0])
    for name, used, capacity in holdings:
        sums[name][0] += capacity
        sums[name][1] += used
    names = (*COMMON_CLASSES, *sorted(sums.keys() - COMMON_CLASSES))
    return {name: Usage(*sums[name]) for name in names if any(sums[name])}


def pages_class(size_kb: int) -> str:
    unit, letter = next(each for each in ((1024**2, "G"), (1024, "M"), (1, "K")) if not size_kb % each[0])
    return f"HUGE_PAGES:{size_kb // unit}{letter}"


class UsageReader:
    """This reads the usage of nodes and shared providers, for as long as the fleet does not change."""

    def __init__(self, fleet: Fleet) -> None:
        self._table = table = table_of(fleet)
        self._limits = {name: fleet.pool(name).limit for name, _ in ratio_keys_of(fleet)}
        providers = [each for aggregate in table.aggregates.values() for each in aggregate.providers]
        self.shared = _by_provider(table, providers) if providers else {}

    def of(self, rows: Iterable[int]) -> dict[str, Usage]:
        """Return the nodes' usage, with that of each shared provider that any of them draws on, once."""
        holdings, providers = list[Holding](), set[str]()
        for row in rows:
            holdings += self.own(row)
            providers.update(self._table.memberships[row].providers)
        return added_up((*holdings, *self.on_shared(providers)))

    def on_shared(self, providers: Iterable[str]) -> Iterator[Holding]:
        for provider in providers:
            yield from ((name, each.used, each.capacity) for name, each in self.shared[provider].items())

    def own(self, row: int) -> list[Holding]:
        """Return what a node and its parts hold. A class may come more than once."""
        table, limits = self._table, self._limits
        record, inventory, layout = table.records[row], table.inventories[row], table.layouts[row]
        found = [
            (name, record.used(name), limits[name].item(row) if name in limits else each.limit)
            for name, each in inventory.items()
            if each.total or name not in table.provided_classes
        ]
        if layout.cells or layout.pci_pools or layout.providers:
            for name, pools, capacity, page_kb in _parts_by_class(layout, "PCPU" in inventory):
                used = sum([record.parts.get(pool, 0) for pool in pools])
                used += 0 if name in inventory else record.used(name)  # reported without naming the child
                found.append((name, used * 1024 // page_kb if page_kb else used, capacity))
        return found


@lru_cache(maxsize=2048)
def _parts_by_class(layout: Layout, has_pcpu: bool) -> list[tuple[str, list[str], int, int]]:
    """Return each class with its pools, its capacity and, since the ledger counts pages in MB, their size."""
    pools, capacities = defaultdict[tuple[str, int], list[str]](list), Counter[str]()

    def add(name: str, pool: str, capacity: int, page_kb: int = 0) -> None:
        pools[name, page_kb].append(pool)
        capacities[name] += capacity

    for provider in layout.providers.values():
        for name, each in provider.inventory.items():
            add(name, provider_pool(provider.name, name, shared=False), each.limit)
    for pool, devices in layout.pci_pools.items():
        network = filter(None, [devices.tags.get("physical_network")])
        add(":".join(["PCI", devices.vendor_id, devices.product_id, *network]), pool, devices.count)
    has_pcpu |= "PCPU" in capacities
    for cell in layout.cells:
        if cell.dedicated_cpus and not has_pcpu:
            add("PCPU", cell_pool(cell.id, "pcpus"), len(cell.dedicated_cpus))
        for size in cell.huge_sizes:
            add(pages_class(size), pages_pool(cell.id, size), cell.pages_mb[size] * 1024 // size, size)
    return [(name, each, capacities[name], page_kb) for (name, page_kb), each in pools.items()]


def _by_provider(table: FleetTable, providers: list[Provider]) -> dict[str, dict[str, Usage]]:
    pools, found = shared_usage(table, providers), defaultdict[str, dict[str, Usage]](dict)
    for provider in providers:
        for name in provider.inventory:
            used, capacity = pools[provider_pool(provider.name, name, shared=True)]
            found[provider.name][name] = Usage(capacity, used)
    return {name: found[name] for name in sorted({each.name for each in providers})}


def part_usage(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    """Return the use and the limit of each pool in a node's own cells, devices and providers."""
    table = table_of(fleet)
    ratios = (fleet.cpu_allocation_ratio.item(row), fleet.ram_allocation_ratio.item(row))
    used = Counter(table.records[row].parts) + unplaced_on_children(table, row, {})
    return {pool: (used[pool], most) for pool, most in table.layouts[row].capacities(*ratios).items()}


def shared_usage(table: FleetTable, providers: Iterable[Provider]) -> dict[str, tuple[int, int]]:
    used = Counter(table.shared_use) + Counter(Sharing.of(table).unplaced(table))
    return {
        pool: (used[pool], most)
        for each in providers
        for pool, most in capacities_of(each, shared=True).items()
    }
