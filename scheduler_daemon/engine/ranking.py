from collections.abc import Collection

import numpy as np

from scheduler_daemon.fleet.column_cache import Column, Mask, Rows

_HANDFUL = 200  # sorting so many costs less than thinning them out first


class Ranking:
    def __init__(self, rows: Rows, totals: Column, name_order: Rows) -> None:
        self._rows, self._totals, self._name_order = rows, totals, name_order

    def pick(self, random: np.random.Generator, subset: int, shuffle_ties: bool) -> int:
        """Return one of the `subset` best."""
        tied = self._rows.take((self._totals == self._totals.max()).nonzero()[0])
        if shuffle_ties and len(tied) >= subset:
            return int(tied[random.integers(len(tied))])
        if subset == 1:
            return int(tied[self._name_order.take(tied).argmin()])
        choices = self.best(subset)
        return choices[random.integers(len(choices))]

    def best(self, count: int, without: Collection[int] = (), among: Mask | None = None) -> list[int]:
        rows, totals = self._rows, self._totals
        if among is not None:
            inside = among.take(rows)
            rows, totals = rows[inside], totals[inside]
        without = set(without)
        needed = count + len(without)
        if needed < len(rows) > _HANDFUL:
            contenders = (totals >= np.partition(totals, -needed)[-needed]).nonzero()[0]
            rows, totals = rows.take(contenders), totals.take(contenders)
        order = self._name_order.take(rows)
        if 4 * needed < len(rows) > _HANDFUL:
            # Most are level at the lowest total, and only their first few by name can be needed.
            rank = np.where(totals > totals.min(), -1, order)
            first = rank.argpartition(needed)[:needed]
            rows, totals, order = rows[first], totals[first], order[first]
        return [row for row in rows[np.lexsort((order, -totals))].tolist() if row not in without][:count]
