"""The fleet in a few numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.fleet.unplaced import unplaced_on_children, unplaced_on_shared
from scheduler_daemon.model.layout import capacities_of
from scheduler_daemon.model.topology import Provider


@dataclass(frozen=True)
class Usage:
    capacity: int
    used: int


@dataclass(frozen=True)
class Census:
    hosts: dict[str, int]  # nodes by state; one that is both down and disabled counts as disabled
    pending_claims: int
    resources: dict[str, Usage]  # of the nodes that are up and enabled


def census(fleet: Fleet) -> Census:
    serving, table = in_service(fleet), table_of(fleet)
    up, disabled = int(np.count_nonzero(serving)), int(np.count_nonzero(fleet.disabled))
    hosts = {"up": up, "down": len(fleet) - up - disabled, "disabled": disabled}
    return Census(hosts, len(table.claims), usage_of(fleet, serving))


def usage_of(fleet: Fleet, nodes: Mask) -> dict[str, Usage]:
    """By resource class, for those that any of the nodes has."""
    pools = {name: fleet.pool(name) for name in table_of(fleet).resource_classes()}
    sums = {name: Usage(int(pool.limit @ nodes), int(pool.used @ nodes)) for name, pool in pools.items()}
    return {name: each for name, each in sums.items() if each.capacity or each.used}


def part_usage(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    """What is used, and the most that may be, in a node's own cells, devices and providers."""
    table, ratios = (
        table_of(fleet),
        (fleet.cpu_allocation_ratio.item(row), fleet.ram_allocation_ratio.item(row)),
    )
    used = Counter(table.records[row].parts) + unplaced_on_children(fleet, row, {})
    return {pool: (used[pool], most) for pool, most in table.layouts[row].capacities(*ratios).items()}


def shared_usage(fleet: Fleet, providers: Iterable[Provider]) -> dict[str, tuple[int, int]]:
    used = table_of(fleet).shared_use + unplaced_on_shared(fleet)
    return {
        pool: (used[pool], most)
        for each in providers
        for pool, most in capacities_of(each, shared=True).items()
    }
