"""Whether a host is in service."""

from collections.abc import Mapping

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.host import HostState


class ComputeFilter(Filter):
    """Keep hosts that are up and enabled."""

    run_filter_once_per_request = True

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return in_service(fleet)

    def reason(self, host: HostState, request: Request) -> str:
        if host.up:
            return "is disabled"
        return "is forced down" if host.service["forced_down"] else "is down: its agent is silent"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        disabled = int(np.count_nonzero(rejected & fleet.up))
        return {"down": int(np.count_nonzero(rejected)) - disabled, "disabled": disabled}


class AllHostsFilter(Filter):
    """Keep every host."""

    def passes(self, fleet: Fleet, request: Request) -> None:
        return None
