from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from scheduler_daemon.fit.demand import Demand, with_numbered
from scheduler_daemon.fit.numa import GuestPlace, Misfit, place_guest
from scheduler_daemon.fit.providers import Allocation, Supplier, allocate
from scheduler_daemon.fit.request_groups import NumberedGroups, RequestGroup
from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.provider_use import Sharing, unplaced_on_children
from scheduler_daemon.fleet.table import NOTHING, FleetTable
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.layout import Layout, provider_pool
from scheduler_daemon.model.ledger import PlannedClaim
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.topology import Provider

_NO_GROUPS = NumberedGroups((), False, ())


def provided(fleet: Fleet, resource_class: str) -> Mask | None:
    """Return the hosts on which a child or a shared provider has the class; None if there are none."""
    table = table_of(fleet)
    if resource_class not in table.provided_classes:
        return None

    def has_it(owner: Layout | Membership) -> bool:
        return any(resource_class in each.inventory for each in owner.providers.values())

    key = ("provides", resource_class)
    return np.asarray(table.layouts.map(key, has_it) | table.memberships.map(key, has_it))


def most_free(fleet: Fleet, resource_class: str) -> Column:
    """Return for each node an amount that its free room, with its providers', cannot exceed."""
    table, free = table_of(fleet), fleet.pool(resource_class).free
    if resource_class not in table.provided_classes:
        return free

    def offered(owner: Layout | Membership) -> int:
        inventories = (each.inventory for each in owner.providers.values())
        return sum(each[resource_class].limit for each in inventories if resource_class in each)

    key = ("offers", resource_class)
    on_children, shared = (each.map(key, offered, np.int64) for each in (table.layouts, table.memberships))
    return np.where(
        shared > 0, free.clip(0) + fleet.pool(resource_class).used + on_children + shared, free + on_children
    )


def searched(fleet: Fleet, demand: Demand) -> Mask | None:
    """Return the hosts whose providers must be searched; on the others the node's own columns decide."""
    if demand.numbered:
        return np.ones(len(fleet), bool)
    if table_of(fleet).provided_classes.keys().isdisjoint(demand.resources):
        return None
    masks = [mask for name in demand.resources if (mask := provided(fleet, name)) is not None]
    return np.logical_or.reduce(masks)  # type: ignore[no-any-return]


class _Supply(NamedTuple):
    supplier: Supplier
    limits: dict[str, int]  # by the ledger's pool


class _Use(NamedTuple):
    placed: Mapping[str, int]  # by pool, as the next two are
    unplaced: Mapping[str, int]  # for children, without the instance's own
    own: Mapping[str, int]
    own_unplaced: dict[str, int]  # by class; the first provider of each takes it out


