from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.fleet.provider_use import Sharing, unplaced_on_children
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.layout import capacities_of
from scheduler_daemon.model.topology import Provider

_COMMON_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")
_MOST_COLUMNS = 12  # rarer classes are summed over their own nodes, since each node may have one of its own


@dataclass(frozen=True)
class Usage:
    capacity: int
    used: int


@dataclass(frozen=True)
class FleetSummary:
    hosts: dict[str, int]  # nodes by state; one that is both down and disabled counts as disabled
    pending_claims: int
    resources: dict[str, Usage]  # of the nodes that are up and enabled


def summarize(fleet: Fleet) -> FleetSummary:
    serving = in_service(fleet)
    up, disabled = int(np.count_nonzero(serving)), int(np.count_nonzero(fleet.disabled))
    hosts = {"up": up, "down": len(fleet) - up - disabled, "disabled": disabled}
    return FleetSummary(hosts, len(table_of(fleet).claims), usage_of(fleet, serving))


def usage_of(fleet: Fleet, nodes: Mask) -> dict[str, Usage]:
    """Return the usage of each resource class that any of the nodes has, the three common ones first."""
    table, having = table_of(fleet), Counter[str]()
    inventories, nodes_with = table.inventories, np.bincount(table.inventories.codes[nodes])
    for code in nodes_with.nonzero()[0].tolist():
        having.update(dict.fromkeys(inventories.values[code], nodes_with.item(code)))
    pools = {name: fleet.pool(name) for name in {*_COMMON_CLASSES, *dict(having.most_common(_MOST_COLUMNS))}}
    capacity = Counter({name: int(pool.limit @ nodes) for name, pool in pools.items()})
    used = Counter({name: int(pool.used @ nodes) for name, pool in pools.items()})
    if having.keys() - pools.keys():
        has_rare = np.array([not each.keys() <= pools.keys() for each in inventories.values])
        for row in np.flatnonzero(has_rare[inventories.codes] & nodes).tolist():
            for name in inventories[row].keys() - pools.keys():
                capacity[name] += inventories[row][name].limit
                used[name] += table.records[row].used(name)
    names = (*_COMMON_CLASSES, *sorted(having.keys() - _COMMON_CLASSES))
    return {name: Usage(capacity[name], used[name]) for name in names if capacity[name] or used[name]}


def part_usage(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    """Return the use and the limit of each pool in a node's own cells, devices and providers."""
    table = table_of(fleet)
    ratios = (fleet.cpu_allocation_ratio.item(row), fleet.ram_allocation_ratio.item(row))
    used = Counter(table.records[row].parts) + unplaced_on_children(table, row, {})
    return {pool: (used[pool], most) for pool, most in table.layouts[row].capacities(*ratios).items()}


def shared_usage(table: FleetTable, providers: Iterable[Provider]) -> dict[str, tuple[int, int]]:
    used = Counter(table.shared_use) + Counter(Sharing.of(table).unplaced(table))
    return {
        pool: (used[pool], most)
        for each in providers
        for pool, most in capacities_of(each, shared=True).items()
    }
