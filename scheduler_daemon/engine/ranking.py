"""Picking the best few of many scored hosts."""

from collections.abc import Collection

import numpy as np

from scheduler_daemon.fleet.distinct import Column, Mask, Rows

_HANDFUL = 200  # sorting so many costs less than thinning them out first
_FEW = 8  # up to this many, a pass for each place beats a partial sort


class Ranking:
    """Rows of the fleet with their totals. Of equals, the first by name is best."""

    def __init__(self, rows: Rows, totals: Column, name_order: Rows) -> None:
        self._rows, self._totals, self._name_order = rows, totals, name_order

    def pick(self, random: np.random.Generator, subset: int, shuffle_ties: bool) -> int:
        """One of the `subset` best."""
        if shuffle_ties and len(tied := (self._totals == self._totals.max()).nonzero()[0]) >= subset:
            return int(self._rows[tied[random.integers(len(tied))]])
        if subset == 1:
            tied = self._rows.take((self._totals == _nth_highest(self._totals, 1)).nonzero()[0])
            return int(tied[self._name_order.take(tied).argmin()])
        choices = self.best(subset)
        return choices[random.integers(len(choices))]

    def best(self, count: int, without: Collection[int] = (), among: Mask | None = None) -> list[int]:
        """Best first."""
        rows, totals = self._rows, self._totals
        if among is not None:
            inside = among.take(rows)
            rows, totals = rows[inside], totals[inside]
        without = set(without)
        needed = count + len(without)
        if needed < len(rows) > _HANDFUL:
            contenders = (totals >= _nth_highest(totals, needed)).nonzero()[0]
            rows, totals = rows.take(contenders), totals.take(contenders)
        order = self._name_order.take(rows)
        if 4 * needed < len(rows) > _HANDFUL:
            # Most are level at the lowest total, and only their first few by name can be needed.
            rank = np.where(totals > totals.min(), -1, order)
            first = rank.argpartition(needed)[:needed]
            rows, totals, order = rows[first], totals[first], order[first]
        return [row for row in rows[np.lexsort((order, -totals))].tolist() if row not in without][:count]


def _nth_highest(totals: Column, place: int) -> float:
    if place == 1:
        return totals.item(totals.argmax())  # type: ignore[no-any-return]
    if place > _FEW:
        return np.partition(totals, -place).item(-place)  # type: ignore[no-any-return]
    hidden = []
    for _ in range(place):
        hidden.append((index := totals.argmax(), totals.item(index)))
        totals[index] = -np.inf
    for index, total in hidden:
        totals[index] = total
    return hidden[-1][1]  # type: ignore[no-any-return]
