from functools import reduce

import numpy as np

from scheduler_daemon.filters.location import AvailabilityZoneFilter
from scheduler_daemon.fit.assignment import provided
from scheduler_daemon.fleet.column_cache import Column, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.rules.request import Request
from scheduler_daemon.weights.base import TunableWeigher

# What room that can still be used costs, beside stranded room at 1. It is enough to fill hosts in turn, which
# keeps some empty for large instances. Much more is plain stacking, which strands what it fills last.
_COST_OF_ROOM = 0.03

# A resource that is half as full as the fleet's fullest counts a sixteenth: stranding it loses little.
_SCARCITY_POWER = 4


class PackingWeigher(TunableWeigher):
    """Prefer the host that would strand the least of what the fleet is short of, and then the fuller one.

    A host is full when any one resource runs out, so the part of each free share that exceeds the host's
    smallest is stranded. Only the resource classes that the instance asks for are counted.
    """

    multiplier_option = "packing_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        # What a child or a shared provider gives is in no column of the host's.
        if not (
            classes := sorted(name for name in request.demand.resources if provided(fleet, name) is None)
        ):
            return None
        shares = [_share_left(fleet, request, name) for name in classes]
        smallest = reduce(np.minimum, shares)
        peers = self._peers(fleet, request)
        fullness = [_fullness(fleet, request, name, peers) for name in classes]
        worth = np.zeros(len(fleet))
        for share, full in zip(shares, fullness, strict=True):
            scarcity = (full / max(fullness)) ** _SCARCITY_POWER
            stranded = share - smallest
            stranded += _COST_OF_ROOM * share
            stranded *= scarcity
            worth -= stranded
        return worth

    def _peers(self, fleet: Fleet, request: Request) -> Rows | None:
        """Return the hosts in service and in the request's zone; None if those are all, or none."""
        peers = in_service(fleet)
        if (in_zone := AvailabilityZoneFilter(self.settings).passes(fleet, request)) is not None:
            peers = peers & in_zone
        return None if peers.all() or not peers.any() else peers.nonzero()[0]


def _share_left(fleet: Fleet, request: Request, resource_class: str) -> Column:
    """Return the share of each host's limit that would be free with the instance on it."""
    pool, asked = fleet.pool(resource_class), request.demand.resources[resource_class]
    if not (holdings := request.held_already(resource_class)):
        return pool.share_free_after(asked)
    limit, left = pool.limit, pool.free - asked
    for row, held in holdings.items():
        left[row] += min(held, asked)
    return np.asarray(left / np.maximum(limit, 1))


def _fullness(fleet: Fleet, request: Request, resource_class: str, peers: Rows | None) -> float:
    """Return the share of those hosts' limit that is in use, counting the instance so that it is never 0."""
    pool, asked = fleet.pool(resource_class), request.demand.resources[resource_class]
    used, limit = (
        int((each if peers is None else each.take(peers)).sum()) for each in (pool.used, pool.limit)
    )
    return (used + asked) / max(limit, 1)
