from collections.abc import Mapping

import numpy as np

from scheduler_daemon.filters.base import LoadFilter, StaticFilter
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request


class ComputeFilter(StaticFilter):
    """Keep hosts that are up and enabled."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return in_service(fleet)

    def reason(self, host: HostState, request: Request) -> str:
        if host.up:
            return "is disabled"
        return "is forced down" if host.service["forced_down"] else "is down: its agent is silent"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        disabled = int(np.count_nonzero(rejected & fleet.up))
        return {"down": int(np.count_nonzero(rejected)) - disabled, "disabled": disabled}


class AllHostsFilter(LoadFilter):
    """Keep every host."""

    def passes(self, fleet: Fleet, request: Request) -> None:
        return None
