"""The store counts and guards a node's parts as pools."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import json, structs, to_builtins

from scheduler_daemon.model.ledger import INSTANCE_POOL
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.topology import SMALL_PAGE_KB, DeviceUse, NumaCell, PciPool, Provider, parse_cpus

# Stored data holds these names. Each has a colon, which no resource class has.
SHARED = "shared:"


def is_part(pool: str) -> bool:
    return ":" in pool


def cell_pool(cell: int, what: str) -> str:
    """`what` is memory (MB), vcpus or pcpus."""
    return f"numa:{cell}:{what}"


def pages_pool(cell: int, size_kb: int) -> str:
    """Return the name of a cell's pool of pages, which counts MB and not pages."""
    return f"numa:{cell}:pages{size_kb}"


def cpu_pool(cpu: int) -> str:
    return f"numa:cpu{cpu}"


def pci_pool(pool: PciPool) -> str:
    tags = hashlib.blake2b(json.encode(pool.tags, order="deterministic"), digest_size=6).hexdigest()
    return f"pci:{pool.vendor_id}:{pool.product_id}:{pool.dev_type}:{pool.numa_node}:{tags}"


def provider_pool(name: str, resource_class: str, *, shared: bool) -> str:
    return f"{SHARED if shared else 'child:'}{name}:{resource_class}"


@dataclass(frozen=True, slots=True, eq=False)
class CellLayout:
    id: int
    memory_mb: int  # less what is reserved, as in pages_mb
    reserved_mb: int
    shared_cpus: frozenset[int]
    dedicated_cpus: frozenset[int]
    offline_cpus: frozenset[int]
    cores: tuple[frozenset[int], ...]  # the dedicated CPUs, by core
    threads: int  # of its largest core
    page_size: int  # of its ordinary pages
    pages_mb: dict[int, int]  # by size in KiB, rising from the ordinary one
    socket: int | None
    physnets: frozenset[str]
    tunneled: bool

    @property
    def huge_sizes(self) -> list[int]:
        return [size for size in self.pages_mb if size != self.page_size]

    def stored_size(self, size_kb: int) -> int:
        """Return the size under which use is stored, which is the same for every ordinary page."""
        return SMALL_PAGE_KB if size_kb == self.page_size else size_kb


class Layout:
    """Nodes with the same parts share one layout."""

    def __init__(
        self,
        numa: Sequence[NumaCell] = (),
        pci_pools: Sequence[PciPool] = (),
        providers: Sequence[Provider] = (),
    ) -> None:
        self.cells = tuple(map(_cell_layout, numa))
        self.pci_pools: dict[str, PciPool] = {}  # by the ledger's name
        for pool in pci_pools:
            twin = self.pci_pools.get(name := pci_pool(pool))
            self.pci_pools[name] = structs.replace(pool, count=pool.count + twin.count) if twin else pool
        self.providers = {each.name: each for each in providers}

    @classmethod
    def of(cls, node: Node) -> "Layout":
        return cls(node.numa, node.pci_pools, node.providers)

    def capacities(self, cpu_ratio: float, ram_ratio: float) -> dict[str, int]:
        most = {name: pool.count for name, pool in self.pci_pools.items()}
        for cell in self.cells:
            most[cell_pool(cell.id, "memory")] = int(cell.memory_mb * max(ram_ratio, 1))
            most[cell_pool(cell.id, "vcpus")] = int(len(cell.shared_cpus) * cpu_ratio)
            most[cell_pool(cell.id, "pcpus")] = len(cell.dedicated_cpus)
            most |= {pages_pool(cell.id, size): cell.pages_mb[size] for size in cell.huge_sizes}
        for provider in self.providers.values():
            most |= capacities_of(provider, shared=False)
        return most

    def parts_of(self, instance: Instance) -> dict[str, int]:
        """Return what a place adds to `resources`. What a provider gives comes off the node's own class."""
        parts: Counter[str] = Counter()
        for use in instance.numa or ():
            if not (cell := next((each for each in self.cells if each.id == use.cell), None)):
                raise ValueError(
                    f"the instance {instance.uuid} is in the NUMA cell {use.cell}, which its node lacks"
                )
            pinned = parse_cpus(use.pinned_cpus)
            parts.update(
                {
                    cell_pool(use.cell, "memory"): use.memory_mb,
                    pages_pool(use.cell, cell.stored_size(use.page_size)): use.memory_mb,
                }
            )
            parts.update({cell_pool(use.cell, "vcpus"): use.vcpus, cell_pool(use.cell, "pcpus"): len(pinned)})
            parts.update(map(cpu_pool, pinned))
        for devices in instance.pci_devices or ():
            parts[self._pool_of(instance, devices)] += devices.count
        for name, resources in (instance.allocations or {}).items():
            for resource_class, amount in resources.items():
                is_child = name in self.providers and resource_class in self.providers[name].inventory
                parts[provider_pool(name, resource_class, shared=not is_child)] += amount
                parts[resource_class] -= amount
                if -parts[resource_class] > instance.resources.get(resource_class, 0):
                    raise ValueError(f"the allocations of {instance.uuid} exceed its {resource_class}")
        return {pool: amount for pool, amount in parts.items() if amount}

    def within(self, instance: Instance) -> Instance:
        """A stored guess can outlive what it names. As in nodes.lua, devices move to the first like pool."""
        if not (instance.numa or instance.pci_devices):
            return instance
        numa, devices = instance.numa, []
        if not {use.cell for use in numa or ()} <= {cell.id for cell in self.cells}:
            numa = None
        for use in instance.pci_devices or ():
            try:
                self._pool_of(instance, use)
                devices.append(use)
            except ValueError:
                like = [
                    pool
                    for name, pool in self.pci_pools.items()
                    if name.startswith(f"pci:{use.vendor_id}:{use.product_id}:")
                ]
                devices += [
                    structs.replace(DeviceUse(**structs.asdict(pool)), count=use.count) for pool in like[:1]
                ]
        return structs.replace(instance, numa=numa, pci_devices=devices or None)

    def _pool_of(self, instance: Instance, devices: DeviceUse) -> str:
        said = {
            key: value
            for key, value in structs.asdict(devices).items()
            if value not in (None, {}) and key != "count"
        }
        names = [
            name
            for name, pool in self.pci_pools.items()
            if all(getattr(pool, key) == said[key] for key in said)
        ]
        for key, nothing in (("numa_node", None), ("tags", {})):  # what it does not say, it may not have
            if key not in said:
                names = [name for name in names if getattr(self.pci_pools[name], key) == nothing] or names
        if len(names) != 1:
            kind = f"{devices.vendor_id}:{devices.product_id}"
            raise ValueError(
                f"the instance {instance.uuid} has devices {kind} that match {len(names)} of its node's pools"
            )
        return names[0]


