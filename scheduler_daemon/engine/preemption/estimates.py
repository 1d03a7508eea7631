"""Sums alone tell what evicting on each node would cost at least. The rules have the last word."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from scheduler_daemon.engine.preemption.victim_sets import Candidate, Cost, cheapest, total_cost
from scheduler_daemon.fit.assignment import most_free
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.column_cache import Aspect, Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, ratio_keys_of
from scheduler_daemon.fleet.table import NOTHING, FleetTable
from scheduler_daemon.fleet.withheld import occupants_of

_DEVICES = "devices"  # of every kind together
_PLAIN = ("MEMORY_MB", "VCPU", "PCPU", "DISK_GB")
MOST_STEPS = 5000  # of one node's search
_STEPS_IN_FLEET, _FEWEST_STEPS = 500_000, 100  # a large fleet's nodes each get fewer
_COSTS = np.dtype([(name, np.int64) for name in Cost._fields])
_UNKNOWN = Cost(-1)
IMPOSSIBLE = Cost(2**62)


class Evictable(NamedTuple):
    uuid: str
    cost: Cost
    holds: Mapping[str, int]  # by class, and of devices
    kind: Hashable


def evictable_on(table: FleetTable) -> Column:
    """Return for each row a list of the preemptible instances that no claim has named yet."""

    def formula(at: Rows | slice) -> Column:
        return np.fromiter((_evictable(table, row) for row in np.arange(len(table))[at].tolist()), object)

    return table.cache.column("evictable", formula)


def _evictable(table: FleetTable, row: int) -> list[Evictable]:
    record, found = table.records[row], []
    if not (record.claims or b"preemptible" in record.instances):
        return []
    for uuid, each in sorted(occupants_of(table, row).items()):
        claim = table.claims.get(uuid)
        if each.preemptible and uuid not in table.victims and not (claim and claim.evict):
            holds = Counter(each.resources)
            holds[_DEVICES] = sum(each.held[pool] for pool in table.layouts[row].pci_pools)
            scarce = sum(amount for name, amount in holds.items() if name not in _PLAIN)
            cost = Cost(1, scarce, holds["MEMORY_MB"], holds["VCPU"] + holds["PCPU"], holds["DISK_GB"])
            found.append(Evictable(uuid, cost, holds, frozenset(each.held.items())))
    return found


def evictable_amounts(table: FleetTable, name: str) -> Column:
    evictable = evictable_on(table)
    return table.cache.column(
        ("evictable", name),
        lambda at: np.fromiter((sum(each.holds[name] for each in row) for row in evictable[at]), np.int64),
    )


class Estimates:
    """These are for `count` instances of one demand on a node."""

    def __init__(self, table: FleetTable, ratio_keys: Mapping[str, str], demand: Demand, count: int) -> None:
        self._table, self._fleet, self._evictable = table, Fleet(table, ratio_keys), evictable_on(table)
        asked = {
            name: each for name, each in demand.total.items() if not (demand.without_pcpu and name == "PCPU")
        }
        if demand.guest and demand.guest.devices:
            asked[_DEVICES] = sum(each.count for each in demand.guest.devices)
        self._asked = {name: amount * count for name, amount in asked.items()}
        self._free = {
            name: table.free_pci_devices() if name == _DEVICES else most_free(self._fleet, name)
            for name in asked
        }

    def lacking(self, row: int, own: Mapping[str, int] = NOTHING) -> dict[str, int]:
        """Return what the node lacks, for an instance that already holds `own` there."""
        lacking = {}
        for name, asked in self._asked.items():
            free = self._free[name].item(row) + own.get(name, 0)
            if asked > free and not (own and name == _DEVICES):
                lacking[name] = asked - free
        return lacking

    def candidates(
        self, row: int, lacking: Mapping[str, int], spared: Callable[[str], bool]
    ) -> list[Candidate]:
        return [
            Candidate(each.cost, tuple(each.holds[name] for name in lacking), each.kind, each.uuid)
            for each in self._evictable[row]
            if not spared(each.uuid)
        ]

    def costs(self, among: Mask, check_deadline: Callable[[], None]) -> Column:
        """Return the least cost of each row `among` these, which is kept until the row changes."""

        def forget(costs: Column | None, changed: Rows) -> Column:
            if costs is None or len(costs) != len(self._table):
                costs = np.resize(np.zeros(1, _COSTS) if costs is None else costs, len(self._table))
            costs[changed] = _UNKNOWN
            return costs

        key = ("eviction costs", *self._asked.items(), *ratio_keys_of(self._fleet))
        costs = self._table.cache.get(key, Aspect.USE, forget)
        steps = min(max(_STEPS_IN_FLEET // len(costs), _FEWEST_STEPS), MOST_STEPS)
        for row in (among & (costs["victims"] == _UNKNOWN.victims)).nonzero()[0].tolist():
            check_deadline()
            lacking = self.lacking(row) if self._evictable[row] else {}
            sizes = sorted(
                (each.cost, tuple(each.holds[name] for name in lacking)) for each in self._evictable[row]
            )
            costs[row] = _least_cost(tuple(sizes), tuple(lacking.values()), steps)
        return costs


@functools.lru_cache(maxsize=4096)
def _least_cost(
    sizes: tuple[tuple[Cost, tuple[int, ...]], ...], lacking: tuple[int, ...], steps: int
) -> Cost:
    victims = cheapest([Candidate(*size, kind=size) for size in sizes], lacking, steps)
    return total_cost(victims) if victims else IMPOSSIBLE


def cheapest_rows(costs: Column, among: Mask) -> tuple[Cost, Rows] | None:
    """Return the least cost of those that are possible, and the rows that have it."""
    rows = among.nonzero()[0]
    for name in Cost._fields if len(rows) else ():
        values = costs[name][rows]
        rows = rows[values == values.min()]
    if not len(rows) or (cost := Cost(*costs[rows[0]].tolist())) == IMPOSSIBLE:
        return None
    return cost, rows
