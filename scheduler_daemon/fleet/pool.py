from operator import attrgetter

import numpy as np
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.column_cache import Aspect, Column, Formula, Mask
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.topology import Inventory

_NONE = Inventory(total=0)
_MAX_RATIO = 10_000


class Pool:
    """A node that lacks the class has a total of 0. With `ratio_key`, aggregates can set the ratio."""

    def __init__(self, table: FleetTable, name: str, ratio_key: str | None = None) -> None:
        self._table, self._name, self._ratio_key = table, name, ratio_key

    @property
    def total(self) -> Column:
        return self._inventory("total")

    @property
    def reserved(self) -> Column:
        return self._inventory("reserved")

    @property
    def unreserved(self) -> Column:
        return self._inventory("unreserved")

    @property
    def ratio(self) -> Column:
        own = self._inventory("allocation_ratio", float)
        if (key := self._ratio_key) is None:
            return own
        shared = self._table.memberships.map((key, float), lambda member: member.smallest(key, float), float)
        return self._cached(
            "ratio",
            lambda at: np.where((shared[at] > 0) & (shared[at] <= _MAX_RATIO), shared[at], own[at]),
            Aspect.FACTS,
        )

    @property
    def limit(self) -> Column:
        if not self._ratio_key:
            return self._inventory("limit")
        return self._cached(
            "limit", lambda at: np.floor(self.unreserved[at] * self.ratio[at]).astype(np.int64), Aspect.FACTS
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
        """This is the limit less what is used, which is below 0 on a node that holds too much."""
        return self._cached("free", lambda at: self.limit[at] - self.used[at])

    def has_room_for(self, amount: int) -> Mask:
        """Return where `amount` is free, and can be taken in one piece."""
        return self._cached(
            ("room", amount),
            lambda at: (self.limit[at] - self.used[at] >= amount) & self.takes_in_one_piece(amount)[at],
        )

    def share_free_after(self, amount: int) -> Column:
        """Return the share of each host's limit that would be free with that much more in use."""
        return self._cached(
            ("share", amount), lambda at: (self.free[at] - amount) / np.maximum(self.limit[at], 1)
        )

    def takes_in_one_piece(self, amount: int) -> Mask:
        """Return where `amount` respects the node's min_unit, max_unit and step_size."""
        name = self._name
        return self._table.inventories.map(
            (name, amount), lambda each: _allows(each.get(name, _NONE), amount)
        )

    def _inventory(self, field: str, dtype: DTypeLike = np.int64) -> Column:
        name, read = self._name, attrgetter(field)
        return self._table.inventories.map((name, field), lambda each: read(each.get(name, _NONE)), dtype)

    def _cached(self, what: object, formula: Formula, aspect: Aspect = Aspect.USE) -> Column:
        return self._table.cache.column(("pool", self._name, self._ratio_key, what), formula, aspect)


def _allows(inventory: Inventory, amount: int) -> bool:
    largest = inventory.max_unit or inventory.total
    return inventory.min_unit <= amount <= largest and amount % inventory.step_size == 0
