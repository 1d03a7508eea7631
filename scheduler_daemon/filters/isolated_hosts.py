from scheduler_daemon.filters.base import StaticFilter
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request


class IsolatedHostsFilter(StaticFilter):
    """Run `isolated_images` only on `isolated_hosts`, and by default nothing else there."""

    RUN_ON_REBUILD = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        isolated = fleet.is_host(self.options.isolated_hosts)
        if request.image.id in self.options.isolated_images:
            return isolated
        return ~isolated if self.options.restrict_isolated_hosts_to_isolated_images else None

    def reason(self, host: HostState, request: Request) -> str:
        if request.image.id in self.options.isolated_images:
            return "the image runs only on isolated hosts"
        return "is kept for isolated images"

    def cause(self, request: Request) -> str:
        return "ruled out by image isolation"
