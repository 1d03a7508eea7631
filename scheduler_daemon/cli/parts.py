from collections.abc import Iterator

from scheduler_daemon.cli.output import Coloured, amount, amounts, usage
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.usage import part_usage, shared_usage
from scheduler_daemon.model.layout import cell_pool, pages_pool, provider_pool
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.topology import SMALL_PAGE_KB


def usage_by_pool(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    return part_usage(fleet, row) | shared_usage(
        table_of(fleet), table_of(fleet).memberships[row].providers.values()
    )


def part_rows(fleet: Fleet, row: int) -> Iterator[tuple[str, str, Coloured | str]]:
    table, pools = table_of(fleet), usage_by_pool(fleet, row)
    layout = table.layouts[row]
    for cell in layout.cells:
        for what, title, unit in (
            ("memory", "memory", "MEMORY_MB"),
            ("vcpus", "shared vCPUs", ""),
            ("pcpus", "pinned CPUs", ""),
        ):
            if any(figures := pools[cell_pool(cell.id, what)]):
                yield f"Cell {cell.id}", title, usage(unit, *figures)
        for size in sorted(cell.pages_mb.keys() - {SMALL_PAGE_KB}):
            yield (
                f"Cell {cell.id}",
                f"{_page(size)} pages",
                usage("MEMORY_MB", *pools[pages_pool(cell.id, size)]),
            )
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
