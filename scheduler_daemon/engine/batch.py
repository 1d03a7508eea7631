"""Many instances of one request, rescoring only the chosen host between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.scaling import scaled, total_of, weighing_of
from scheduler_daemon.engine.shortlist import Funnel
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.weights.base import Weigher


def judges_each_host_alone(policy: Policy, request: Request) -> bool:
    """Whether an instance changes only its own host's verdict and values, and only by its size."""
    return policy.is_plain and not (
        request.spec.instance_group or request.spec.is_rebuild or "query" in request.spec.scheduler_hints
    )


@dataclass
class _Scale:
    """One weigher over the hosts that are left."""

    weigher: Weigher
    values: Column
    multiplier: Any

    def rescale(self) -> None:
        weigher, values = self.weigher, self.values
        self.low = values.min() if weigher.minval is None else weigher.minval
        self.high = values.max() if weigher.maxval is None else weigher.maxval
        self.scores = scaled(values, weigher.minval, weigher.maxval, self.multiplier)

    def change(self, index: int, value: float) -> bool:
        """Returns whether that changed the other hosts' scores too."""
        old = self.values.item(index)
        if value == old:
            return False
        self.values[index] = value
        moves_an_end = not self.low <= value <= self.high or (old == self.high and self.values.max() != old)
        if moves_an_end or (old == self.low and self.weigher.minval is None and self.values.min() != old):
            self.rescale()
            return True
        multiplier = self.multiplier[index] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        self.scores[index] = scaled(self.values[index : index + 1], self.low, self.high, float(multiplier))[0]
        return False

    def keep(self, stays: Mask) -> None:
        self.values = self.values[stays]
        self.multiplier = (
            self.multiplier[stays] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        )


class Batch:
    """Asks the rules how every host would fare with one more instance, and again when one gets a second."""

    def __init__(self, policy: Policy, table: FleetTable, request: Request, rows: Rows) -> None:
        self._policy, self._table, self._request = policy, table, request
        self.rows = rows
        self.counts = np.zeros(len(table), np.int64)
        self._scales = self._weigh()
        self._rescale()
        self._foreseen: set[int] | None = None  # the rows that have used up what `_foresee` found

    def ranking(self) -> Ranking:
        return Ranking(self.rows, self._totals, self._table.name_order)

    def scores_of(self, row: int) -> dict[str, float]:
        index = self.rows.searchsorted(row)
        return {scale.weigher.name: scale.scores.item(index) for scale in self._scales}

    def add(self, row: int) -> None:
        if self._foreseen is None or row in self._foreseen:
            self._foresee()
        assert self._foreseen is not None
        self._foreseen.add(row)
        self.counts[row] += 1
        index, then = int(self.rows.searchsorted(row)), int(self._rows_then.searchsorted(row))
        if not self._passes_then[row]:
            stays = self.rows != row
            self.rows = self.rows[stays]
            for scale in self._scales:
                scale.keep(stays)
            self._rescale()
            return
        pairs = zip(self._scales, self._scales_then, strict=True)
        if [scale for scale, foreseen in pairs if scale.change(index, foreseen.values.item(then))]:
            self._totals = total_of([scale.scores for scale in self._scales], len(self.rows))
        else:
            total = 0.0
            for scale in self._scales:
                total += scale.scores.item(index)  # in the order of total_of, so that ties stay ties
            self._totals[index] = total

    def _foresee(self) -> None:
        with self._table.loaded_with(self._request.demand.resources, self.counts + 1):
            funnel = Funnel(np.ones(len(self._table), bool))
            rank_hosts(
                self._policy, self._table, self._request, funnel, np.random.default_rng(0), weigh=False
            )
            self._passes_then, self._scales_then, self._rows_then = funnel.left, self._weigh(), self.rows
        self._foreseen = set()

    def _weigh(self) -> list[_Scale]:
        fleet = Fleet(self._table, self._policy.ratio_keys)
        return [
            _Scale(weigher, weighing[0].astype(float), weighing[1])
            for weigher in self._policy.weighers
            if isinstance(weigher, Weigher)
            and (weighing := weighing_of(weigher, fleet, self._request, self.rows))
        ]

    def _rescale(self) -> None:
        for scale in self._scales if len(self.rows) else ():
            scale.rescale()
        self._totals = total_of([scale.scores for scale in self._scales], len(self.rows))
