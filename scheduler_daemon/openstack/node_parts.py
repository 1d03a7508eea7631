import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from scheduler_daemon.fit.devices import device_use
from scheduler_daemon.formats.nova_objects import unwrap
from scheduler_daemon.model.layout import pci_pool
from scheduler_daemon.model.pages import with_pages, with_reserved_pages
from scheduler_daemon.model.topology import (
    SMALL_PAGE_KB,
    CellUse,
    DeviceUse,
    NumaCell,
    PciPool,
    format_cpus,
    parse_cpus,
)
from scheduler_daemon.openstack.cell_tables import Server


def numa_cells(packed: str | None) -> list[NumaCell]:
    return [_numa_cell(cell) for cell in _plain(packed).get("cells", ())]


def _numa_cell(cell: dict[str, Any]) -> NumaCell:
    pages, networks = cell.get("mempages", ()), cell.get("network_metadata", {})
    bare = NumaCell(
        id=cell["id"],
        memory_mb=cell["memory"],
        shared_cpus=format_cpus(cell.get("cpuset", ())),
        dedicated_cpus=format_cpus(cell.get("pcpuset", ())),
        siblings=[format_cpus(core) for core in sorted(map(sorted, cell.get("siblings", ()))) if core[1:]],
        socket=cell.get("socket"),
        physnets=sorted(networks.get("physnets", ())),
        tunneled=networks.get("tunneled", False),
    )
    return with_reserved_pages(
        with_pages(bare, {each["size_kb"]: each["total"] for each in pages}),
        {each["size_kb"]: each.get("reserved", 0) for each in pages},
    )


def claimed_topologies(server: Server, node: str) -> list[dict[str, Any]] | None:
    """Return what the compute has claimed on this node, or None if nothing yet. A resize in place has two."""
    context = _plain(server.migration_context)
    for move in server.moves:
        if move.id == context.get("migration_id") and node in (move.source, move.destination):
            ends = (("old_numa_topology", move.source), ("new_numa_topology", move.destination))
            return [context.get(name, {}) for name, where in ends if where == node]
    return [_plain(server.numa_topology)] if server.node == node else None


def cell_uses(topologies: Iterable[dict[str, Any]], cells: list[NumaCell]) -> list[CellUse]:
    by_id, uses = {cell.id: cell for cell in cells}, []
    for guest in (each for topology in topologies for each in topology.get("cells", ())):
        if not (cell := by_id.get(guest.get("id"))):
            continue
        pinned = {*guest.get("cpu_pinning_raw", {}).values(), *guest.get("cpuset_reserved", ())}
        if guest.get("cpu_thread_policy") == "isolate":
            pinned = pinned.union(*(core for core in map(parse_cpus, cell.siblings) if core & pinned))
        uses.append(
            CellUse(
                cell=cell.id,
                memory_mb=guest["memory"],
                vcpus=0 if guest.get("cpu_policy") == "dedicated" else len(guest.get("cpuset", ())),
                pinned_cpus=format_cpus(pinned),
                page_size=guest["pagesize"] if guest.get("pagesize") in cell.huge_pages else SMALL_PAGE_KB,
            )
        )
    return uses


def pci_state(packed: str | None, in_use: Iterable[Any]) -> tuple[list[PciPool], dict[str, list[DeviceUse]]]:
    """Return a node's pools and each instance's devices. Nova's pools count what is free, so use is added."""
    pools, counts = dict[str, PciPool](), Counter[str]()
    for pool in map(_free_pool, _plain(packed) or ()):
        pools[pci_pool(pool)] = pool
        counts[pci_pool(pool)] += pool.count
    held: dict[str, Counter[str]] = {}
    for device in in_use:
        pool = _pool_of(device, pools.values())
        pools[name := pci_pool(pool)] = pool
        counts[name] += 1
        held.setdefault(device.instance_uuid, Counter())[name] += 1
    uses = {
        uuid: [device_use(pools[name], taken[name]) for name in sorted(taken)] for uuid, taken in held.items()
    }
    return [structs.replace(pool, count=counts[name]) for name, pool in sorted(pools.items())], uses


def _free_pool(pool: dict[str, Any]) -> PciPool:
    tags = {key: value for key, value in pool.get("tags", {}).items() if value is not None}
    return PciPool(
        vendor_id=pool["vendor_id"],
        product_id=pool["product_id"],
        count=pool["count"],
        dev_type=tags.pop("dev_type", "type-PCI"),
        numa_node=pool.get("numa_node"),
        tags=tags,
    )


def _pool_of(device: Any, pools: Iterable[PciPool]) -> PciPool:
    """Nova forgets a pool, and so its tags, while all its devices are in use."""
    address = device.parent_addr or device.address
    kind = {name: getattr(device, name) for name in ("vendor_id", "product_id", "dev_type", "numa_node")}
    for pool in pools:
        if pool.tags.get("address", address) == address and kind.items() <= structs.asdict(pool).items():
            return pool
    return PciPool(**kind, count=0, tags={"address": address})


def _plain(packed: str | None) -> Any:
    return (unwrap(json.loads(packed), ()) if packed else None) or {}
