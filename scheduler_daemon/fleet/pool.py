"""One resource class across the fleet."""

import numpy as np
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.distinct import Column, Mask, read_only
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.topology import Inventory

_NONE = Inventory(total=0)
_MAX_RATIO = 10_000


class Pool:
    """A node that lacks the class has a total of 0. With `ratio_key`, aggregates can set the ratio."""

    def __init__(self, table: FleetTable, name: str, ratio_key: str | None = None) -> None:
        self._table, self._name, self._ratio_key = table, name, ratio_key

    def _inventory(self, field: str, dtype: DTypeLike = np.int64) -> Column:
        name = self._name
        return self._table.inventories.map(
            (name, field), lambda each: getattr(each.get(name, _NONE), field), dtype
        )

    @property
    def total(self) -> Column:
        return self._inventory("total")

    @property
    def reserved(self) -> Column:
        return self._inventory("reserved")

    @property
    def unreserved(self) -> Column:
        name = self._name
        return self._table.inventories.map(
            (name, "unreserved"), lambda each: _unreserved(each.get(name, _NONE)), np.int64
        )

    @property
    def ratio(self) -> Column:
        own = self._inventory("allocation_ratio", float)
        if (key := self._ratio_key) is None:
            return own
        shared = self._table.memberships.map((key, float), lambda member: member.smallest(key, float), float)
        return read_only(np.where((shared > 0) & (shared <= _MAX_RATIO), shared, own))

    @property
    def limit(self) -> Column:
        """The most that instances may hold."""
        if self._ratio_key:
            return read_only(np.floor(self.unreserved * self.ratio).astype(np.int64))
        name = self._name
        return self._table.inventories.map(
            (name, "limit"), lambda each: each.get(name, _NONE).limit, np.int64
        )

    @property
    def reported(self) -> Column:
        return self._table.reported(self._name)

    @property
    def pending(self) -> Column:
        return self._table.pending(self._name)

    @property
    def used(self) -> Column:
        return self._table.used(self._name)

    def takes_in_one_piece(self, amount: int) -> Mask:
        """Whether `amount` respects each node's min_unit, max_unit and step_size."""
        name = self._name
        return self._table.inventories.map(
            (name, amount), lambda each: _allows(each.get(name, _NONE), amount)
        )


def _unreserved(inventory: Inventory) -> int:
    return inventory.total - inventory.reserved


def _allows(inventory: Inventory, amount: int) -> bool:
    largest = inventory.max_unit or inventory.total
    return inventory.min_unit <= amount <= largest and amount % inventory.step_size == 0