def capacities_of(provider: Provider, *, shared: bool) -> dict[str, int]:
    return {
        provider_pool(provider.name, name, shared=shared): each.limit
        for name, each in provider.inventory.items()
    }


def holdings(resources: Mapping[str, int], parts: Mapping[str, int]) -> dict[str, int]:
    held = {**resources, INSTANCE_POOL: 1}
    for pool, amount in parts.items():
        held[pool] = held.get(pool, 0) + amount
    return held


def has_place(instance: Instance) -> bool:
    return bool(instance.numa or instance.pci_devices or instance.allocations)


def stored_instances(node: Node) -> list[dict[str, Any] | Instance]:
    """Add `parts` to each instance that has a place. Lua cannot keep an empty list, so `none` names those."""
    layout, stored = None, list[dict[str, Any] | Instance]()
    for instance in sorted(node.instances, key=lambda instance: instance.uuid):
        if instance.numa is None and instance.pci_devices is None and instance.allocations is None:
            stored.append(instance)
            continue
        layout, data = layout or Layout.of(node), to_builtins(instance)
        none = [name for name in ("numa", "pci_devices", "allocations") if name in data and not data[name]]
        data |= {"none": none, "parts": layout.parts_of(instance)}
        stored.append({name: value for name, value in data.items() if value or name == "resources"})
    return stored


def _cell_layout(cell: NumaCell) -> CellLayout:
    dedicated = parse_cpus(cell.dedicated_cpus)
    cores = [threads for core in cell.siblings if (threads := parse_cpus(core) & dedicated)]
    cores += [frozenset([cpu]) for cpu in dedicated.difference(*cores)]
    pages_mb = {cell.page_size: cell.ordinary_mb - cell.reserved_memory_mb}
    for size, count in sorted(cell.huge_pages.items()):
        pages_mb[size] = size * (count - cell.reserved_huge_pages.get(size, 0)) // 1024
    return CellLayout(
        cell.id,
        memory_mb := sum(pages_mb.values()),
        cell.memory_mb - memory_mb,
        parse_cpus(cell.shared_cpus),
        dedicated,
        parse_cpus(cell.offline_cpus),
        tuple(sorted(cores, key=min)),
        max((len(parse_cpus(core)) for core in cell.siblings), default=1),
        cell.page_size,
        pages_mb,
        cell.socket,
        frozenset(cell.physnets),
        cell.tunneled,
    )
