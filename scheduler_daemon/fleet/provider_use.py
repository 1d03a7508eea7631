"""Child and shared providers are counted in pools of their own.

A node may report use of a class that only its providers have, without saying which. That use is unplaced.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Aspect, Column, Mask
from scheduler_daemon.fleet.pool import Pool
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.layout import provider_pool
from scheduler_daemon.model.topology import Inventory


def unplaced_on_children(table: FleetTable, row: int, own: Mapping[str, int]) -> Counter[str]:
    """Return unplaced use by pool, less `own`. It fills the children in turn, and the last takes the rest."""
    record, children, spilled = table.records[row], table.layouts[row].providers.values(), Counter[str]()
    for name in {name for child in children for name in child.inventory} - table.inventories[row].keys():
        left = record.used(name) - own.get(name, 0)
        for child in (each for each in children if left > 0 and name in each.inventory):
            pool = provider_pool(child.name, name, shared=False)
            spilled[pool] = min(left, max(child.inventory[name].limit - record.parts.get(pool, 0), 0))
            left -= spilled[pool]
        if left > 0:
            spilled[pool] += left
    return spilled


class SharedPools:
    def __init__(self, resource_class: str, providers: list[tuple[str, Inventory]], revision: int) -> None:
        self._class, self._key = resource_class, (resource_class, revision)
        self._row_of = {each: row for row, each in enumerate(providers)}
        self._pools = [provider_pool(name, resource_class, shared=True) for name, _ in providers]
        units = [
            (each.limit, each.min_unit, each.max_unit or each.total, each.step_size) for _, each in providers
        ]
        self._limits, self._least, self._most, self._steps = np.array(units).T

    def unplaced(self, table: FleetTable) -> dict[str, int]:
        """Return unplaced use by pool. Each host's goes to the first of its shared providers."""
        amounts = self._unplaced(table)
        return {self._pools[row]: int(amounts[row]) for row in amounts.nonzero()[0].tolist()}

    def free(self, table: FleetTable) -> Column:
        used = np.array([table.shared_use.get(pool, 0) for pool in self._pools])
        return np.asarray(self._limits - used - self._unplaced(table))

    def hosts_with_room(self, table: FleetTable, amount: int) -> Mask:
        """Return the hosts for which some shared provider can give this amount in one piece."""
        able = (self._least <= amount) & (amount <= np.minimum(self._most, self.free(table)))
        able &= amount % self._steps == 0
        key = (self._key, able.tobytes())
        return table.memberships.map(key, lambda membership: able[self._rows_of(membership)].any())

    def _unplaced(self, table: FleetTable) -> Column:
        own = Pool(table, self._class)
        stray = table.cache.column(
            ("unplaced", self._class), lambda rows: own.used[rows] * (own.total[rows] == 0)
        )
        if not stray.any():
            return np.zeros(len(self._pools), np.int64)
        none = len(self._pools)
        first = table.memberships.map(
            (self._key, "first"), lambda each: [*self._rows_of(each), none][0], np.intp
        )
        return np.bincount(first, stray, none + 1)[:none].astype(np.int64)

    def _rows_of(self, membership: Membership) -> list[int]:
        offering = (each for each in membership.providers.values() if self._class in each.inventory)
        return [self._row_of[each.name, each.inventory[self._class]] for each in offering]


class Sharing:
    def __init__(self, table: FleetTable) -> None:
        providers = [each for aggregate in table.aggregates.values() for each in aggregate.providers]
        by_class = defaultdict[str, dict[tuple[str, Inventory], None]](dict)
        for provider in providers:
            for name, inventory in provider.inventory.items():
                by_class[name][provider.name, inventory] = None
        self.revision = table.sharing_revision
        self.traits = frozenset(trait for each in providers for trait in each.traits)
        self.pools = {
            name: SharedPools(name, sorted(each, key=repr), self.revision) for name, each in by_class.items()
        }

    @classmethod
    def of(cls, table: FleetTable) -> "Sharing":
        def update(old: Sharing | None, _: object) -> Sharing:
            return old or cls(table)

        return table.cache.get(("sharing", table.sharing_revision), Aspect.NAME, update)

    def unplaced(self, table: FleetTable) -> dict[str, int]:
        return {pool: amount for each in self.pools.values() for pool, amount in each.unplaced(table).items()}
