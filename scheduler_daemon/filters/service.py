from collections.abc import Mapping

import numpy as np

from scheduler_daemon.filters.base import LoadFilter, StaticFilter
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.table import CELL_DISABLED_TRAIT
from scheduler_daemon.rules.request import Request


def open_to_this_move(fleet: Fleet, request: Request) -> Mask | None:
    """Return the hosts of disabled cells, if the request stays within its cell and there are any."""
    destination = request.spec.requested_destination
    if not destination or not destination.cell or destination.allow_cross_cell_move:
        return None
    hosts = fleet.has_trait(CELL_DISABLED_TRAIT)
    return (hosts & fleet.up) > table_of(fleet).column("disabled") if hosts.any() else None


class ComputeFilter(StaticFilter):
    """Keep hosts that are up and enabled."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        also = open_to_this_move(fleet, request)
        return in_service(fleet) if also is None else in_service(fleet) | also

    def reason(self, host: HostState, request: Request) -> str:
        if host.up:
            return (
                "is in a disabled cell, or not mapped to its cell"
                if CELL_DISABLED_TRAIT in host.traits
                else "is disabled"
            )
        return "is forced down" if host.service["forced_down"] else "is down: its agent is silent"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        disabled = int(np.count_nonzero(rejected & fleet.up))
        return {"down": int(np.count_nonzero(rejected)) - disabled, "disabled": disabled}


class AllHostsFilter(LoadFilter):
    """Keep every host."""

    def passes(self, fleet: Fleet, request: Request) -> None:
        return None
