"""Many instances of one request, rescoring only the chosen host between them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.scaling import ends_of, scaled_between, share_of, total_of, weighing_of
from scheduler_daemon.engine.shortlist import Funnel
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.weights.affinity import (
    ServerGroupSoftAffinityWeigher,
    ServerGroupSoftAntiAffinityWeigher,
)
from scheduler_daemon.weights.base import Weigher

_COUNT_MEMBERS = (ServerGroupSoftAffinityWeigher, ServerGroupSoftAntiAffinityWeigher)


def judges_each_host_alone(policy: Policy, request: Request) -> bool:
    """Whether an instance changes only its own host's verdict and values, by its size and its group."""
    group = request.spec.instance_group
    return policy.is_plain and not (
        (group and (group.policy == "affinity" or group.rules.spread_by))
        or request.spec.is_rebuild
        or "query" in request.spec.scheduler_hints
    )


@dataclass
class _Scale:
    """One weigher over the hosts of a batch. Those that have dropped out do not count for its ends."""

    weigher: Weigher
    values: Column
    multiplier: Any

    def rescale(self, is_left: Mask) -> None:
        self.low, self.high = ends_of(self.weigher, self.values[is_left])
        self.scores = scaled_between(self.values, self.low, self.high, self.multiplier)

    def change(self, index: int, value: float, is_left: Mask) -> bool:
        """Also for a host that has just dropped out. Returns whether the other hosts' scores changed too."""
        old, stays = self.values.item(index), is_left[index]
        if value == old and stays:
            return False
        self.values[index] = value
        was_an_end = old == self.high or (old == self.low and self.weigher.minval is None)
        if (stays and not self.low <= value <= self.high) or (was_an_end and not self._is_held(old, is_left)):
            self.rescale(is_left)
            return True
        multiplier = self.multiplier[index] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        self.scores[index] = share_of(value, self.low, self.high) * multiplier
        return False

    def _is_held(self, value: float, is_left: Mask) -> bool:
        holders = (self.values == value) & is_left
        return bool(holders[holders.argmax()])


class Batch:
    """Asks the rules how every host would fare with one more instance, and again when one gets a second."""

    def __init__(self, policy: Policy, table: FleetTable, request: Request, rows: Rows) -> None:
        self._policy, self._table, self._request, self._rows = policy, table, request, rows
        self.counts = np.zeros(len(table), np.int64)
        self.hosts_left = len(rows)
        self._is_left = np.ones(len(rows), bool)
        self._members = Counter({host: len(members) for host, members in request.members_on.items()})
        self._scales = self._weigh()
        for scale in self._scales:
            scale.rescale(self._is_left)
        self._add_up()
        self._foreseen: set[int] | None = None  # the rows that have used up what `_foresee` found

    def ranking(self, places: int) -> Ranking:
        """Good for that many places."""
        left = self._is_left if self.hosts_left < places else slice(None)
        return Ranking(self._rows[left], self._totals[left], self._table.name_order)

    def scores_of(self, row: int) -> dict[str, float]:
        index = self._rows.searchsorted(row)
        return {scale.weigher.name: scale.scores.item(index) for scale in self._scales}

    def add(self, row: int) -> None:
        if self._foreseen is None or row in self._foreseen:
            self._foresee()
        assert self._foreseen is not None
        self._foreseen.add(row)
        self.counts[row] += 1
        spec, host, index = self._request.spec, self._table.records[row].host, self._index_of(row)
        assert index is not None
        self._members[host] += 1
        group = spec.instance_group
        is_full = bool(
            group
            and group.policy == "anti-affinity"
            and self._members[host] >= group.most_on_a_host
            and self._policy.holds_group_policy(spec)
        )
        self._update(index, self._scales_then, self._passes_then[row] and not is_full)
        for other in self._table.rows_of_host(host) if group else ():
            if other != row and (index := self._index_of(other)) is not None:
                self._update(index, self._scales, not is_full)

    def _index_of(self, row: int) -> int | None:
        index = int(self._rows.searchsorted(row))
        return (
            index if index < len(self._rows) and self._rows[index] == row and self._is_left[index] else None
        )

    def _update(self, index: int, sources: list[_Scale], stays: bool) -> None:
        """A node whose host has one more member takes its values from `sources`."""
        if not stays:
            self._is_left[index] = False
            self.hosts_left -= 1
            if not self.hosts_left:
                return
        moved, total = False, 0.0
        for scale, source in zip(self._scales, sources, strict=True):
            if isinstance(scale.weigher, _COUNT_MEMBERS):
                value = scale.values.item(index) + scale.weigher.sign
            else:
                value = source.values.item(index)
            moved |= scale.change(index, value, self._is_left)
            total += scale.scores.item(index)  # in the order of total_of, so that ties stay ties
        if moved:
            self._add_up()
        else:
            self._totals[index] = total if stays else -np.inf

    def _add_up(self) -> None:
        self._totals = total_of([scale.scores for scale in self._scales], len(self._rows))
        if self.hosts_left < len(self._rows):
            self._totals[~self._is_left] = -np.inf

    def _foresee(self) -> None:
        with self._table.loaded_with(self._request.demand.resources, self.counts + 1):
            funnel = Funnel(np.ones(len(self._table), bool))
            rank_hosts(
                self._policy, self._table, self._request, funnel, np.random.default_rng(0), weigh=False
            )
            self._passes_then, self._scales_then = funnel.left, self._weigh()
        self._foreseen = set()

    def _weigh(self) -> list[_Scale]:
        fleet = Fleet(self._table, self._policy.ratio_keys)
        return [
            _Scale(weigher, weighing[0].astype(float), weighing[1])
            for weigher in self._policy.weighers
            if isinstance(weigher, Weigher)
            and (weighing := weighing_of(weigher, fleet, self._request, self._rows))
        ]
