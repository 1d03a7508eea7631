"""The fleet in a few numbers."""

from dataclasses import dataclass

import numpy as np

from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.model.layout import capacities_of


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
    in_service, table = fleet.up & ~fleet.disabled, table_of(fleet)
    up, disabled = int(np.count_nonzero(in_service)), int(np.count_nonzero(fleet.disabled))
    hosts = {"up": up, "down": len(fleet) - up - disabled, "disabled": disabled}
    return Census(hosts, len(table.claims), usage_of(fleet, in_service))


def usage_of(fleet: Fleet, nodes: Mask) -> dict[str, Usage]:
    """By resource class, for those that any of the nodes has."""
    pools = {name: fleet.pool(name) for name in table_of(fleet).resource_classes()}
    sums = {name: Usage(int(pool.limit @ nodes), int(pool.used @ nodes)) for name, pool in pools.items()}
    return {name: each for name, each in sums.items() if each.capacity or each.used}


def part_usage(fleet: Fleet, row: int) -> dict[str, tuple[int, int]]:
    """What is used, and the most that may be, in a node's cells, devices and providers."""
    table = table_of(fleet)
    used, ratios = (
        table.records[row].parts,
        (fleet.cpu_allocation_ratio.item(row), fleet.ram_allocation_ratio.item(row)),
    )
    usage = {pool: (used.get(pool, 0), most) for pool, most in table.layouts[row].capacities(*ratios).items()}
    for provider in table.memberships[row].providers.values():
        usage |= {
            pool: (table.shared_use[pool], most)
            for pool, most in capacities_of(provider, shared=True).items()
        }
    return usage