class Assigner:
    """This places one instance on a node. What the instance already holds there counts as free."""

    def __init__(
        self, fleet: Fleet, demand: Demand, own_holdings: Mapping[int, Mapping[str, int]], pack_cells: bool
    ) -> None:
        self._fleet, self._table, self._demand, self._pack = fleet, table_of(fleet), demand, pack_cells
        self._own_holdings, self._searched = own_holdings, searched(fleet, demand)

    def placement(self, row: int, instance: Instance) -> PlannedClaim | None:
        """Return the instance's place on a node, if it fits, with the limits of the parts that it takes."""
        record, demand = self._table.records[row], self._demand
        if demand.without_pcpu:
            instance = structs.replace(
                instance, resources=with_numbered(self._resources(row), demand.numbered)
            )
        limits, mappings = {}, {}
        if isinstance(place := self.guest_place(row) if demand.guest else None, Misfit):
            return None
        if self._searched is not None and self._searched[row]:
            supplies = self._supplies(row)
            allocation = (place and place.allocation) or self._allocate(row, supplies)
            if isinstance(allocation, str):
                return None
            elsewhere = {name: dict(amounts) for name, amounts in allocation.amounts.items() if name}
            instance = structs.replace(instance, allocations=elsewhere or None)
            limits = {
                pool: most
                for each in supplies
                if each.supplier.name in elsewhere
                for pool, most in each.limits.items()
            }
            mappings = {} if allocation.mappings == {"": [""]} else dict(allocation.mappings)
        if place:
            instance = structs.replace(
                instance, numa=place.numa or None, pci_devices=place.pci_devices or None
            )
            limits |= place.limits
        parts = self._table.layouts[row].parts_of(instance) if limits else {}
        return PlannedClaim(record.node, instance, record.shape, limits, parts=parts, mappings=mappings)

    def guest_place(self, row: int) -> GuestPlace | Misfit:
        assert self._demand.guest
        layout, used = self._table.layouts[row], self._parts_used(row)
        allocate = partial(self._allocate_with_devices, row)
        return place_guest(self._demand.guest, layout, used, *self.ratios(row), self._pack, allocate)

    def allocation(self, row: int) -> Allocation | str:
        return self._allocate(row, self._supplies(row))

    def ratios(self, row: int) -> tuple[float, float]:
        return self._fleet.cpu_allocation_ratio.item(row), self._fleet.ram_allocation_ratio.item(row)

    def _resources(self, row: int) -> Mapping[str, int]:
        demand = self._demand
        return (
            demand.without_pcpu
            if demand.without_pcpu and not self._fleet.pool("PCPU").total[row]
            else demand.resources
        )

    def _parts_used(self, row: int) -> Mapping[str, int]:
        used, own = self._table.records[row].parts, self._own_holdings.get(row)
        if not own:
            return used
        # An instance may keep what it has, even in a part that holds too much.
        most = self._table.layouts[row].capacities(*self.ratios(row))
        return Counter({pool: min(each, most.get(pool, each)) for pool, each in used.items()}) - Counter(own)

    def _allocate_with_devices(
        self, row: int, choices: Mapping[str, Collection[str]], free_devices: Mapping[str, int]
    ) -> Allocation | str:
        """A provider has no more room than its pool, whose devices may be in use with no allocation."""
        supplies = self._supplies(row)
        for index, (supplier, limits) in enumerate(supplies):
            if (most := free_devices.get(supplier.name)) is not None:
                free = {name: min(amount, most) for name, amount in supplier.free.items()}
                supplies[index] = _Supply(supplier._replace(free=free), limits)
        return self._allocate(row, supplies, choices)

    def _allocate(
        self, row: int, supplies: list[_Supply], choices: Mapping[str, Collection[str]] = NOTHING
    ) -> Allocation | str:
        demand = self._demand
        unnumbered = RequestGroup(
            "", tuple(self._resources(row).items()), demand.own_traits, demand.own_forbidden
        )
        return allocate(
            unnumbered, demand.numbered or _NO_GROUPS, [each.supplier for each in supplies], choices
        )

    def _supplies(self, row: int) -> list[_Supply]:
        table, own = self._table, self._own_holdings.get(row, NOTHING)
        inventory, children = table.inventories[row], table.layouts[row].providers.values()
        wanted = with_numbered(self._resources(row), self._demand.numbered).keys() & inventory.keys()
        free = {name: max(self._fleet.pool(name).free.item(row), 0) + own.get(name, 0) for name in wanted}
        supplies = [_Supply(Supplier("", None, inventory, free, table.traits[row], False), {})]
        loose = {name: amount for name, amount in own.items() if name not in inventory}
        if children:
            use = _Use(table.records[row].parts, unplaced_on_children(table, row, own), own, loose)
            supplies += (_supply(each, False, use) for each in children)
        if shared := table.memberships[row].providers.values():
            use = _Use(table.shared_use, self._on_shared, own, loose)
            supplies += (_supply(each, True, use) for each in shared)
        return supplies

    @cached_property
    def _on_shared(self) -> Mapping[str, int]:
        return Sharing.of(self._table).unplaced(self._table)


def _supply(provider: Provider, shared: bool, use: _Use) -> _Supply:
    """The store counts unplaced use in no provider's pool, so it comes off the limit."""
    free, limits = {}, {}
    for name, inventory in provider.inventory.items():
        pool = provider_pool(provider.name, name, shared=shared)
        used, loose = use.placed.get(pool, 0), use.own_unplaced.pop(name, 0)
        limit = inventory.limit - use.unplaced.get(pool, 0) + loose * shared
        limits[pool] = max(limit, used + loose)  # it may keep what it has, however full the pool is
        free[name] = limits[pool] - used + use.own.get(pool, 0)
    parent = None if shared else provider.parent
    return _Supply(
        Supplier(provider.name, parent, provider.inventory, free, frozenset(provider.traits), shared), limits
    )


def by_provider_uuid(
    table: FleetTable, row: int, instance: Instance, mappings: Mapping[str, list[str]]
) -> tuple[dict[str, dict[str, int]], dict[str, list[str]]]:
    """Return an instance's amounts and its groups' providers, as Placement names them."""
    if not mappings:
        return {}, {}
    record = table.records[row]
    uuids = {
        **{
            name: each.uuid or derived_uuid("shared", name)
            for name, each in table.memberships[row].providers.items()
        },
        **{
            name: each.uuid or derived_uuid(record.uuid, name)
            for name, each in table.layouts[row].providers.items()
        },
    }

    def uuid_of(name: str) -> str:
        return uuids.get(name, record.uuid)

    elsewhere = instance.allocations or {}
    own = Counter(instance.resources) - sum(map(Counter, elsewhere.values()), Counter[str]())
    amounts = {uuid_of(name): dict(each) for name, each in {"": own, **elsewhere}.items() if each}
    return amounts, {suffix: list(map(uuid_of, names)) for suffix, names in mappings.items()}
