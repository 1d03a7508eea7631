"""One resource class across the fleet."""

import numpy as np
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.distinct import Column, Mask
from scheduler_daemon.fleet.kept import Formula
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
        return self._kept(
            "ratio", lambda at: np.where((shared[at] > 0) & (shared[at] <= _MAX_RATIO), shared[at], own[at])
        )

    @property
    def limit(self) -> Column:
        """The most that instances may hold."""
        if self._ratio_key:
            return self._kept(
                "limit", lambda at: np.floor(self.unreserved[at] * self.ratio[at]).astype(np.int64)
            )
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

    @property
    def free(self) -> Column:
        """The limit less what is used; below 0 on a node that holds too much."""
        return self._kept("free", lambda at: self.limit[at] - self.used[at])

    def has_room_for(self, amount: int) -> Mask:
        """Whether `amount` is free, and can be taken in one piece."""
        return self._kept(
            amount,
            lambda at: (self.limit[at] - self.used[at] >= amount) & self.takes_in_one_piece(amount)[at],
        )

    def _kept(self, what: str | int, formula: Formula) -> Column:
        return self._table.kept.get((self._name, self._ratio_key, what), formula)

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
