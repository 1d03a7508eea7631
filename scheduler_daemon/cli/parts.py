from collections.abc import Iterator, Mapping

from scheduler_daemon.cli.output import amount, amounts, usage
from scheduler_daemon.cli.tables import Coloured
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.usage import part_usage, shared_usage
from scheduler_daemon.model.layout import CellLayout, cell_pool, pages_pool, provider_pool
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.topology import SMALL_PAGE_KB, format_cpus


def usage_by_pool(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    return part_usage(fleet, row) | shared_usage(
        table_of(fleet), table_of(fleet).memberships[row].providers.values()
    )


def part_rows(fleet: Fleet, row: int) -> Iterator[tuple[str, str, Coloured | str]]:
    table, pools = table_of(fleet), usage_by_pool(fleet, row)
    layout = table.layouts[row]
    for cell in layout.cells:
        for title, shown in _cell_rows(cell, pools, table.records[row].parts):
            yield f"Cell {cell.id}", title, shown
    for name, pool in layout.pci_pools.items():
        traits = [
            pool.dev_type,
            *[f"cell {pool.numa_node}"] * (pool.numa_node is not None),
            *map("=".join, pool.tags.items()),
        ]
        yield f"PCI {pool.vendor_id}:{pool.product_id}", ", ".join(traits), usage("", *pools[name])
    for providers, shared in ((layout.providers, False), (table.memberships[row].providers, True)):
        for provider in providers.values():
            for name in provider.inventory:
                figures = pools[provider_pool(provider.name, name, shared=shared)]
                yield (
                    provider.name + " (shared)" * shared,
                    " ".join([name, *provider.traits]),
                    usage(name, *figures),
                )


def _cell_rows(
    cell: CellLayout, pools: Mapping[str, tuple[int, int]], used: Mapping[str, int]
) -> Iterator[tuple[str, Coloured | str]]:
    for what, title, unit in (
        ("memory", "memory", "MEMORY_MB"),
        ("vcpus", "shared vCPUs", ""),
        ("pcpus", "pinned CPUs", ""),
    ):
        if any(figures := pools[cell_pool(cell.id, what)]):
            yield title, usage(unit, *figures)
    if cell.huge_sizes or cell.page_size != SMALL_PAGE_KB:
        for size, most in cell.pages_mb.items():
            held = used.get(pages_pool(cell.id, cell.stored_size(size)), 0)
            yield f"{_page(size)} pages", usage("MEMORY_MB", held, most)
    if cell.reserved_mb:
        yield "reserved memory", amount("MEMORY_MB", cell.reserved_mb)
    if cell.offline_cpus:
        yield "offline CPUs", format_cpus(cell.offline_cpus)


def place_of(instance: Instance) -> str:
    parts = []
    for use in instance.numa or ():
        held = [
            *[f"CPUs {use.pinned_cpus}"] * bool(use.pinned_cpus),
            *[f"{use.vcpus} shared vCPUs"] * bool(use.vcpus),
            amount("MEMORY_MB", use.memory_mb)
            + f" in {_page(use.page_size)} pages" * (use.page_size != SMALL_PAGE_KB),
        ]
        parts.append(f"cell {use.cell}: {', '.join(held)}")
    for devices in instance.pci_devices or ():
        cell = f" in cell {devices.numa_node}" * (devices.numa_node is not None)
        parts.append(f"{devices.count} of PCI {devices.vendor_id}:{devices.product_id}{cell}")
    parts += [f"{name}: {amounts(resources)}" for name, resources in (instance.allocations or {}).items()]
    return "; ".join(parts)


def _page(size_kb: int) -> str:
    return amount("MEMORY_MB", size_kb / 1024) if size_kb >= 1024 else f"{size_kb}K"
